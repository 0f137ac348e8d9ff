// The tails and inverses of the error function, and of the normal distribution.
#include <cmath>
#include <numbers>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

// exp(x^2) erfc(x) for x >= 0. Where 1 - erf(x) would cancel, it is the integral of (2 / pi) exp(-t^2) / (x + t^2 / x),
// on which the midpoint rule converges exponentially.
Value scaled_tail(const Value& x) {
  constexpr double kStep = 0.4;
  Value integral;
  for (int node = 0; node < 10; ++node) {
    const double t = (node + 0.5) * kStep;
    const Value term = 2 / pi * kStep * std::exp(-t * t) / (x + t * t / x);
    integral = integral ? term + integral : term;
  }
  return where(x < 1, exp(square(x)) * (1 - erf(x)), integral);
}

Value erfc(const Value& x) {
  const Value tail = scaled_tail(abs(x)) * exp(-square(x));
  return where(x < 0, 2 - tail, tail);
}

Value erfcx(const Value& x) {
  const Value mirrored = scaled_tail(abs(x));
  return where(x < 0, 2 * exp(square(x)) - mirrored, mirrored);
}

Value log_ndtr(const Value& x) {
  const Value t = abs(x) * (1 / sqrt2);
  const Value half_tail = scaled_tail(t) * 0.5;
  return where(x < 0, log(half_tail) - square(t), log1p(-half_tail * exp(-square(t))));
}

// erfinv(y), given also 1 - |y| with all its digits: Winitzki's estimate, then Newton's method on log erfc.
Value inverse_erf(const Value& y, const Value& tail) {
  constexpr double kShape = 0.147;
  const Value w = -log(tail * (2 - tail));
  const Value t = 2 / (pi * kShape) - w * 0.5;
  Value x = sqrt(sqrt(square(t) + w * (1 / kShape)) - t);
  for (int step = 0; step < 2; ++step) {
    const Value scaled = scaled_tail(x);
    x = x + (log(scaled) - square(x) - log(tail)) * scaled * (0.5 / inv_sqrtpi);
  }
  x = where(equal(tail, 0), kInfinity, x);
  const Value y2 = square(y) * pi;
  const Value near_zero = y * (0.5 / inv_sqrtpi) * (1 + y2 * (1. / 12 + y2 * (7. / 480 + y2 * (127. / 40320))));
  return where(abs(y) < 0.2, near_zero, where(y < 0, -x, x));
}

const Family kErrorFunctions = {
    {"aten::erfc", unary(erfc)},
    {"aten::erfinv", unary([](const Value& y) { return inverse_erf(y, 1 - abs(y)); })},
    {"aten::special_erfcx", unary(erfcx)},
    {"aten::special_log_ndtr", unary(log_ndtr)},
    {"aten::special_ndtri",
     unary([](const Value& p) { return inverse_erf(2 * p - 1, 2 * minimum(p, 1 - p)) * sqrt2; })},
};

}  // namespace
}  // namespace ovb::lower
