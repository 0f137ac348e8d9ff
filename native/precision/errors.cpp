#include "precision/errors.h"

#include <algorithm>
#include <cmath>

namespace ovb::precision {
namespace {

// The 99% quantile of Student's distribution, to within a tenth from three degrees of freedom on.
double quantile(double freedom) { return 2.33 + 6.6 / freedom; }

}  // namespace

void Errors::add(size_t output, const Tensor& actual, const Tensor& expected) {
  Entry& entry = entries_[output];
  const Distance part = distance(actual, expected);
  entry.distance += part;
  entry.is_discrete = !is_float(dtype(expected)) && !is_complex(dtype(expected));
  entry.parts.push_back(entry.is_discrete ? std::pair(part.unequal, part.count)
                                          : std::pair(part.squared_error, part.squared_norm));
}

double Errors::worst() const {
  double worst = 0;
  for (const auto& [output, entry] : entries_) worst = std::max(worst, entry.error());
  return worst;
}

// By what share of itself the ratio of the parts' sums may be too low.
double Errors::Entry::uncertainty() const {
  double errors = 0;
  double sizes = 0;
  for (const auto& [error, size] : parts) {
    errors += error;
    sizes += size;
  }
  if (parts.size() < 2 || !std::isnormal(errors / sizes)) return 0;
  double squares = 0;
  for (const auto& [error, size] : parts) squares += std::pow(error / errors - size / sizes, 2);
  const auto freedom = static_cast<double>(parts.size() - 1);
  return quantile(freedom) * std::sqrt(squares * (freedom + 1) / freedom);
}

double Errors::bound() const {
  double bound = 0;
  for (const auto& [output, entry] : entries_) {
    const double factor = 1 + entry.uncertainty();
    bound = std::max(bound, entry.error() * (entry.is_discrete ? factor : std::sqrt(factor)));
  }
  return bound;
}

}  // namespace ovb::precision
