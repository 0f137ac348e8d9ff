#include "lower/ops/indices.h"

#include <algorithm>
#include <limits>

#include "lower/ops/arrange.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

constexpr auto kExact = static_cast<int64_t>(kExactIntegers);
constexpr double kInt32 = std::numeric_limits<int32_t>::max();
constexpr const char* kInexact = "a scattered integer result is too large for OpenVINO to compute exactly";

// The plugin goes through `indices` in order along the axis, as PyTorch does.
struct Scatter {
  int64_t axis;
  Value indices;

  Value emit(const Value& x, const Value& source, const char* reduction, Range range) const {
    Builder& builder = x.builder();
    return builder.emit("ScatterElementsUpdate", 12, {x, indices, source, builder.size(axis)},
                        {{"reduction", reduction}, {"use_init_val", true}}, {x.dtype(), x.shape(), range});
  }

  Value replace(const Value& x, const Value& source) const {
    return emit(x, source, "none", x.range().join(source.range()));
  }

  Value filled(const Value& x, double fill) const { return full(x.builder(), x.dtype(), indices.shape(), fill); }

  Value sum(const Value& x, Value source) const {
    const auto total = [&](double terms) {
      return Range{x.range().low + (terms * std::min(source.range().low, 0.0)),
                   x.range().high + (terms * std::max(source.range().high, 0.0))};
    };
    if (is_float(x.dtype())) return emit(x, source, "sum", total(1));

    // The sum is exact as long as it fits in int32.
    Builder& builder = x.builder();
    const Size count = indices.size(axis);
    const double terms = std::clamp(count.range().high, 1.0, kInt32);
    if (total(terms).magnitude() > kInt32) {
      const Size limit = min(floor_div(static_cast<int64_t>(kInt32) - kExact, max(count, 1)), kExact);
      source = builder.require_within(source, -limit, limit, kInexact);
    }
    const Range range = total(terms);
    const Value result = emit(x, source, "sum", {std::max(range.low, -kInt32), std::min(range.high, kInt32)});
    return range.magnitude() > kExactIntegers ? builder.require_within(result, -kExact, kExact, kInexact) : result;
  }

  Value product(const Value& x, const Value& source) const {
    const Value result = emit(cast(x, DType::f32), cast(source, DType::f32), "prod", {});
    if (is_float(x.dtype())) return result;
    // A product of integers that has grown inexact comes back only as an exact zero.
    const Value exact = abs(result) < kExactIntegers;
    x.builder().require(exact, kInexact);
    return cast(x.builder().bounded(where(exact, result, 0.0), {-kExactIntegers, kExactIntegers}), x.dtype());
  }

  Value mean(const Value& total, const Value& source, bool include_self) const {
    const Value initial = full(total.builder(), total.dtype(), total.shape(), include_self ? 1 : 0);
    const Value count = maximum(sum(initial, filled(source, 1)), 1.0);
    return is_float(total.dtype()) ? total / count : floor_divide(total, count);
  }

  Value extreme(const Value& x, const Value& source, const char* reduction) const {
    const Value result = emit(x, source, reduction, x.range().join(source.range()));
    if (!is_float(x.dtype()) || (x.finite() && source.finite())) return result;
    const Value spoilt = emit(cast(is_nan(x), DType::i32), cast(is_nan(source), DType::i32), "max", {0, 1});
    return where(cast(spoilt, DType::boolean), kNaN, result);
  }

  Value reduce(const Value& x, const Value& source, Combine combine, bool include_self) const {
    const auto initial = [&](const Value& neutral) { return include_self ? x : replace(x, neutral); };
    switch (combine) {
      case Combine::sum:
        return sum(initial(filled(x, 0)), source);
      case Combine::product:
        return product(initial(filled(x, 1)), source);
      case Combine::mean:
        return mean(sum(initial(filled(x, 0)), source), source, include_self);
      case Combine::min:
        return extreme(initial(source), source, "min");
      case Combine::max:
        return extreme(initial(source), source, "max");
      case Combine::replace:
        break;
    }
    return replace(x, source);
  }
};

}  // namespace

