// Operands, single layers and conversions.
#include "lower/ops/pointwise.h"

#include <algorithm>
#include <cmath>

namespace ovb::lower {
namespace {

Value convert(const Value& x, DType dtype, Range range) {
  if (x.dtype() == dtype) return x;
  return x.builder().emit("Convert", 1, {x}, {{"destination_type", dtype}}, {dtype, x.shape(), range});
}

// The plugin saturates where PyTorch keeps the low bits.
Value wrapped(const Value& x, DType dtype) {
  const Range target = full_range(dtype);
  if (target.magnitude() > kExactIntegers) {
    throw Declined(text("converting a negative value to ", name(dtype), " gives more than OpenVINO computes exactly"));
  }
  const double modulus = target.high - target.low + 1;
  const Value low_bits = remainder(convert(x, DType::i32, x.range()), modulus);
  if (target.low == 0) return convert(low_bits, dtype, target);
  return convert(where(low_bits > target.high, low_bits - modulus, low_bits), dtype, target);
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Size& size = shape[a.size() - b.size() + i];
    if (b[i] == 1) continue;
    if (size == 1 || b[i].is_static() || (size.hint() == 1 && b[i].hint() != 1)) size = b[i];
  }
  return shape;
}

Value as_value(Builder& builder, const Operand& x, DType dtype) {
  if (const auto* number = std::get_if<double>(&x.value)) return builder.scalar(dtype, *number);
  if (const auto* size = std::get_if<Size>(&x.value)) {
    if (size->is_static()) return builder.scalar(dtype, static_cast<double>(size->value()));
    return cast(builder.size(*size), dtype);
  }
  return cast(std::get<Value>(x.value), dtype);
}

std::pair<Value, Value> paired(const Operand& a, const Operand& b) {
  const auto* first = std::get_if<Value>(&a.value);
  const auto* second = std::get_if<Value>(&b.value);
  if (first == nullptr && second == nullptr) throw std::logic_error("one operand must be a tensor");
  const Value& model = first != nullptr ? *first : *second;
  if (first != nullptr && second != nullptr && first->dtype() != second->dtype()) {
    throw std::logic_error(text("operands differ in dtype: ", name(first->dtype()), " and ", name(second->dtype())));
  }
  return {as_value(model.builder(), a, model.dtype()), as_value(model.builder(), b, model.dtype())};
}

std::optional<double> constant_number(const Value& x) {
  if (x.layer().type != "Const" || !(element_count(x.shape()) == 1)) return std::nullopt;
  if (x.dtype() == DType::f32) return x.layer().data.as<float>()[0];
  const Range range = x.range();
  return !is_float(x.dtype()) && range.low == range.high ? std::optional(range.low) : std::nullopt;
}

Value unary_layer(const char* type, int opset, const Value& x, Range range, std::vector<Attribute> attributes) {
  return x.builder().emit(type, opset, {x}, std::move(attributes), {x.dtype(), x.shape(), range});
}

Value binary_layer(const char* type, const Value& a, const Value& b, DType dtype, Range range, int opset) {
  return a.builder().emit(type, opset, {a, b}, {{"auto_broadcast", "numpy"}},
                          {dtype, broadcast_shapes(a.shape(), b.shape()), range});
}

Value keeping_nan(const Value& x, const Value& y) {
  if (is_representable(x)) return y;
  return x.builder().bounded(where(is_nan(x), x, y), unless_nan({}, y.range()));
}

Value exact_integer(const Value& x, const Range& range, DType dtype) {
  const DType wide = dtype == DType::i64 ? DType::i64 : DType::i32;
  if (range.within(kExactRange)) return cast(convert(x, wide, range), dtype);
  // 2^24 itself fails, since 2^24 + 1 rounds to it. So does NaN.
  const Value exact = abs(x) < kExactIntegers;
  x.builder().require(exact, "an integer is beyond 2^24, past which OpenVINO's arithmetic is not exact");
  const Range checked = {std::clamp(range.low, -kExactIntegers, kExactIntegers),
                         std::clamp(range.high, -kExactIntegers, kExactIntegers)};
  return cast(convert(where(exact, x, std::clamp(0.0, checked.low, checked.high)), wide, checked), dtype);
}

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::boolean) return not_equal(x, 0);
  if (is_float(dtype)) return convert(x, dtype, x.range());
  if (is_float(x.dtype())) {
    const Range range = x.range();
    const bool proved = has_proved_bounds(x) && x.finite();
    return exact_integer(trunc(x), proved ? Range{std::trunc(range.low), std::trunc(range.high)} : Range{}, dtype);
  }
  return x.range().within(full_range(dtype)) ? convert(x, dtype, x.range()) : wrapped(x, dtype);
}

}  // namespace ovb::lower
