// Rules that recognise layers which a model spells out in arithmetic. OpenVINO looks for these only with Power layers.
#include <array>
#include <cmath>
#include <numbers>

#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

using Cubic = std::array<double, 4>;  // Coefficients, from the constant up.

std::optional<double> number(const Pass& pass, Port port) {
  const std::span<const float> values = pass.floats(port);
  return values.size() == 1 ? std::optional<double>(values.front()) : std::nullopt;
}

// As close as the rounding of a constant that is written to seven digits.
bool close(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

// A number added to a value.
struct Offset {
  Port value;
  double number;
};

std::optional<Offset> as_offset(const Pass& pass, Port port) {
  const Layer* add = pass.match(port, "Add");
  for (size_t i = 0; add != nullptr && i < 2; ++i) {
    if (const std::optional<double> found = number(pass, add->inputs[i])) return Offset{add->inputs[1 - i], *found};
  }
  return std::nullopt;
}

// The value as a polynomial in `x`, if sums and products make it one within `depth` steps.
std::optional<Cubic> as_cubic(const Pass& pass, Port port, Port x, int depth) {
  if (port == x) return Cubic{0, 1};
  if (const std::optional<double> found = number(pass, port)) return Cubic{*found};
  const Layer& layer = pass.layer(port);
  if (depth == 0 || (layer.type != "Add" && layer.type != "Multiply")) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(pass, layer.inputs[0], x, depth - 1);
  const std::optional<Cubic> b = a ? as_cubic(pass, layer.inputs[1], x, depth - 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i) {
    if (layer.type == "Add") {
      result.at(i) = a->at(i) + b->at(i);
      continue;
    }
    for (size_t j = 0; j < result.size(); ++j) {
      const double term = a->at(i) * b->at(j);
      if (term == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result.at(i + j) += term;
    }
  }
  return result;
}

// Whether the port is 1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
bool is_gelu_gate(const Pass& pass, Port port, Port x) {
  constexpr int kDepth = 6;
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCurve = 0.044715;
  const std::optional<Offset> gate = as_offset(pass, port);
  const Layer* tanh = gate && gate->number == 1 ? pass.match(gate->value, "Tanh") : nullptr;
  const std::optional<Cubic> inner = tanh != nullptr ? as_cubic(pass, tanh->inputs.front(), x, kDepth) : std::nullopt;
  return inner && (*inner)[0] == 0 && close((*inner)[1], kSlope) && (*inner)[2] == 0 &&
         close((*inner)[3], kSlope * kCurve);
}

// The layer, if it is a mean that keeps its dimensions.
const Layer* match_mean(const Pass& pass, Port port) {
  const Layer* mean = pass.match(port, "ReduceMean");
  return mean != nullptr && attribute(*mean, "keep_dims") == "true" ? mean : nullptr;
}

// What the layer divides its first input by, directly or through a reciprocal.
std::optional<Port> divisor(const Pass& pass, const Layer& layer) {
  if (layer.type == "Divide") return layer.inputs[1];
  const Layer* reciprocal = layer.type == "Multiply" ? pass.match(layer.inputs[1], "Divide") : nullptr;
  if (reciprocal == nullptr || number(pass, reciprocal->inputs[0]) != 1) return std::nullopt;
  return reciprocal->inputs[1];
}

}  // namespace

std::optional<Port> fuse_gelu(Pass& pass, const Layer& layer) {
  if (layer.type != "Multiply") return std::nullopt;
  for (size_t nested = 0; nested < 2; ++nested) {
    const Layer* inner = pass.match(layer.inputs[nested], "Multiply");
    if (inner == nullptr) continue;
    std::vector<Port> factors{layer.inputs[1 - nested], inner->inputs[0], inner->inputs[1]};
    if (std::erase_if(factors, [&](Port factor) { return number(pass, factor) == 0.5; }) != 1) continue;
    for (size_t i = 0; i < 2; ++i) {
      const Port x = factors[i];
      if (pass.type(x).shape != layer.outputs.front().shape || !is_gelu_gate(pass, factors[1 - i], x)) continue;
      return pass.add({"Gelu", 7, {x}, {{"approximation_mode", "TANH"}}, layer.outputs, layer.name});
    }
  }
  return std::nullopt;
}

std::optional<Port> fuse_standardization(Pass& pass, const Layer& layer) {
  const std::optional<Port> spread = divisor(pass, layer);
  const Layer* root = spread ? pass.match(*spread, "Sqrt") : nullptr;
  const std::optional<Offset> padded = root != nullptr ? as_offset(pass, root->inputs.front()) : std::nullopt;
  if (!padded || padded->number <= 0) return std::nullopt;

  const Port centred = layer.inputs.front();
  const Layer* variance = match_mean(pass, padded->value);
  const Layer* square = variance != nullptr ? pass.match(variance->inputs.front(), "Multiply") : nullptr;
  const Layer* difference = pass.match(centred, "Subtract");
  if (square == nullptr || difference == nullptr || square->inputs != std::vector{centred, centred})
    return std::nullopt;

  const Port x = difference->inputs.front();
  const std::vector<Port> inputs{x, variance->inputs[1]};
  const Layer* mean = match_mean(pass, difference->inputs[1]);
  if (mean == nullptr || mean->inputs != inputs || pass.type(x).shape != layer.outputs.front().shape)
    return std::nullopt;
  return pass.add({"MVN",
                   6,
                   inputs,
                   {{"eps", padded->number}, {"normalize_variance", true}, {"eps_mode", "INSIDE_SQRT"}},
                   layer.outputs,
                   layer.name});
}

}  // namespace ovb::rewrite
