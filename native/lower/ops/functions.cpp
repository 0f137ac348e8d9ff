// Functions of one float.
#include <algorithm>
#include <cmath>

#include "lower/ops/estimates.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

Value rounding(const char* type, int opset, const Value& x, std::vector<Attribute> attributes = {}) {
  if (!is_float(x.dtype())) return x;
  return unary_layer(type, opset, with_true_quotients(x), {std::floor(x.range().low), std::ceil(x.range().high)},
                     std::move(attributes));
}

// Infinities make NaN here, so only a tame argument gives a bounded result.
Value wave(const char* type, const Value& x) { return unary_layer(type, 1, x, unless_nan(x.range(), {-1, 1})); }

// Whether it is a product of two inputs of the network, but for a bias and its layout.
bool follows_trained_product(const Value& x, int steps = 4) {
  const std::string& type = x.layer().type;
  if (type == "MatMul") return !is_weight(x.input(0)) && !is_weight(x.input(1));
  const bool passes_on = type == "Add" || type == "Reshape" || type == "Transpose";
  return passes_on && steps > 0 && follows_trained_product(x.input(0), steps - 1);
}

}  // namespace

Value floor(const Value& x) { return rounding("Floor", 1, x); }
Value ceil(const Value& x) { return rounding("Ceiling", 1, x); }
Value round(const Value& x) { return rounding("Round", 5, x, {{"mode", "half_to_even"}}); }

Value trunc(const Value& x) {
  if (!is_float(x.dtype()) || x.range().low >= 0) return floor(x);
  const Value exact = with_true_quotients(x);
  return where(exact < 0, ceil(exact), floor(exact));
}

Value sqrt(const Value& x) {
  const Range range = x.range();
  return unary_layer("Sqrt", 1, x, range.low >= 0 ? Range{std::sqrt(range.low), std::sqrt(range.high)} : Range{});
}

Value exp(const Value& x) {
  // An estimate that is off by a little would be off by a lot here, so only a sign or a proof bounds the result.
  const Range range = x.range();
  const double high = range.high <= 0 ? 1 : has_proved_bounds(x) ? std::exp(range.high) : kInfinity;
  return keeping_nan(x, unary_layer("Exp", 1, x, unless_nan(range, {range.low >= 0 ? 1.0 : 0.0, high})));
}

Value log(const Value& x) {
  const Range range = x.range();
  if (range.low <= 0 || !has_bounds(range)) return unary_layer("Log", 1, x, {});
  const double most = std::max({1.0, -std::log(range.low), std::log(range.high)});
  return unary_layer("Log", 1, x, {range.low >= 1 ? 0 : -most, most});
}

// Near zero, exp(x) - 1 would cancel.
Value expm1(const Value& x) {
  const Value series = x * (1 + x * (1. / 2 + x * (1. / 6 + x * (1. / 24 + x * (1. / 120 + x * (1. / 720))))));
  const Value direct = exp(x) - 1;
  return x.builder().bounded(where(abs(x) < 0.25, series, direct), direct.range());
}

// log(1 + x) = 2 atanh(x / (2 + x)), whose series keeps the digits that 1 + x would lose.
Value log1p(const Value& x) {
  const Value s = x / (x + 2);
  const Value s2 = square(s);
  const Value series = s * (2 + s2 * (2. / 3 + s2 * (2. / 5 + s2 * (2. / 7))));
  const Value direct = log(x + 1);
  return x.builder().bounded(where(abs(x) < 0.25, series, direct), direct.range());
}

Value sin(const Value& x) { return wave("Sin", x); }
Value cos(const Value& x) { return wave("Cos", x); }
Value erf(const Value& x) { return keeping_nan(x, unary_layer("Erf", 1, x, {-1, 1})); }
Value tanh(const Value& x) { return keeping_nan(x, unary_layer("Tanh", 1, x, {-1, 1})); }
Value sigmoid(const Value& x) { return keeping_nan(x, unary_layer("Sigmoid", 1, x, {0, 1})); }

Value softplus(const Value& x) { return relu(x) + log1p(exp(-abs(x))); }

Value log_add_exp(const Value& a, const Value& b, double log_base) {
  const Value gap = where(equal(a, b), 0, abs(a - b));  // Equal infinities have no difference.
  return maximum(a, b) + log1p(exp(gap * -log_base)) / log_base;
}

Value relu(const Value& x) {
  if (!is_float(x.dtype())) return x.range().low >= 0 ? x : maximum(x, 0);
  if (is_representable(x)) return unary_layer("ReLU", 1, x, {0, std::max(0.0, x.range().high)});
  // Both keep NaN. Elu computes an exponential for nothing, but fuses into a product whose weights are constant.
  if (follows_trained_product(x))
    return binary_layer("Maximum", x.builder().scalar(DType::f32, 0), x, x.dtype(), kNonNegative);
  return unary_layer("Elu", 1, x, kNonNegative, {{"alpha", 0.0}});
}

Value gelu(const Value& x, bool approximate) {
  // With AVX-512, oneDNN's kernel overflows there. So does PyTorch, but only for the layouts that it gives to oneDNN.
  if (!approximate && !is_representable(x))
    x.builder().require(~(x > kLargestFloat / 2), "its input is infinite or nearly so, where kernels differ");
  const Range range = unless_nan(x.range(), {-1, std::max(1.0, x.range().high)});
  return keeping_nan(x, unary_layer("Gelu", 7, x, range, {{"approximation_mode", approximate ? "TANH" : "ERF"}}));
}

Value hypot(const Value& a, const Value& b) {
  const Value longer = maximum(abs(a), abs(b));
  const Value length = longer * sqrt(1 + square(minimum(abs(a), abs(b)) / longer));
  return where(is_inf(a) | is_inf(b), kInfinity, where(equal(longer, 0), 0, length));
}

}  // namespace ovb::lower
