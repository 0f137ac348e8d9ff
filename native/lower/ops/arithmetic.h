// Elementwise ops and reductions on Values, with PyTorch's answers. Each works out its result's sizes and range.
#pragma once

#include <concepts>
#include <variant>

#include "lower/builder.h"

namespace ovb::lower {

// A Value, or a number that takes the dtype of the Value beside it.
struct Operand {
  Operand(Value value) : value(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : value(number) {}   // NOLINT(google-explicit-constructor)
  Operand(const Size& size) : value(size) {}  // NOLINT(google-explicit-constructor)
  Operand(std::same_as<bool> auto) = delete;  // `!value` asks whether it is absent. `~value` negates it.
  std::variant<Value, double, Size> value;
};

Shape broadcast_shapes(const Shape& a, const Shape& b);
Value cast(const Value& x, DType dtype);

// Operands broadcast, and have one dtype. An integer result that is not proved exact is checked at run time.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);  // Floats only.
Value operator-(const Value& x);
Value floor_divide(const Operand& a, const Operand& b);
Value remainder(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);

Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value not_equal(const Operand& a, const Operand& b);
Value operator&(const Value& a, const Value& b);  // Booleans only, as are the next two.
Value operator|(const Value& a, const Value& b);
Value operator~(const Value& x);
Value where(const Value& condition, const Operand& a, const Operand& b);  // Two numbers give float32.

Value is_nan(const Value& x);
Value abs(const Value& x);
Value floor(const Value& x);
Value sqrt(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value relu(const Value& x);
Value gelu(const Value& x, bool approximate);

// `dims` may count from the end. An empty list reduces nothing.
Value sum(const Value& x, const Ints& dims, bool keep);
Value mean(const Value& x, const Ints& dims, bool keep);
Value amin(const Value& x, const Ints& dims, bool keep);
Value amax(const Value& x, const Ints& dims, bool keep);
Value all(const Value& x, const Ints& dims, bool keep);
Value any(const Value& x, const Ints& dims, bool keep);
Value softmax(const Value& x, int64_t dim);
Value log_softmax(const Value& x, int64_t dim);
Ints all_dims(const Value& x);

}  // namespace ovb::lower
