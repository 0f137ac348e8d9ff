// Sums, extremes, moments and norms along dimensions.
#include "lower/ops/reductions.h"

#include "lower/ops/movement.h"
#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

using Reduction = Value (*)(const Value&, const Ints&, bool);

Lowering reduction(Reduction reduce) {
  return [=](const Call& call) -> Lowered {
    const Value x = operand(call, "self");
    return reduce(x, reduced_dims(call, x), keeps_dims(call));
  };
}

// Unlike the others, these take an empty list to mean no dimensions.
Lowering truth_reduction(Reduction reduce) {
  return [=](const Call& call) -> Lowered {
    const Value x = call.tensor("self");
    return reduce(x, call.has("dim") ? call.integers("dim") : all_dims(x), keeps_dims(call));
  };
}

Value nansum(const Value& x, const Ints& dims, bool keep) { return sum(where(is_nan(x), 0, x), dims, keep); }

Value prod(const Value& x, const Ints& dims, bool keep) {
  if (x.dtype() == DType::boolean) return all(x, dims, keep);
  if (x.builder().holds(eq(reduced_count(x, dims), 0))) return sum(x, dims, keep) + 1;
  const Value product = reduce_layer("ReduceProd", cast(x, DType::f32), dims, keep, {});
  if (is_float(x.dtype())) return product;
  return exact_integer(product, x.range().magnitude() <= 1 ? Range{-1, 1} : Range{}, x.dtype());
}

Lowered count_nonzero(const Call& call) {
  const Value x = call.operand("self", DType::boolean);
  return sum(cast(x, DType::i64), reduced_dims(call, x), false);
}

// The first position of an extreme, or of a NaN. TopK promises neither.
Value position_of(const Value& extreme, const Value& x, int64_t dim, bool keep) {
  const Size count = x.size(dim);
  const Value positions = cast(positions_along(x, dim), DType::f32);
  const Value hit = x.finite() ? equal(x, extreme) : equal(x, extreme) | is_nan(x);
  return exact_integer(amin(where(hit, positions, count - 1), {dim}, keep), {0, count.range().high - 1}, DType::i64);
}

Lowering arg_extreme(Reduction reduce) {
  return [=](const Call& call) -> Lowered {
    Value x = call.tensor("self");
    if (!call.has("dim")) x = reshape(x, {element_count(x.shape())});
    const int64_t dim = call.has("dim") ? call.integer("dim") : 0;
    return reshape(position_of(reduce(x, {dim}, true), x, dim, true), call.shape());
  };
}

Lowering extreme_with_position(Reduction reduce) {
  return [=](const Call& call) -> Lowered {
    const Value x = call.tensor("self");
    if (!call.has("dim")) return reduce(x, all_dims(x), false);
    const int64_t dim = call.integer("dim");
    const Value extreme = reduce(x, {dim}, true);
    return {reshape(extreme, call.shape()), call.used(1) ? position_of(extreme, x, dim, keeps_dims(call)) : Value()};
  };
}

Lowered aminmax(const Call& call) {
  const Value x = call.tensor("self");
  const Ints dims = reduced_dims(call, x);
  return {amin(x, dims, keeps_dims(call)), amax(x, dims, keeps_dims(call))};
}

// The variance to a power, and the mean for the ops that return it too.
Lowering moments(double exponent) {
  return [=](const Call& call) -> Lowered {
    const Value x = operand(call, "self");
    const Ints dims = reduced_dims(call, x);
    const double correction = call.has("correction") ? call.number("correction") : 1;
    const Value spread = power(variance(x, dims, keeps_dims(call), correction), exponent);
    if (!call.used(1)) return spread;
    x.builder().require(~is_inf(x), "PyTorch's running mean of an infinity depends on its position");
    return {spread, mean(x, dims, keeps_dims(call))};
  };
}

Lowering norm(std::string_view order) {
  return [=](const Call& call) -> Lowered {
    const Value x = operand(call, "self");
    return vector_norm(x, call.has(order) ? call.number(order) : 2, reduced_dims(call, x), keeps_dims(call));
  };
}

Lowered dist(const Call& call) {
  const Value difference = operand(call, "self") - operand(call, "other");
  return vector_norm(difference, call.number("p"), all_dims(difference), false);
}

Lowered renorm(const Call& call) {
  const Value x = call.tensor("self");
  Ints others = all_dims(x);
  std::erase(others, x.axis(call.integer("dim")));
  const Value length = vector_norm(x, call.number("p"), others, true);
  const double limit = call.number("maxnorm");
  return x * where(length > limit, limit / (length + 1e-7), 1);
}

Lowered trace(const Call& call) {
  const Value x = operand(call, "self");
  const Size count = element_count(x.shape());
  const int64_t step = x.size(1).value() + 1;
  const Size stop = min(count, min(x.size(0), x.size(1)) * step);
  return sum(slice(reshape(x, {count}), 0, 0, stop, step), {0}, false);
}

const Family kReductions = {
    {"aten::_is_all_true", truth_reduction(all)},
    {"aten::_is_any_true", truth_reduction(any)},
    {"aten::all", truth_reduction(all)},
    {"aten::amax", reduction(amax)},
    {"aten::amin", reduction(amin)},
    {"aten::aminmax", aminmax},
    {"aten::any", truth_reduction(any)},
    {"aten::argmax", arg_extreme(amax)},
    {"aten::argmin", arg_extreme(amin)},
    {"aten::count_nonzero", count_nonzero},
    {"aten::dist", dist},
    {"aten::linalg_vector_norm", norm("ord")},
    {"aten::logsumexp", reduction(logsumexp)},
    {"aten::max", extreme_with_position(amax)},
    {"aten::mean", reduction(mean)},
    {"aten::min", extreme_with_position(amin)},
    {"aten::nansum", reduction(nansum)},
    {"aten::norm", norm("p")},
    {"aten::prod", reduction(prod)},
    {"aten::renorm", renorm},
    {"aten::std", moments(0.5)},
    {"aten::std_mean", moments(0.5)},
    {"aten::sum", reduction(sum)},
    {"aten::trace", trace},
    {"aten::var", moments(1)},
    {"aten::var_mean", moments(1)},
};

}  // namespace
}  // namespace ovb::lower
