// Reading the operands of elementwise calls, and the rows that need nothing more.
#pragma once

#include "lower/call.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {

using UnaryFunction = Value (*)(const Value&);
using BinaryFunction = Value (*)(const Value&, const Value&);

// An operand in the dtype of the result.
Value operand(const Call& call, std::string_view name);
// Two operands in the dtype to which PyTorch promotes them, for an op whose result has another.
std::pair<Value, Value> promoted(const Call& call, std::string_view a, std::string_view b);
// A float32 with the precision and the limits of `dtype`. The plugin drops a conversion to a half type and back.
Value rounded_to(const Value& x, DType dtype);

Lowering unary(UnaryFunction function, std::string_view name = "self");
Lowering binary(BinaryFunction function, std::string_view a = "self", std::string_view b = "other");

}  // namespace ovb::lower