Value checked_indices(const Value& indices, const Size& size, Negatives negatives) {
  Builder& builder = indices.builder();
  if (has_no_elements(indices) || size == 0) return full(builder, DType::i64, indices.shape(), 0);
  const Size low = negatives == Negatives::wrap ? -size : 0;
  const Value checked = cast(builder.require_within(indices, low, size - 1, "an index is out of range"), DType::i64);
  if (checked.range().low >= 0) return checked;
  const Value wrapped = where(checked < 0.0, checked + size, checked);
  return builder.bounded(wrapped, {0, std::min(size.range().high - 1, wrapped.range().high)});
}

Value running_total(const Value& x, int64_t dim, const Size& most) {
  Builder& builder = x.builder();
  const Value terms = cast(x, DType::i64);
  if (has_no_elements(x)) return terms;
  if (!builder.holds(le(most, kExact)))
    throw Declined(text("it counts up to ", most.hint(), ", past what OpenVINO computes exactly"));
  return builder.emit("CumSum", 3, {terms, builder.size(x.axis(dim))}, {{"exclusive", false}, {"reverse", false}},
                      {DType::i64, x.shape(), {0, std::min(most.range().high, kExactIntegers)}});
}

Value segment_ids(const Value& starts, const Size& count) {
  Builder& builder = starts.builder();
  const Value later = slice(starts, -1, 1, starts.size(-1));
  const Value blank = full(builder, DType::i64, spliced(starts.shape(), starts.rank() - 1, 1, {count + 1}), 0);
  const Value marks = scatter_along(blank, -1, later, full(builder, DType::i64, later.shape(), 1), Combine::sum);
  return running_total(slice(marks, -1, 0, count), -1, later.size(-1));
}

Value segment_ids_of_lengths(const Value& lengths, const Size& count) {
  Builder& builder = lengths.builder();
  if (has_no_elements(lengths)) throw Declined("there are no segments");
  const std::string cause = "the lengths do not add up to the number of elements";
  const Value checked = cast(builder.require_within(lengths, 0, count, cause), DType::i64);
  const Value ends = running_total(checked, -1, count * checked.size(-1));
  builder.require(equal(select(ends, -1, ends.size(-1) - 1), count), cause);
  return segment_ids(builder.require_within(ends - checked, 0, count, cause), count);
}

Value spread(const Value& indices, int64_t dim, const Shape& shape) {
  Shape aligned(shape.size(), 1);
  aligned.at(dim < 0 ? dim + std::ssize(shape) : dim) = indices.size(0);
  return expand(reshape(indices, aligned), shape);
}

Value scatter_along(const Value& x, int64_t dim, const Value& indices, const Value& source, Combine combine,
                    bool include_self) {
  if (has_no_elements(indices) || has_no_elements(x)) return x;
  // The plugin would saturate narrow integers, and add booleans as bytes.
  const DType wide = is_float(x.dtype()) || combine == Combine::replace ? x.dtype() : DType::i64;
  if (combine == Combine::mean && wide != x.dtype() && x.dtype() != DType::i32)
    throw Declined(text("the sum in a mean of ", name(x.dtype()), " may wrap"));
  const Scatter scatter{x.axis(dim), at_least_1d(indices)};
  const Value result =
      scatter.reduce(at_least_1d(cast(x, wide)), at_least_1d(cast(source, wide)), combine, include_self);
  return reshape(cast(result, x.dtype()), x.shape());
}

Value scatter_slices(const Value& x, int64_t dim, const Value& indices, const Value& source, Combine combine,
                     bool include_self) {
  const Value slices = at_least_1d(source);
  return scatter_along(x, dim, spread(indices, dim, slices.shape()), slices, combine, include_self);
}

}  // namespace ovb::lower
