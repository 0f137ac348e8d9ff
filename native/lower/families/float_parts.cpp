// Ops on the exponent and the last place of a float, found by arithmetic, since OpenVINO cannot read its bits.
#include <numbers>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

Value two_to(const Value& exponent) { return power(as_value(exponent.builder(), 2, DType::f32), exponent); }

// The e for which 2^e <= |x| < 2^(e + 1), for a normal number.
Value exponent_of(const Value& x) {
  const Value nearest = round(log(abs(x)) * std::numbers::log2e);
  return where(abs(x) < two_to(nearest), nearest - 1, nearest);
}

Value is_ordinary(const Value& x) { return (abs(x) > 0x1p-100) & (abs(x) < 0x1p100); }

Lowered frexp(const Call& call) {
  const Value x = call.tensor("self");
  call.builder().require(is_ordinary(x) | equal(x, 0), "a value is near the limits of float32");
  const Value exponent = where(is_ordinary(x), exponent_of(x) + 1, 0);
  return {x * two_to(-exponent), exact_integer(exponent, {-101, 101}, DType::i32)};
}

Lowered nextafter(const Call& call) {
  if (call.source_dtype("self") != DType::f32) throw Declined("it is lowered for float32 only");
  const Value x = operand(call, "self");
  const Value target = operand(call, "other");
  call.builder().require(is_ordinary(x), "a value is zero, or near the limits of float32");
  const Value power = two_to(exponent_of(x));
  // Just below a power of two, floats are twice as dense.
  const Value denser = equal(abs(x), power) & equal(target < x, x > 0);
  const Value step = power * where(denser, 0x1p-24, 0x1p-23);
  return where(target < x, x - step, where(target > x, x + step, target));
}

const Family kFloatParts = {
    {"aten::frexp", frexp},
    {"aten::nextafter", nextafter},
};

}  // namespace
}  // namespace ovb::lower
