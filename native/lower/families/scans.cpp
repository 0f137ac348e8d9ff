// Running sums, products and extremes.
#include "lower/ops/arrange.h"
#include "lower/ops/movement.h"
#include "lower/ops/operands.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

Value running_sum(const Value& x, int64_t axis, bool exclusive = false) {
  return x.builder().emit("CumSum", 3, {x, x.builder().size(axis)}, {{"exclusive", exclusive}, {"reverse", false}},
                          {DType::f32, x.shape(), x.range().tame() ? x.range() : Range{}});
}

Value running_sum_in_blocks(const Value& x, int64_t axis) {
  const Value blocks = in_blocks(x, axis);
  const Value sums = running_sum(blocks, axis + 1) + running_sum(sum(blocks, {axis + 1}, true), axis, true);
  const Shape padded = spliced(x.shape(), axis, 1, {blocks.size(axis) * blocks.size(axis + 1)});
  return slice(reshape(sums, padded), axis, 0, x.size(axis));
}

Lowered cumsum(const Call& call) {
  const Value x = operand(call, "self");
  const int64_t dim = x.axis(call.integer("dim"));
  if (x.size(dim) == 1 || element_count(x.shape()) == 0) return x;
  if (is_float(x.dtype())) return is_long_sum(x, {dim}) ? running_sum_in_blocks(x, dim) : running_sum(x, dim);
  const Value sums = running_sum(cast(x, DType::f32), dim);
  if (x.range().low < 0) require_exact_sums(x, {dim});
  return exact_integer(sums, integer_sum_range(x, x.size(dim)), x.dtype());
}

// The other scans double their reach at each step, so they take a logarithmic number of layers.
Ints strides_of_scan(const Value& x, int64_t dim) {
  Ints strides;
  for (int64_t stride = 1; x.builder().holds(lt(stride, x.size(dim))); stride *= 2) strides.push_back(stride);
  return strides;
}

// One step, in which every element from `stride` on is combined with the one that far before it.
struct Step {
  int64_t dim;
  int64_t stride;

  Value earlier(const Value& x) const { return slice(x, dim, 0, x.size(dim) - stride); }
  Value later(const Value& x) const { return slice(x, dim, stride, x.size(dim)); }
  Value updated(const Value& x, const Value& tail) const { return concat({slice(x, dim, 0, stride), tail}, dim); }
};

Value scan(Value x, int64_t dim, BinaryFunction combine) {
  for (const int64_t stride : strides_of_scan(x, dim)) {
    const Step step = {dim, stride};
    x = step.updated(x, combine(step.earlier(x), step.later(x)));
  }
  return x;
}

Lowered cumprod(const Call& call) {
  const Value x = operand(call, "self");
  const Value products =
      scan(cast(x, DType::f32), call.integer("dim"), [](const Value& a, const Value& b) { return a * b; });
  if (!is_float(x.dtype()))
    return exact_integer(products, x.range().magnitude() <= 1 ? Range{-1, 1} : Range{}, x.dtype());
  x.builder().require(abs(products) <= kLargestFloat, "a running product overflows, where PyTorch's float64 may not");
  return products;
}

Lowered logcumsumexp(const Call& call) {
  return scan(call.tensor("self"), call.integer("dim"),
              [](const Value& a, const Value& b) { return log_add_exp(a, b); });
}

// The last of equal elements wins, and so does the last NaN.
Lowering running_extreme(Value (*keeps_up)(const Operand&, const Operand&)) {
  return [=](const Call& call) -> Lowered {
    Value x = call.tensor("self");
    const int64_t dim = call.integer("dim");
    Value positions = expand(positions_along(x, dim), x.shape());
    for (const int64_t stride : strides_of_scan(x, dim)) {
      const Step step = {dim, stride};
      const Value earlier = step.earlier(x);
      const Value later = step.later(x);
      const Value wins = keeps_up(later, earlier) | is_nan(later);
      x = step.updated(x, where(wins, later, earlier));
      positions = step.updated(positions, where(wins, step.later(positions), step.earlier(positions)));
    }
    return {x, positions};
  };
}

const Family kScans = {
    {"aten::cummax", running_extreme(operator>=)},
    {"aten::cummin", running_extreme(operator<=)},
    {"aten::cumprod", cumprod},
    {"aten::cumsum", cumsum},
    {"aten::logcumsumexp", logcumsumexp},
};

}  // namespace
}  // namespace ovb::lower
