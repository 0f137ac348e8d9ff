// Comparisons, boolean logic and selection. A result that ranges decide has the range [0, 0] or [1, 1].
#include <algorithm>

#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

Range verdict(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

std::pair<Value, Value> comparable(const Operand& a, const Operand& b) {
  const auto [x, y] = paired(a, b);
  if (x.dtype() != DType::boolean) return {x, y};
  return {cast(x, DType::i32), cast(y, DType::i32)};
}

// The plugin's Greater and GreaterEqual are true of NaN, so every ordering is written with these two.
Value less(const Operand& a, const Operand& b, bool or_equal) {
  const auto [x, y] = comparable(a, b);
  Range range = {0, 1};
  if (!is_float(x.dtype())) {
    const double slack = or_equal ? 1 : 0;
    range = verdict(x.range().high < y.range().low + slack, x.range().low >= y.range().high + slack);
  }
  return binary_layer(or_equal ? "LessEqual" : "Less", x, y, DType::boolean, range);
}

bool is_infinite_constant(const Value& x) {
  const std::optional<double> number = constant_number(x);
  return number == kInfinity || number == -kInfinity;
}

Range equality(const Value& x, const Value& y) {
  if (is_float(x.dtype())) {
    return verdict(x.port() == y.port() && is_representable(x), is_infinite_constant(y) && is_representable(x));
  }
  const Range both = x.range().join(y.range());
  return verdict(x.port() == y.port() || both.low == both.high,
                 x.range().high < y.range().low || y.range().high < x.range().low);
}

Range opposite(const Range& truth) { return {1 - truth.high, 1 - truth.low}; }

DType dtype_of_either(const Operand& a, const Operand& b) {
  if (const auto* x = std::get_if<Value>(&a.value)) return x->dtype();
  if (const auto* y = std::get_if<Value>(&b.value)) return y->dtype();
  return std::holds_alternative<Size>(a.value) || std::holds_alternative<Size>(b.value) ? DType::i64 : DType::f32;
}

}  // namespace

Value operator<(const Operand& a, const Operand& b) { return less(a, b, false); }
Value operator<=(const Operand& a, const Operand& b) { return less(a, b, true); }
Value operator>(const Operand& a, const Operand& b) { return less(b, a, false); }
Value operator>=(const Operand& a, const Operand& b) { return less(b, a, true); }

Value equal(const Operand& a, const Operand& b) {
  const auto [x, y] = comparable(a, b);
  return binary_layer("Equal", x, y, DType::boolean, equality(x, y));
}

Value not_equal(const Operand& a, const Operand& b) {
  const auto [x, y] = comparable(a, b);
  return binary_layer("NotEqual", x, y, DType::boolean, opposite(equality(x, y)));
}

Value operator&(const Value& a, const Value& b) {
  const Range range = {std::min(a.range().low, b.range().low), std::min(a.range().high, b.range().high)};
  return binary_layer("LogicalAnd", a, b, DType::boolean, range);
}

Value operator|(const Value& a, const Value& b) {
  const Range range = {std::max(a.range().low, b.range().low), std::max(a.range().high, b.range().high)};
  return binary_layer("LogicalOr", a, b, DType::boolean, range);
}

Value operator~(const Value& x) { return unary_layer("LogicalNot", 1, x, opposite(x.range())); }

Value where(const Value& condition, const Operand& a, const Operand& b) {
  Builder& builder = condition.builder();
  const DType dtype = dtype_of_either(a, b);
  const Value x = as_value(builder, a, dtype);
  const Value y = as_value(builder, b, dtype);
  const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(x.shape(), y.shape()));
  if (condition.range().low == 1) return expand(x, shape);
  if (condition.range().high == 0) return expand(y, shape);
  return builder.emit("Select", 1, {condition, x, y}, {{"auto_broadcast", "numpy"}},
                      {dtype, shape, x.range().join(y.range())});
}

Value is_nan(const Value& x) { return not_equal(x, x); }

Value is_inf(const Value& x) { return is_float(x.dtype()) ? equal(abs(x), kInfinity) : is_nan(x); }

Value is_finite(const Value& x) {
  return !is_float(x.dtype()) || is_representable(x) ? equal(x, x) : abs(x) <= kLargestFloat;
}

Value sign_bit(const Value& x) { return is_float(x.dtype()) ? (x < 0) | (1 / x < 0) : x < 0; }

}  // namespace ovb::lower
