// Quotients that are rounded to integers, and remainders. An error of one ulp in a / b would change these by a whole
// step, so none of them trusts it.
#include <algorithm>
#include <cmath>

#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

struct Division {
  Value quotient;   // Rounded towards zero.
  Value remainder;  // With the sign of the dividend.
};

// Veltkamp's split into two halves of 12 bits, whose products are exact.
std::pair<Value, Value> halves(const Value& x) {
  const Value scaled = x * 4097;
  const Value high = scaled - (scaled - x);
  return {high, x - high};
}

// a - q * b with one rounding, by Dekker's exact product.
Value residual(const Value& a, const Value& q, const Value& b) {
  const auto [q_high, q_low] = halves(q);
  const auto [b_high, b_low] = halves(b);
  const Value product = q * b;
  const Value error = (((q_high * b_high - product) + q_high * b_low) + q_low * b_high) + q_low * b_low;
  return (a - product) - error;
}

bool is_power_of_two(const Value& x) {
  int exponent = 0;
  return std::abs(std::frexp(constant_number(x).value_or(0), &exponent)) == 0.5;
}

Value true_quotient(const Value& a, const Value& b) {
  const Value estimate = a / b;
  const Value correction = residual(a, estimate, b) / b;
  return a.builder().bounded(where(abs(correction) < abs(estimate), estimate + correction, estimate), estimate.range());
}

Division divide_floats(const Value& a, const Value& b) {
  constexpr double kLargestQuotient = 1 << 21;  // Up to here, the nearest integer is at most one step too high.
  const Value dividend = abs(a);
  const Value divisor = abs(b);
  const Value nearest = unary_layer("Floor", 1, dividend / divisor + 0.5, kNonNegative);
  a.builder().require(
      ((nearest < kLargestQuotient) & (divisor < kTameFloats) & (dividend < kTameFloats)) | ~(divisor > 0),
      "a quotient is too large for its remainder to be exact");
  const Value rest = residual(dividend, nearest, divisor);
  const Value over = rest < 0;
  const Value quotient = where(over, nearest - 1, nearest);
  const Value left = where(over, rest + divisor, rest);
  const bool tame = excludes_zero(b.range()) && a.range().tame() && b.range().tame();
  const double limit = tame ? b.range().magnitude() : kInfinity;
  return {where(not_equal(sign_bit(a), sign_bit(b)), -quotient, quotient),
          a.builder().bounded(where(a < 0, -left, left), {-limit, limit})};
}

// Works on magnitudes in float32, where every step is exact once the estimate of the quotient has been corrected.
Division divide_integers(const Value& a, const Value& b) {
  Builder& builder = a.builder();
  Value divisor = abs(cast(b, DType::f32));
  if (!excludes_zero(b.range())) {
    builder.require(not_equal(b, 0), "an integer is divided by zero");
    divisor = maximum(divisor, 1);
  }
  const Value dividend = abs(cast(a, DType::f32));
  // The estimate is up to two steps low and never high, so the product cannot pass 2^24.
  const Value estimate = relu(unary_layer("Floor", 1, dividend / divisor, kExactRange) - 1);
  const Value rest = dividend - estimate * divisor;
  const Value step = where(rest < divisor, 0, where(rest < 2 * divisor, 1, 2));
  Value quotient = estimate + step;
  Value left = rest - step * divisor;

  const Range x = a.range();
  const double most = std::floor(x.magnitude() / std::max(1.0, absolute(b.range()).low));
  const double limit = std::max(0.0, std::min(x.magnitude(), b.range().magnitude() - 1));
  const bool positive = x.low >= 0 && b.range().low >= 0;
  if (!positive) quotient = where(not_equal(a < 0, b < 0), -quotient, quotient);
  if (x.low < 0) left = where(a < 0, -left, left);
  return {exact_integer(quotient, {positive ? 0 : -most, most}, a.dtype()),
          exact_integer(left, {x.low < 0 ? -limit : 0, limit}, a.dtype())};
}

Division divide(const Value& a, const Value& b) {
  return is_float(a.dtype()) ? divide_floats(a, b) : divide_integers(a, b);
}

bool are_natural(const Value& a, const Value& b) {
  return is_integer(a.dtype()) && a.range().low >= 0 && b.range().low >= 0;
}

// Where rounding down differs from rounding towards zero.
Value rounds_up(const Value& left, const Value& b) { return ((left < 0) & (b > 0)) | ((left > 0) & (b < 0)); }

}  // namespace

Value with_true_quotients(const Value& x, int depth) {
  const bool continuous =
      is_made_by(x, {"Add", "Subtract", "Multiply", "Divide", "Log", "Abs", "Clamp", "Minimum", "Maximum"});
  if (depth == 0 || !continuous) return x;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding a layer would move the original.
  const Layer layer = x.layer();
  std::vector<Value> inputs;
  inputs.reserve(layer.inputs.size());
  for (size_t i = 0; i < layer.inputs.size(); ++i) inputs.push_back(with_true_quotients(x.input(i), depth - 1));
  if (layer.type == "Divide" && !is_power_of_two(inputs[1])) return true_quotient(inputs[0], inputs[1]);
  if (std::ranges::equal(inputs, layer.inputs, {}, &Value::port)) return x;
  return x.builder().emit(layer.type, layer.opset, inputs, layer.attributes, layer.outputs[0]);
}

Value truncated_divide(const Value& a, const Value& b) {
  return is_float(a.dtype()) ? trunc(a / b) : divide_integers(a, b).quotient;
}

Value fmod(const Value& a, const Value& b) { return divide(a, b).remainder; }

Value floor_divide(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  const auto [quotient, left] = divide(x, y);
  return are_natural(x, y) ? quotient : quotient - cast(rounds_up(left, y), x.dtype());
}

Value remainder(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  const Value left = fmod(x, y);
  if (are_natural(x, y)) return left;
  const Value divisor = cast(y, DType::f32);
  const Value shifted = cast(left, DType::f32) + where(rounds_up(left, y), divisor, 0);
  if (is_float(x.dtype())) return shifted;
  return exact_integer(shifted, {std::min(0.0, y.range().low + 1), std::max(0.0, y.range().high - 1)}, x.dtype());
}

}  // namespace ovb::lower
