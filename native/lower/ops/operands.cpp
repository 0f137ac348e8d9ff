#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

// Within a category, a tensor with dimensions outranks one without, which outranks a number.
int standing(const Call& call, std::string_view name) {
  return call.is_tensor(name) ? 1 + static_cast<int>(call.tensor(name).rank() > 0) : 0;
}

DType promoted_dtype(const Call& call, std::string_view a, std::string_view b) {
  const DType x = call.source_dtype(a);
  const DType y = call.source_dtype(b);
  if (x == y) return x;
  if (category(x) != category(y)) return category(x) > category(y) ? x : y;
  if (standing(call, a) != standing(call, b)) return standing(call, a) > standing(call, b) ? x : y;
  if (item_size(x) != item_size(y)) return item_size(x) > item_size(y) ? x : y;
  return is_float(x) ? DType::f32 : DType::i16;
}

// Veltkamp's split rounds to nearest, with ties to even.
Value without_low_bits(const Value& x, int bits) {
  const Value scaled = x * ((1 << bits) + 1);
  return scaled - (scaled - x);
}

}  // namespace

Value operand(const Call& call, std::string_view name) { return call.operand(name, call.dtype()); }

std::pair<Value, Value> promoted(const Call& call, std::string_view a, std::string_view b) {
  const DType dtype = promoted_dtype(call, a, b);
  const auto read = [&](std::string_view name) {
    const Value x = call.operand(name, is_float(dtype) ? DType::f32 : dtype);
    return call.source_dtype(name) == dtype ? x : rounded_to(x, dtype);
  };
  return {read(a), read(b)};
}

Value rounded_to(const Value& x, DType dtype) {
  if (dtype == DType::f16) {
    const Value rounded = where(abs(x) < 0x1p-14, round(x * 0x1p24) * 0x1p-24, without_low_bits(x, 13));
    const bool small = has_proved_bounds(x) && x.range().magnitude() < 65520;
    return x.builder().bounded(where(abs(x) < 65520, rounded, x * kInfinity), small ? x.range() : Range{});
  }
  if (dtype != DType::bf16) return x;
  if (x.finite()) return x.builder().bounded(without_low_bits(x, 16), x.range());
  const Value large = where(is_inf(x), x, without_low_bits(x * 0x1p-32, 16) * 0x1p32);
  return where(abs(x) < 0x1p64, without_low_bits(x, 16), large);
}

Lowering unary(UnaryFunction function, std::string_view name) {
  return [=](const Call& call) -> Lowered { return function(operand(call, name)); };
}

Lowering binary(BinaryFunction function, std::string_view a, std::string_view b) {
  return [=](const Call& call) -> Lowered {
    // An op in place may compute in a wider integer type than it stores.
    const auto [x, y] = is_float(call.dtype()) ? std::pair(operand(call, a), operand(call, b)) : promoted(call, a, b);
    return function(x, y);
  };
}

}  // namespace ovb::lower
