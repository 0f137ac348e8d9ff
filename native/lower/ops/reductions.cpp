#include "lower/ops/reductions.h"

#include <algorithm>
#include <cmath>

#include "lower/ops/arrange.h"
#include "lower/ops/movement.h"

namespace ovb::lower {
namespace {

Ints axes_of(const Value& x, const Ints& dims) {
  Ints axes;
  if (x.rank() == 0) return axes;
  for (const int64_t dim : dims) axes.push_back(x.axis(dim));
  std::ranges::sort(axes);
  return axes;
}

Shape reduced_shape(const Value& x, const Ints& dims, bool keep) {
  const Ints axes = axes_of(x, dims);
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      shape.push_back(x.size(axis));
    } else if (keep) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

// The plugin leaves the result of reducing no elements undefined.
bool is_empty(const Value& x, const Ints& dims) { return x.builder().holds(eq(reduced_count(x, dims), 0)); }

Value filled(const Value& x, const Ints& dims, bool keep, double fill) {
  return full(x.builder(), x.dtype(), reduced_shape(x, dims, keep), fill);
}

// Whether `x` is exp(y - amax(y)) along these very dimensions, so that one of the terms of its sum is 1.
bool has_unit_term(const Value& x, const Ints& dims) {
  if (x.layer().type != "Exp" || x.input(0).layer().type != "Subtract") return false;
  const Value peak = x.input(0).input(1);
  return is_peak_of(peak, x.input(0).input(0)) && peak.shape() == reduced_shape(x, dims, true);
}

Range float_sum_range(const Value& x) { return x.range().tame() ? x.range() : unless_nan({}, x.range()); }

// Adds up one dimension or one block at a time. Negating twice keeps OpenVINO from merging the steps again.
Value staged_sum(const Value& x, Ints axes) {
  const int64_t last = axes.back();
  axes.pop_back();
  if (!axes.empty()) return -sum(-sum(x, {last}, true), axes, true);
  const Value blocks = reduce_layer("ReduceSum", in_blocks(x, last), {last + 1}, false, x.range());
  return -(x.size(last).is_static() ? sum(-blocks, {last}, true)
                                    : reduce_layer("ReduceSum", -blocks, {last}, true, negated(x.range())));
}

Value extreme(const char* type, const Value& x, const Ints& dims, bool keep, double identity) {
  if (is_empty(x, dims)) throw Declined("it takes an extreme of no elements");
  const Value result = reduce_layer(type, x, dims, keep, x.range());
  if (!is_float(x.dtype()) || is_representable(x)) return result;
  // The plugin skips NaN, and starts from the largest finite float.
  const Value exact = where(all(equal(x, identity), dims, keep), identity, result);
  return x.builder().bounded(where(any(is_nan(x), dims, keep), kNaN, exact), unless_nan({}, x.range()));
}

Value softmax_layer(const char* type, int opset, const Value& x, int64_t dim, const Range& range) {
  if (x.rank() == 0) return reshape(softmax_layer(type, opset, reshape(x, {1}), 0, range), {});
  const Value result = unary_layer(type, opset, x, range, {{"axis", x.axis(dim)}});
  if (is_representable(x)) return result;
  const Value defined = all(x < kInfinity, {dim}, true) & any(x > -kInfinity, {dim}, true);
  return x.builder().bounded(where(defined, result, kNaN), unless_nan({}, range));
}

}  // namespace

Ints all_dims(const Value& x) {
  Ints dims;
  for (int64_t dim = 0; dim < x.rank(); ++dim) dims.push_back(dim);
  return dims;
}

Ints reduced_dims(const Call& call, const Value& x, std::string_view argument) {
  const Ints dims = call.has(argument) ? call.integers(argument) : Ints{};
  return dims.empty() ? all_dims(x) : dims;
}

bool keeps_dims(const Call& call) { return call.has("keepdim") && call.flag("keepdim"); }

Size reduced_count(const Value& x, const Ints& dims) {
  Size count = 1;
  for (const int64_t axis : axes_of(x, dims)) count = count * x.size(axis);
  return count;
}

Value positions_along(const Value& x, int64_t dim) {
  Shape shape(static_cast<size_t>(x.rank()), 1);
  if (x.rank() > 0) shape[static_cast<size_t>(x.axis(dim))] = x.size(dim);
  return reshape(iota(x.builder(), x.size(dim)), shape);
}

Value reduce_layer(const char* type, const Value& x, const Ints& dims, bool keep, Range range) {
  const Shape shape = reduced_shape(x, dims, keep);
  if (reduced_count(x, dims) == 1) return reshape(x, shape);
  Builder& builder = x.builder();
  return builder.emit(type, 1, {x, builder.ints(axes_of(x, dims))}, {{"keep_dims", keep}}, {x.dtype(), shape, range});
}

bool is_long_sum(const Value& x, const Ints& dims) {
  constexpr int64_t kLongestRun = 8192;
  constexpr double kUselessLimit = kExactIntegers / 128;  // What a network's strides leave of no limit at all.
  const Size count = reduced_count(x, dims);
  // A size without a useful limit is seldom long, so a guard costs less than blocks would.
  if (dims.size() == 1 && count.range().high >= kUselessLimit) return x.builder().holds(lt(kLongestRun, count));
  return count.range().high > kLongestRun;
}

Value in_blocks(const Value& x, int64_t axis) {
  constexpr int64_t kBlock = 1024;

  const Size blocks = ceil_div(x.size(axis), kBlock);
  const Shape before(x.shape().size(), 0);
  const Shape after = spliced(before, axis, 1, {blocks * kBlock - x.size(axis)});
  return reshape(pad(x, before, after, 0), spliced(x.shape(), axis, 1, {blocks, kBlock}));
}

Range integer_sum_range(const Value& x, const Size& count) {
  const double most = std::min(count.range().high, kLargestFloat);
  return {std::min(0.0, x.range().low * most), std::max(0.0, x.range().high * most)};
}

void require_exact_sums(const Value& x, const Ints& dims) {
  if (integer_sum_range(x, reduced_count(x, dims)).within(kExactRange)) return;
  x.builder().require(sum(abs(cast(x, DType::f32)), dims, false) < kExactIntegers,
                      "a sum of integers is beyond 2^24, past which OpenVINO's arithmetic is not exact");
}

Value sum(const Value& x, const Ints& dims, bool keep) {
  if (x.dtype() == DType::boolean) return any(x, dims, keep);
  if (is_empty(x, dims)) return filled(x, dims, keep, 0);
  if (is_float(x.dtype())) {
    const Range range = has_unit_term(x, dims) ? Range{1, 1} : float_sum_range(x);
    if (!is_long_sum(x, dims)) return reduce_layer("ReduceSum", x, dims, keep, range);
    return x.builder().bounded(reshape(staged_sum(x, axes_of(x, dims)), reduced_shape(x, dims, keep)), range);
  }
  // Terms of one sign cannot cancel, so the check on the result covers the partial sums.
  if (x.range().low < 0) require_exact_sums(x, dims);
  const Value total = reduce_layer("ReduceSum", cast(x, DType::f32), dims, keep, x.range());
  return exact_integer(total, integer_sum_range(x, reduced_count(x, dims)), x.dtype());
}

Value mean(const Value& x, const Ints& dims, bool keep) {
  if (is_empty(x, dims)) return filled(x, dims, keep, kNaN);
  if (is_long_sum(x, dims)) return x.builder().bounded(sum(x, dims, keep) / reduced_count(x, dims), float_sum_range(x));
  return reduce_layer("ReduceMean", x, dims, keep, float_sum_range(x));
}

Value amin(const Value& x, const Ints& dims, bool keep) {
  return x.dtype() == DType::boolean ? all(x, dims, keep) : extreme("ReduceMin", x, dims, keep, kInfinity);
}

Value amax(const Value& x, const Ints& dims, bool keep) {
  return x.dtype() == DType::boolean ? any(x, dims, keep) : extreme("ReduceMax", x, dims, keep, -kInfinity);
}

Value all(const Value& x, const Ints& dims, bool keep) {
  const Value truth = cast(x, DType::boolean);
  if (is_empty(x, dims)) return filled(truth, dims, keep, 1);
  return reduce_layer("ReduceLogicalAnd", truth, dims, keep, truth.range());
}

Value any(const Value& x, const Ints& dims, bool keep) {
  const Value truth = cast(x, DType::boolean);
  if (is_empty(x, dims)) return filled(truth, dims, keep, 0);
  return reduce_layer("ReduceLogicalOr", truth, dims, keep, truth.range());
}

Value softmax(const Value& x, int64_t dim) { return softmax_layer("SoftMax", 8, x, dim, {0, 1}); }

Value log_softmax(const Value& x, int64_t dim) {
  if (is_empty(x, {dim})) return x;
  const Range range = x.range().tame() ? Range{-std::max(1.0, x.range().magnitude()), 0} : Range{};
  if (x.finite()) return softmax_layer("LogSoftmax", 5, x, dim, range);
  const Value shifted = x - amax(x, {dim}, true);
  return shifted - log(sum(exp(shifted), {dim}, true));
}

Value variance(const Value& x, const Ints& dims, bool keep, double correction) {
  const Value squares = square(x - mean(x, dims, true));
  if (correction == 0) return mean(squares, dims, keep);
  const Size count = reduced_count(x, dims);
  const Value total = sum(squares, dims, keep);
  if (count.is_static()) return total / std::max(0.0, static_cast<double>(count.value()) - correction);
  const Value freedom = maximum(as_value(x.builder(), count, DType::f32) - correction, 0);
  const bool positive = count.range().low > correction;
  return total / (positive ? x.builder().bounded(freedom, {count.range().low - correction, kExactIntegers}) : freedom);
}

Value logsumexp(const Value& x, const Ints& dims, bool keep) {
  if (is_empty(x, dims)) return filled(x, dims, keep, -kInfinity);
  const Value peak = amax(x, dims, true);
  const Value shift = where(is_inf(peak), 0, peak);
  return reshape(log(sum(exp(x - shift), dims, true)) + shift, reduced_shape(x, dims, keep));
}

Value vector_norm(const Value& x, double order, const Ints& dims, bool keep) {
  if (order == 0) return sum(cast(not_equal(x, 0), DType::f32), dims, keep);
  if (order == kInfinity) return amax(abs(x), dims, keep);
  if (order == -kInfinity) return amin(abs(x), dims, keep);
  if (reduced_count(x, dims) == 1) return sum(abs(x), dims, keep);
  return power(sum(power(order == 2 ? x : abs(x), order), dims, keep), 1 / order);
}

}  // namespace ovb::lower
