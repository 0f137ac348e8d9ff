// Sums, products, powers and extremes.
#include "lower/ops/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

// Integers wrap as in PyTorch. A result that may be too large is computed in floats, where that shows.
Value ring_layer(const char* type, const Value& a, const Value& b, const Range& range) {
  const DType dtype = a.dtype();
  if (is_float(dtype) || (range.within(kExactRange) && range.within(full_range(dtype)))) {
    return binary_layer(type, a, b, dtype, range);
  }
  return exact_integer(binary_layer(type, cast(a, DType::f32), cast(b, DType::f32), DType::f32, range), range, dtype);
}

bool is_scalar(const Value& x, double number) { return x.rank() == 0 && constant_number(x) == number; }

// Without this, each hand-written normalisation would seem to multiply the scale by 1 / sqrt(eps).
Range normalised(const Range& range) {
  if (!has_bounds(range)) return range;
  return {range.low < 0 ? -1.0 : 0.0, range.high > 0 ? 1.0 : 0.0};
}

bool is_inverse_statistic_of(const Value& factor, const Value& x) {
  return factor.layer().type == "Divide" && factor.input(0).layer().type == "Const" &&
         is_statistic_of(factor.input(1), x);
}

Value extreme(const char* type, const Value& a, const Value& b, const Range& range) {
  const Value result = binary_layer(type, a, b, a.dtype(), unless_nan(a.range().join(b.range()), range));
  if (!is_float(a.dtype())) return result;
  const auto keep = [](const Value& x, const Value& y) {
    return constant_number(x) && !std::isnan(*constant_number(x)) ? y : keeping_nan(x, y);
  };
  return keep(a, keep(b, result));
}

Value repeated_product(const Value& x, int64_t count) {
  if (count == 1) return x;
  const Value even = square(repeated_product(x, count / 2));
  return count % 2 == 0 ? even : even * x;
}

}  // namespace

Value operator+(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (x.dtype() == DType::boolean) return x | y;
  if (is_integer(x.dtype()) && is_scalar(y, 0)) return x;
  return ring_layer("Add", x, y, sum_of(x.range(), y.range(), x.dtype()));
}

Value operator-(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (is_scalar(y, 0)) return x;
  Range range = sum_of(x.range(), negated(y.range()), x.dtype());
  if (is_peak_of(y, x) && has_bounds(range)) range = {-range.magnitude(), 0};
  return ring_layer("Subtract", x, y, range);
}

Value operator*(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (x.dtype() == DType::boolean) return x & y;
  if (is_scalar(y, 1)) return x;
  if (is_scalar(x, 1)) return y;
  Range range =
      x.port() == y.port() ? product_of(absolute(x.range()), absolute(x.range())) : product_of(x.range(), y.range());
  if (is_inverse_statistic_of(y, x) || is_inverse_statistic_of(x, y)) range = normalised(range);
  return ring_layer("Multiply", x, y, range);
}

Value operator/(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (is_scalar(y, 1)) return x;
  const Range range = product_of(x.range(), inverted(y.range()));
  return binary_layer("Divide", x, y, x.dtype(), is_statistic_of(y, x) ? normalised(range) : range);
}

Value operator-(const Value& x) { return is_float(x.dtype()) ? x * -1 : 0 - x; }

Value square(const Value& x) { return x * x; }

Value abs(const Value& x) {
  const Range range = absolute(x.range());
  if (!is_float(x.dtype())) return x.range().low >= 0 ? x : exact_integer(abs(cast(x, DType::f32)), range, x.dtype());
  // OpenVINO takes the Abs of a vector for shape arithmetic: it may drop it, or push it into a Concat that others read.
  if (x.rank() == 1) return squeeze(abs(unsqueeze(x, 0)), 0);
  return unary_layer("Abs", 1, x, range);
}

Value minimum(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (x.dtype() == DType::boolean) return x & y;
  return extreme("Minimum", x, y, {std::min(x.range().low, y.range().low), std::min(x.range().high, y.range().high)});
}

Value maximum(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (x.dtype() == DType::boolean) return x | y;
  return extreme("Maximum", x, y, {std::max(x.range().low, y.range().low), std::max(x.range().high, y.range().high)});
}

Value clamp(const Value& x, double low, double high) {
  if (std::isnan(low) || std::isnan(high)) return x + kNaN;
  low = std::min(low, high);
  if (low == 0 && high == kInfinity) return relu(x);
  const bool two_sided = std::isfinite(low) && std::isfinite(high);
  if (is_float(x.dtype()) && two_sided) {
    return keeping_nan(x, unary_layer("Clamp", 1, x, {low, high}, {{"min", low}, {"max", high}}));
  }
  const Range limits = is_float(x.dtype()) ? Range{} : x.range();
  const Value raised = low > limits.low ? maximum(x, low) : x;
  return high < limits.high ? minimum(raised, high) : raised;
}

Value power(const Value& x, double exponent) {
  constexpr double kMostFactors = 64;
  if (exponent == 0) return full(x.builder(), x.dtype(), x.shape(), 1);
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x);
  if (exponent == std::trunc(exponent) && std::abs(exponent) <= kMostFactors) {
    const Value product = repeated_product(x, static_cast<int64_t>(std::abs(exponent)));
    return exponent > 0 ? product : 1 / product;
  }
  if (!is_float(x.dtype())) throw Declined(text("an integer to the power ", exponent, " overflows"));
  return power(x, as_value(x.builder(), exponent, x.dtype()));
}

Value power(const Value& x, const Value& exponent) {
  const Range base = x.range();
  const Range times = exponent.range();
  Range range = base.low >= 0 ? kNonNegative : Range{};
  if (base.low > 0 || (base.low == 0 && times.low > 0)) {
    const auto [low, high] = std::ranges::minmax({std::pow(base.low, times.low), std::pow(base.low, times.high),
                                                  std::pow(base.high, times.low), std::pow(base.high, times.high)});
    if (has_proved_bounds(exponent)) range = unless_nan(base.join(times), {low, high});
  }
  return binary_layer("Power", x, exponent, x.dtype(), range);
}

}  // namespace ovb::lower
