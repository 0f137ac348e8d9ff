// Sums, products, quotients, powers, limits and rounding.
#include <cmath>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

Value scaled(const Call& call, std::string_view name) { return operand(call, name) * operand(call, "alpha"); }

Lowered add(const Call& call) { return operand(call, "self") + scaled(call, "other"); }
Lowered sub(const Call& call) { return operand(call, "self") - scaled(call, "other"); }
Lowered rsub(const Call& call) { return operand(call, "other") - scaled(call, "self"); }

Value floored_divide(const Value& a, const Value& b) { return floor_divide(a, b); }

Lowered div(const Call& call) {
  if (!call.has("rounding_mode")) return operand(call, "self") / operand(call, "other");
  return binary(call.string("rounding_mode") == "floor" ? floored_divide : truncated_divide)(call);
}

Lowered addcmul(const Call& call) {
  return operand(call, "self") + operand(call, "value") * operand(call, "tensor1") * operand(call, "tensor2");
}

Lowered addcdiv(const Call& call) {
  return operand(call, "self") + operand(call, "value") * operand(call, "tensor1") / operand(call, "tensor2");
}

Lowered lerp(const Call& call) {
  const Value start = operand(call, "self");
  const Value end = operand(call, "end");
  const Value weight = operand(call, "weight");
  const Value near_start = abs(weight) < 0.5;  // Starting from the nearer end makes both ends exact.
  return where(near_start, start, end) + where(near_start, weight, weight - 1) * (end - start);
}

Lowered pow(const Call& call) {
  const Value x = operand(call, "self");
  if (!call.is_tensor("exponent") && x.dtype() != DType::boolean) return power(x, call.number("exponent"));
  const Value result = power(cast(x, DType::f32), cast(operand(call, "exponent"), DType::f32));
  return is_float(x.dtype()) ? result : exact_integer(trunc(result), {}, x.dtype());
}

bool is_plain_number(const Call& call, std::string_view name) {
  const auto* size = call.has(name) ? call.argument(name).get<Size>() : nullptr;
  return !call.is_tensor(name) && (size == nullptr || size->is_static());
}

Lowered clamp_between(const Call& call) {
  Value x = operand(call, "self");
  if (is_float(x.dtype()) && is_plain_number(call, "min") && is_plain_number(call, "max")) {
    return clamp(x, call.has("min") ? call.number("min") : -kInfinity,
                 call.has("max") ? call.number("max") : kInfinity);
  }
  if (call.has("min")) x = maximum(x, operand(call, "min"));
  return call.has("max") ? minimum(x, operand(call, "max")) : x;
}

Value fmax(const Value& a, const Value& b) { return where((a < b) | is_nan(a), b, a); }
Value fmin(const Value& a, const Value& b) { return where((b < a) | is_nan(a), b, a); }

Value sign(const Value& x) { return cast(x > 0, DType::i32) - cast(x < 0, DType::i32); }

Value copysign(const Value& a, const Value& b) {
  a.builder().require(~is_nan(b), "OpenVINO cannot read the sign of a NaN");
  return where(sign_bit(b), -abs(a), abs(a));
}

Value heaviside(const Value& x, const Value& at_zero) { return where(equal(x, 0), at_zero, cast(x > 0, x.dtype())); }

// Scaled by the longer side, so that the squares neither overflow nor vanish.
Lowered round_to_decimals(const Call& call) {
  const Value x = operand(call, "self");
  const double decimals = call.has("decimals") ? call.number("decimals") : 0;
  const double unit = std::pow(10, std::abs(decimals));
  if (decimals == 0) return round(x);
  return decimals > 0 ? round(x * unit) / unit : round(x / unit) * unit;
}

Lowered nan_to_num(const Call& call) {
  const Value x = operand(call, "self");
  if (!is_float(x.dtype())) return x;
  const DType source = call.source_dtype("self");
  const double largest = source == DType::f16 ? 65504 : source == DType::bf16 ? 0x1.FEp127 : kLargestFloat;
  const auto given = [&](const char* name, double otherwise) { return call.has(name) ? call.number(name) : otherwise; };
  // Code that calls this expects such values, so the result does not lean on a check that there are none.
  const Value below = where(x < -kLargestFloat, given("neginf", -largest), given("nan", 0));
  const Value replacement = where(x > kLargestFloat, given("posinf", largest), below);
  const Value result = where(abs(x) <= kLargestFloat, x, replacement);
  return x.range().tame() ? x.builder().bounded(result, x.range().join({-1, 1})) : result;
}

Lowered to_copy(const Call& call) {
  const Value x = operand(call, "self");
  if (call.has("layout") && call.integer("layout") != 0) throw Declined("OpenVINO has only dense tensors");
  const DType target = call.has("dtype") ? to_dtype(call.integer("dtype")) : call.source_dtype("self");
  return target == call.source_dtype("self") ? x : rounded_to(x, target);
}

const Family kArithmetic = {
    {"aten::_to_copy", to_copy},
    {"aten::abs", unary(abs)},
    {"aten::add", add},
    {"aten::addcdiv", addcdiv},
    {"aten::addcmul", addcmul},
    {"aten::ceil", unary(ceil)},
    {"aten::clamp", clamp_between},
    {"aten::clamp_max", clamp_between},
    {"aten::clamp_min", clamp_between},
    {"aten::copysign", binary(copysign)},
    {"aten::div", div},
    {"aten::floor", unary(floor)},
    {"aten::floor_divide", binary(floored_divide)},
    {"aten::fmax", binary(fmax)},
    {"aten::fmin", binary(fmin)},
    {"aten::fmod", binary(fmod)},
    {"aten::frac", unary([](const Value& x) { return x - trunc(x); })},
    {"aten::heaviside", binary(heaviside, "self", "values")},
    {"aten::hypot", binary(hypot)},
    {"aten::lerp", lerp},
    {"aten::maximum", binary([](const Value& a, const Value& b) { return maximum(a, b); })},
    {"aten::minimum", binary([](const Value& a, const Value& b) { return minimum(a, b); })},
    {"aten::mul", binary([](const Value& a, const Value& b) { return a * b; })},
    {"aten::nan_to_num", nan_to_num},
    {"aten::neg", unary([](const Value& x) { return -x; })},
    {"aten::pow", pow},
    {"aten::reciprocal", unary([](const Value& x) { return 1 / x; })},
    {"aten::remainder", binary([](const Value& a, const Value& b) { return remainder(a, b); })},
    {"aten::round", round_to_decimals},
    {"aten::rsqrt", unary([](const Value& x) { return 1 / sqrt(x); })},
    {"aten::rsub", rsub},
    {"aten::sgn", unary(sign)},
    {"aten::sign", unary(sign)},
    {"aten::sqrt", unary(sqrt)},
    {"aten::sub", sub},
    {"aten::trunc", unary(trunc)},
};

}  // namespace
}  // namespace ovb::lower
