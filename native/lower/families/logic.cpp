// Comparisons, logical and bitwise ops, and selection by a mask.
#include <algorithm>
#include <bit>
#include <cmath>

#include "lower/ops/movement.h"
#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

Lowering comparison(Value (*compare)(const Operand&, const Operand&)) {
  return [=](const Call& call) -> Lowered {
    const auto [a, b] = promoted(call, "self", "other");
    return compare(with_true_quotients(a, 1), with_true_quotients(b, 1));
  };
}

Lowering predicate(UnaryFunction test) {
  return [=](const Call& call) -> Lowered { return test(call.tensor("self")); };
}

Value differ(const Value& a, const Value& b) { return not_equal(a, b); }

Lowering logical(BinaryFunction function) {
  return [=](const Call& call) -> Lowered {
    return function(call.operand("self", DType::boolean), call.operand("other", DType::boolean));
  };
}

// Every integer with no more bits than the widest of these.
Range same_width(const Range& a, const Range& b) {
  const Range both = a.join(b);
  const auto limit = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(std::max(both.high + 1, -both.low))));
  return {both.low < 0 ? -limit : 0, limit - 1};
}

Lowering bitwise(const char* type, BinaryFunction on_booleans) {
  return [=](const Call& call) -> Lowered {
    const Value a = operand(call, "self");
    const Value b = operand(call, "other");
    if (a.dtype() == DType::boolean) return on_booleans(a, b);
    const Range range = same_width(a.range(), b.range());
    const Value bits = binary_layer(type, cast(a, DType::i32), cast(b, DType::i32), DType::i32, range, 13);
    return range.within(kExactRange) ? bits : exact_integer(cast(bits, DType::f32), range, a.dtype());
  };
}

Value bitwise_not(const Value& x) { return x.dtype() == DType::boolean ? ~x : -1 - cast(x, DType::i64); }

// 2 to the power of `count`, or of its negative, by which scaling a float is exact. A count that is negative or
// reaches the width of its type shifts every bit out.
Value shift_factor(const Value& count, double direction) {
  const int64_t width = item_size(count.dtype()) * 8;
  std::vector<double> powers;
  powers.reserve(static_cast<size_t>(width) + 1);
  for (int bits = 0; bits < width; ++bits) powers.push_back(std::exp2(direction * bits));
  powers.push_back(direction > 0 ? 0 : 0x1p-64);
  const Value wide = cast(count, DType::i64);
  const Value index = where(wide < 0, Size(width), minimum(wide, Size(width)));
  return take(count.builder().constant(DType::f32, {width + 1}, powers), 0, index);
}

Value shift_left(const Value& x, const Value& count) {
  const Range factor = {0, std::exp2(std::clamp(count.range().high, 0.0, 63.0))};
  return exact_integer(cast(x, DType::f32) * shift_factor(count, 1), product_of(x.range(), factor), x.dtype());
}

Value shift_right(const Value& x, const Value& count) {
  return exact_integer(floor(cast(x, DType::f32) * shift_factor(count, -1)), x.range().join({0, 0}), x.dtype());
}

Value signbit(const Value& x) {
  x.builder().require(~is_nan(x), "OpenVINO cannot read the sign of a NaN");
  return sign_bit(x);
}

Lowered select_by_condition(const Call& call) {
  return where(call.operand("condition", DType::boolean), operand(call, "self"), operand(call, "other"));
}

Lowered masked_fill(const Call& call) {
  return where(call.tensor("mask"), operand(call, "value"), operand(call, "self"));
}

// Compares every pair, which suits the short lists of special tokens that models look for.
Lowered isin(const Call& call) {
  constexpr int64_t kMostCandidates = 256;
  const auto [elements, tests] = promoted(call, call.has("element") ? "element" : "elements",
                                          call.has("test_element") ? "test_element" : "test_elements");
  const Size count = element_count(tests.shape());
  if (call.builder().holds(lt(kMostCandidates, count))) throw Declined("it looks among more than 256 values");
  const Value found = any(equal(unsqueeze(elements, -1), reshape(tests, {count})), {-1}, false);
  return call.flag("invert") ? ~found : found;
}

const Family kLogic = {
    {"aten::__lshift__", binary(shift_left)},
    {"aten::__rshift__", binary(shift_right)},
    {"aten::bitwise_and", bitwise("BitwiseAnd", operator&)},
    {"aten::bitwise_left_shift", binary(shift_left)},
    {"aten::bitwise_not", unary(bitwise_not)},
    {"aten::bitwise_or", bitwise("BitwiseOr", operator|)},
    {"aten::bitwise_right_shift", binary(shift_right)},
    {"aten::bitwise_xor", bitwise("BitwiseXor", differ)},
    {"aten::eq", comparison(equal)},
    {"aten::ge", comparison(operator>=)},
    {"aten::gt", comparison(operator>)},
    {"aten::isin", isin},
    {"aten::isinf", predicate(is_inf)},
    {"aten::isnan", predicate(is_nan)},
    {"aten::isneginf", predicate([](const Value& x) { return equal(cast(x, DType::f32), -kInfinity); })},
    {"aten::isposinf", predicate([](const Value& x) { return equal(cast(x, DType::f32), kInfinity); })},
    {"aten::le", comparison(operator<=)},
    {"aten::logical_and", logical(operator&)},
    {"aten::logical_not", predicate([](const Value& x) { return ~cast(x, DType::boolean); })},
    {"aten::logical_or", logical(operator|)},
    {"aten::logical_xor", logical(differ)},
    {"aten::lt", comparison(operator<)},
    {"aten::masked_fill", masked_fill},
    {"aten::ne", comparison(not_equal)},
    {"aten::signbit", predicate(signbit)},
    {"aten::where", select_by_condition},
};

}  // namespace
}  // namespace ovb::lower
