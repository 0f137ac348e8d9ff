// Exponentials, logarithms and trigonometry.
#include <cmath>
#include <numbers>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// The plugin computes these with the C library, as PyTorch does.
Lowering library_function(const char* type, int opset = 1) {
  return [=](const Call& call) -> Lowered { return unary_layer(type, opset, operand(call, "self"), {}); };
}

Value atan(const Value& x) { return unary_layer("Atan", 1, x, unless_nan(x.range(), {-2, 2})); }

Value atan2(const Value& y, const Value& x) {
  const Value diagonal = where(equal(y, 0), 0, pi / 4);  // Where the ratio would be 0 / 0 or inf / inf.
  const Value acute = where(equal(abs(y), abs(x)), diagonal, atan(abs(y) / abs(x)));
  const Value angle = where(sign_bit(x), pi - acute, acute);
  return x.builder().bounded(where(sign_bit(y), -angle, angle), unless_nan(x.range().join(y.range()), {-pi, pi}));
}

Value exp2(const Value& x) { return power(as_value(x.builder(), 2, x.dtype()), x); }

// Powers of the base give whole numbers, as they do in PyTorch, so that rounding the result is safe.
Value logarithm(const Value& x, double base) {
  const Value estimate = log(x) * (1 / std::log(base));
  const Value whole = round(estimate);
  const Value exact = equal(power(as_value(x.builder(), base, x.dtype()), whole), x);
  return where(exact, whole, estimate);
}

Value times_log(const Value& x, const Value& y, const Value& logarithm) {
  return where(equal(x, 0) & ~is_nan(y), 0, x * logarithm);
}

Value entropy(const Value& x) { return where(x < 0, -kInfinity, -times_log(x, x, log(x))); }

Value sinc(const Value& x) { return where(equal(x, 0), 1, sin(x * pi) / (x * pi)); }

Lowered logit(const Call& call) {
  Value x = operand(call, "self");
  if (call.has("eps") && call.number("eps") >= 0) {
    const auto eps = static_cast<float>(call.number("eps"));
    x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x));
  }
  return log(x / (1 - x));
}

const Family kTranscendental = {
    {"aten::acos", library_function("Acos")},
    {"aten::acosh", library_function("Acosh", 4)},
    {"aten::angle", unary([](const Value& x) { return keeping_nan(x, where(x < 0, pi, 0)); })},
    {"aten::asin", library_function("Asin")},
    {"aten::asinh", library_function("Asinh", 4)},
    {"aten::atan", unary(atan)},
    {"aten::atan2", binary(atan2)},
    {"aten::atanh", library_function("Atanh", 4)},
    {"aten::cos", unary(cos)},
    {"aten::cosh", library_function("Cosh")},
    {"aten::deg2rad", unary([](const Value& x) { return x * (pi / 180); })},
    {"aten::erf", unary(erf)},
    {"aten::exp", unary(exp)},
    {"aten::exp2", unary(exp2)},
    {"aten::expm1", unary(expm1)},
    {"aten::log", unary(log)},
    {"aten::log10", unary([](const Value& x) { return logarithm(x, 10); })},
    {"aten::log1p", unary(log1p)},
    {"aten::log2", unary([](const Value& x) { return logarithm(x, 2); })},
    {"aten::logaddexp", binary([](const Value& a, const Value& b) { return log_add_exp(a, b, 1); })},
    {"aten::logaddexp2", binary([](const Value& a, const Value& b) { return log_add_exp(a, b, ln2); })},
    {"aten::logit", logit},
    {"aten::rad2deg", unary([](const Value& x) { return x * (180 / pi); })},
    {"aten::sin", unary(sin)},
    {"aten::sinc", unary(sinc)},
    {"aten::sinh", library_function("Sinh")},
    {"aten::special_entr", unary(entropy)},
    {"aten::special_xlog1py", binary([](const Value& x, const Value& y) { return times_log(x, y, log1p(y)); })},
    {"aten::tan", library_function("Tan")},
    {"aten::xlogy", binary([](const Value& x, const Value& y) { return times_log(x, y, log(y)); })},
};

}  // namespace
}  // namespace ovb::lower
