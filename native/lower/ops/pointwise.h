// What arithmetic.h is built from, and the less common functions on Values.
#pragma once

#include <optional>
#include <utility>

#include "lower/ops/arithmetic.h"
#include "lower/ops/ranges.h"

namespace ovb::lower {

// Both operands as Values of one dtype.
std::pair<Value, Value> paired(const Operand& a, const Operand& b);
Value as_value(Builder& builder, const Operand& x, DType dtype);
// The number that a constant of one element holds.
std::optional<double> constant_number(const Value& x);

// One layer, with none of the corrections that the named functions make.
Value unary_layer(const char* type, int opset, const Value& x, Range range, std::vector<Attribute> attributes = {});
Value binary_layer(const char* type, const Value& a, const Value& b, DType dtype, Range range, int opset = 1);
// `y`, but NaN wherever `x` is: for layers that turn NaN into a number.
Value keeping_nan(const Value& x, const Value& y);
// A float that holds integers within `range`, as `dtype`. Unless `range` proves them exact, that is checked.
Value exact_integer(const Value& x, const Range& range, DType dtype);

Value is_inf(const Value& x);
Value is_finite(const Value& x);
Value sign_bit(const Value& x);  // Also true of -0.
Value clamp(const Value& x, double low, double high);

// OpenVINO divides by multiplying with a reciprocal, so 41 / 41 is just under 1, and rounds down to 0. This computes
// `x` again, with the quotients among its last few steps rounded correctly.
Value with_true_quotients(const Value& x, int depth = 5);
Value truncated_divide(const Value& a, const Value& b);
Value fmod(const Value& a, const Value& b);
Value square(const Value& x);
Value hypot(const Value& a, const Value& b);
Value power(const Value& x, double exponent);
Value power(const Value& x, const Value& exponent);

Value ceil(const Value& x);
Value trunc(const Value& x);
Value round(const Value& x);  // Ties go to the even neighbour.
Value expm1(const Value& x);
Value log1p(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value erf(const Value& x);
Value softplus(const Value& x);
Value log_add_exp(const Value& a, const Value& b, double log_base = 1);

}  // namespace ovb::lower
