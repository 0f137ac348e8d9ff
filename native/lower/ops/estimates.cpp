#include "lower/ops/estimates.h"

#include <algorithm>

#include "lower/ops/arithmetic.h"

namespace ovb::lower {
namespace {

constexpr double kOrdinaryWeights = 1e4;
constexpr double kSquarable = 1e18;
constexpr int kWeightLayers = 64;  // A weight may be sliced, converted or standardised, but not computed at length.

bool is_constant(const Value& x, int& budget) {
  if (x.layer().type == "Parameter" || --budget < 0) return false;
  for (size_t i = 0; i < x.layer().inputs.size(); ++i) {
    if (!is_constant(x.input(i), budget)) return false;
  }
  return true;
}

double gain(const Value& x) {
  const double magnitude = x.range().magnitude();
  return magnitude <= kOrdinaryWeights && is_weight(x) ? 1 : magnitude;
}

}  // namespace

std::span<const float> constant_floats(const Value& x) {
  if (x.layer().type != "Const" || x.dtype() != DType::f32) return {};
  return x.layer().data.as<const float>();
}

bool is_weight(const Value& x) {
  int budget = kWeightLayers;
  return is_constant(x, budget);
}

Range product_range(const Value& a, const Value& b) {
  if (!a.range().tame() || !b.range().tame()) return {};
  const double magnitude = gain(a) * gain(b);
  return magnitude <= kTameFloats ? Range{-magnitude, magnitude} : Range{};
}

Range normalized_range(const Value& x, double eps) {
  return eps > 0 && x.range().magnitude() <= kSquarable ? Range{-1, 1} : Range{};
}

Range with_zero(const Value& x) { return x.range().tame() ? x.range().join({0, 0}) : Range{}; }

void require_finite(const Value& x) {
  if (!is_float(x.dtype()) || x.finite()) return;
  x.builder().require(abs(sum(x, all_dims(x), false)) < kInfinity, "its input holds NaN or an infinity");
}

void expect_float(const Value& x) {
  if (!is_float(x.dtype())) {
    throw Declined(text("OpenVINO computes it in floating point, which is not exact for ", name(x.dtype())),
                   "convert the input to float32");
  }
}

}  // namespace ovb::lower
