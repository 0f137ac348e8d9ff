// The logarithm of the gamma function and its derivatives. Each moves its argument up by a recurrence to where an
// asymptotic series is exact in float32, and reflects negative ones.
#include <cmath>
#include <numbers>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

using std::numbers::pi;

// pi x, less the nearest multiple of pi, without the error of a large product.
Value reduced_angle(const Value& x) { return (x - round(x)) * pi; }

Value lgamma(const Value& x) {
  const Value a = abs(x);
  const Value small = a < 4;
  const Value z = where(small, a + 4, a);
  const Value r = 1 / square(z);
  const Value stirling =
      (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) - 1) / 2 + (1. / 12 - r * (1. / 360 - r * (1. / 1260))) / z;
  const Value shifted_back = stirling - log(where(small, a * (a + 1) * (a + 2) * (a + 3), 1));
  const Value positive = where(equal(a, 1) | equal(a, 2), 0, shifted_back);  // Its zeros are exact.
  const Value reflected = log(pi / a) - log(abs(sin(reduced_angle(x)))) - positive;
  return where(is_inf(x), kInfinity, where(x < 0, reflected, positive));
}

Lowered mvlgamma(const Call& call) {
  const Value x = operand(call, "self");
  const int64_t order = call.integer("p");
  if (order > 16) throw Declined("its order is above 16");
  const auto p = static_cast<double>(order);
  Value total = lgamma(x) + p * (p - 1) / 4 * std::log(pi);
  for (int i = 1; i < order; ++i) total = total + lgamma(x - i / 2.0);
  return total;
}

Value digamma(const Value& x) {
  constexpr int kShift = 5;
  const Value a = where(x < 0, 1 - x, x);
  const Value z = a + kShift;
  const Value r = 1 / square(z);
  Value positive = log(z) - 0.5 / z - r * (1. / 12 - r * (1. / 120 - r * (1. / 252)));
  for (int i = kShift - 1; i > 0; --i) positive = positive - 1 / (a + i);
  positive = positive - 1 / a;
  const Value angle = reduced_angle(x);
  return where(x < 0, where(equal(angle, 0), kNaN, positive - pi * cos(angle) / sin(angle)), positive);
}

// The regularised incomplete gamma function: its series below the peak, and Legendre's continued fraction above.
Lowering incomplete_gamma(bool upper) {
  return [=](const Call& call) -> Lowered {
    const Value a = operand(call, "self");
    const Value x = operand(call, "other");
    call.builder().require((a < 0) | (x < 0) | ((a > 0) & (a <= 16) & (x < kTameFloats)),
                           "it is lowered for a in (0, 16] and finite x only");
    Value series = 1 + x / (a + 32);
    for (int k = 31; k > 0; --k) series = 1 + x / (a + k) * series;
    Value fraction = x;
    for (int k = 20; k > 0; --k) fraction = x + (k - a) / (1 + k / fraction);
    const Value weight = exp(a * log(x) - x - lgamma(a));
    const Value below = x < a + 1;
    const Value part = weight * where(below, series / a, 1 / fraction);
    const Value result = upper ? where(below, 1 - part, part) : where(below, part, 1 - part);
    return where((a < 0) | (x < 0), kNaN, result);
  };
}

// The sum of (q + k)^-s over k >= 0, by the Euler-Maclaurin formula. Needs s > 1 and q > 0.
Value hurwitz_sum(const Value& s, const Value& q) {
  constexpr int kShift = 8;
  const Value z = q + kShift;
  const Value r = 1 / square(z);
  const Value bernoulli = s / z * (1. / 12 - (s + 1) * (s + 2) * r * (1. / 720 - (s + 3) * (s + 4) * r * (1. / 30240)));
  Value total = power(z, 1 - s) / (s - 1) + power(z, -s) * (0.5 + bernoulli);
  for (int i = kShift - 1; i >= 0; --i) total = power(q + i, -s) + total;
  return total;
}

Value zeta(const Value& s, const Value& q) {
  const Value pole = (q <= 0) & equal(q, floor(q));
  const Value undefined = (q <= 0) & not_equal(s, floor(s));
  s.builder().require((s <= 1) | ((s < 1e6) & (pole | undefined | ((q > 0) & (q < kInfinity)))),
                      "it is lowered for a positive, finite q only");
  return where(s < 1, kNaN, where(equal(s, 1) | pole, kInfinity, where(undefined, kNaN, hurwitz_sum(s, q))));
}

Lowered polygamma(const Call& call) {
  const Value x = operand(call, "self");
  const int64_t order = call.integer("n");
  if (order == 0) return digamma(x);
  if (order > 16) throw Declined("its order is above 16");
  const auto n = static_cast<double>(order);
  const Value s = call.builder().scalar(DType::f32, n + 1);
  const Value angle = reduced_angle(x);
  call.builder().require((abs(x) < kInfinity) & ((x > 0) | (abs(angle) > 0)),
                         "its argument is a pole or is not finite");
  // The sum over all integers k repeats with period 1, which gives the terms that come before x + k turns positive.
  const Value fraction = x - floor(x);
  const double mirror = order % 2 == 0 ? -1 : 1;
  const Value whole_line = hurwitz_sum(s, fraction) + hurwitz_sum(s, 1 - fraction) * mirror;
  const Value tail = hurwitz_sum(s, where(x < 0, 1 - x, x));
  return where(x < 0, whole_line - tail * mirror, tail) * (mirror * std::tgamma(n + 1));
}

const Family kGammaFunctions = {
    {"aten::digamma", unary(digamma)},
    {"aten::igamma", incomplete_gamma(false)},
    {"aten::igammac", incomplete_gamma(true)},
    {"aten::lgamma", unary(lgamma)},
    {"aten::mvlgamma", mvlgamma},
    {"aten::polygamma", polygamma},
    {"aten::special_zeta", binary(zeta)},
};

}  // namespace
}  // namespace ovb::lower
