// Orthogonal polynomials, by their three-term recurrences.
#include <utility>

#include "lower/ops/movement.h"
#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

// p[k + 1] = (slope x + offset) p[k] - carry p[k - 1], where p[0] = 1 and p[-1] = 0.
struct Recurrence {
  double slope;
  double offset;
  double carry;
};
using Rule = Recurrence (*)(double k);

Recurrence chebyshev_t(double k) { return {k == 0 ? 1.0 : 2.0, 0, 1}; }
Recurrence chebyshev_u(double /*k*/) { return {2, 0, 1}; }
Recurrence chebyshev_v(double k) { return {2, k == 0 ? -1.0 : 0.0, 1}; }
Recurrence chebyshev_w(double k) { return {2, k == 0 ? 1.0 : 0.0, 1}; }
Recurrence hermite_h(double k) { return {2, 0, 2 * k}; }
Recurrence hermite_he(double k) { return {1, 0, k}; }
Recurrence laguerre(double k) { return {-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)}; }
Recurrence legendre(double k) { return {(2 * k + 1) / (k + 1), 0, k / (k + 1)}; }

Lowering polynomial(Rule rule, bool shifted = false) {
  return [=](const Call& call) -> Lowered {
    constexpr double kHighestDegree = 12;
    const Value x = shifted ? 2 * operand(call, "x") - 1 : operand(call, "x");
    const Value degree = trunc(operand(call, "n"));
    const double steps = call.is_tensor("n") ? kHighestDegree : call.number("n");
    if (!(steps <= kHighestDegree)) throw Declined("its degree is above 12");

    Value before = call.builder().scalar(DType::f32, 0);
    Value current = full(call.builder(), DType::f32, call.shape(), 1);
    Value result = where(degree < 0, 0, current);
    for (int k = 0; k + 1 <= steps; ++k) {
      const auto [slope, offset, carry] = rule(k);
      before = std::exchange(current, (x * slope + offset) * current - before * carry);
      result = where(degree > k, current, result);
    }
    call.builder().require((degree <= kHighestDegree) & (abs(result) < kInfinity),
                           "a degree is above 12, or a value is not finite");
    return result;
  };
}

const Family kPolynomials = {
    {"aten::special_chebyshev_polynomial_t", polynomial(chebyshev_t)},
    {"aten::special_chebyshev_polynomial_u", polynomial(chebyshev_u)},
    {"aten::special_chebyshev_polynomial_v", polynomial(chebyshev_v)},
    {"aten::special_chebyshev_polynomial_w", polynomial(chebyshev_w)},
    {"aten::special_hermite_polynomial_h", polynomial(hermite_h)},
    {"aten::special_hermite_polynomial_he", polynomial(hermite_he)},
    {"aten::special_laguerre_polynomial_l", polynomial(laguerre)},
    {"aten::special_legendre_polynomial_p", polynomial(legendre)},
    {"aten::special_shifted_chebyshev_polynomial_t", polynomial(chebyshev_t, true)},
    {"aten::special_shifted_chebyshev_polynomial_u", polynomial(chebyshev_u, true)},
    {"aten::special_shifted_chebyshev_polynomial_v", polynomial(chebyshev_v, true)},
    {"aten::special_shifted_chebyshev_polynomial_w", polynomial(chebyshev_w, true)},
};

}  // namespace
}  // namespace ovb::lower
