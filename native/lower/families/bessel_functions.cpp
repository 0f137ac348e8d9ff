// Bessel functions of orders 0 and 1: power series near zero, and asymptotic series or an integral beyond.
#include <cmath>
#include <numbers>

#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

using std::numbers::egamma;
using std::numbers::pi;

constexpr int kTerms = 18;
constexpr double kOscillating = -1;  // J and Y.
constexpr double kModified = 1;      // I and K.

// The first `count` terms of a power series that starts at 1, where `ratio(k)` is the coefficient of x^k over that of
// x^(k-1). Nesting the ratios keeps every constant within float32.
Value power_series(const Value& x, int count, const std::function<double(double)>& ratio) {
  Value total = 1 + x * ratio(count - 1);
  for (int k = count - 2; k > 0; --k) total = 1 + total * x * ratio(k);
  return total;
}

// J or I near zero.
Value ascending(const Value& x, int order, double kind) {
  const Value series = power_series(square(x) * (kind / 4), kTerms, [&](double k) { return 1 / (k * (k + order)); });
  return order == 0 ? series : series * x * 0.5;
}

// What Y and K share near zero: log(x / 2) times J or I, less the same series with harmonic numbers as weights.
Value logarithmic(const Value& x, int order, double kind) {
  const auto weight = [&](double k) {
    double sum = order / (2 * (k + 1)) - egamma;
    for (int i = 1; i <= k; ++i) sum += 1.0 / i;
    return sum;
  };
  const auto ratio = [&](double k) { return weight(k) / weight(k - 1) / (k * (k + order)); };
  const Value weighted = power_series(square(x) * (kind / 4), kTerms, ratio) * weight(0);
  const Value leading = log(x * 0.5) * ascending(x, order, kind);
  return order == 0 ? leading - weighted : leading - weighted * x * 0.5 + kind / x;
}

// The ratio of successive coefficients in Hankel's expansions.
double hankel(int order, double k) { return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k); }

// J or Y for large x.
Value oscillation(const Value& x, int order, bool second_kind) {
  const Value r = -1 / square(x);
  const Value p = power_series(r, 6, [&](double k) { return hankel(order, 2 * k - 1) * hankel(order, 2 * k); });
  const Value q = power_series(r, 5, [&](double k) { return hankel(order, 2 * k) * hankel(order, 2 * k + 1); }) *
                  hankel(order, 1) / x;
  const Value phase = x - (2 * order + 1) * pi / 4;
  return (second_kind ? p * sin(phase) + q * cos(phase) : p * cos(phase) - q * sin(phase)) * sqrt(2 / pi / x);
}

Value with_parity(const Value& x, int order, const Value& y) { return order == 0 ? y : where(x < 0, -y, y); }

Value bessel_j(const Value& x, int order) {
  return where(abs(x) < 5.5, ascending(x, order, kOscillating),
               with_parity(x, order, oscillation(abs(x), order, false)));
}

Value bessel_y(const Value& x, int order) {
  const Value y = where(x < 5.5, logarithmic(x, order, kOscillating) * (2 / pi), oscillation(x, order, true));
  return where(equal(x, 0), -kInfinity, y);
}

Value scaled_bessel_i(const Value& x, int order) {
  const Value a = abs(x);
  const Value far =
      power_series(-1 / a, 8, [&](double k) { return hankel(order, k); }) * (1 / std::sqrt(2 * pi)) / sqrt(a);
  return where(a < 9, ascending(x, order, kModified) * exp(-a), with_parity(x, order, far));
}

Value bessel_i(const Value& x, int order) { return scaled_bessel_i(x, order) * exp(abs(x)); }

// Away from zero, the midpoint rule on the integral of 2 exp(-t^2) (1 + order t^2 / x) / sqrt(2 x + t^2).
Value scaled_bessel_k(const Value& x, int order) {
  constexpr double kStep = 0.5;
  Value far;
  for (int node = 0; node < 9; ++node) {
    const double t2 = std::pow((node + 0.5) * kStep, 2);
    Value term = std::numbers::sqrt2 * kStep * std::exp(-t2) / sqrt(x + t2 / 2);
    if (order == 1) term = term + term * t2 / x;
    far = far ? term + far : term;
  }
  const Value near = logarithmic(x, order, kModified) * (order == 0 ? -1 : 1) * exp(x);
  return where(equal(x, 0), kInfinity, where(x < 1, near, far));
}

Value bessel_k(const Value& x, int order) { return scaled_bessel_k(x, order) * exp(-x); }

Lowering of_order(Value (*function)(const Value&, int), int order, std::string_view name = "self") {
  return [=](const Call& call) -> Lowered { return function(operand(call, name), order); };
}

Value spherical_bessel_j0(const Value& x) { return where(equal(x, 0), 1, where(is_inf(x), 0, sin(x) / x)); }

const Family kBesselFunctions = {
    {"aten::i0", of_order(bessel_i, 0)},
    {"aten::special_bessel_j0", of_order(bessel_j, 0)},
    {"aten::special_bessel_j1", of_order(bessel_j, 1)},
    {"aten::special_bessel_y0", of_order(bessel_y, 0)},
    {"aten::special_bessel_y1", of_order(bessel_y, 1)},
    {"aten::special_i0e", of_order(scaled_bessel_i, 0)},
    {"aten::special_i1", of_order(bessel_i, 1)},
    {"aten::special_i1e", of_order(scaled_bessel_i, 1)},
    {"aten::special_modified_bessel_i0", of_order(bessel_i, 0)},
    {"aten::special_modified_bessel_i1", of_order(bessel_i, 1)},
    {"aten::special_modified_bessel_k0", of_order(bessel_k, 0)},
    {"aten::special_modified_bessel_k1", of_order(bessel_k, 1)},
    {"aten::special_scaled_modified_bessel_k0", of_order(scaled_bessel_k, 0, "x")},
    {"aten::special_scaled_modified_bessel_k1", of_order(scaled_bessel_k, 1, "x")},
    {"aten::special_spherical_bessel_j0", unary(spherical_bessel_j0, "x")},
};

}  // namespace
}  // namespace ovb::lower
