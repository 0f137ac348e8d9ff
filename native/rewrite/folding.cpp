// Rules that fold constants into convolutions. OpenVINO would do the same, but takes several times as long.
#include <algorithm>
#include <cmath>
#include <functional>

#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

// A convolution with constant weights, and the Add of its bias if it has one, which nothing else reads.
struct Convolution {
  const Layer* layer = nullptr;
  const Layer* bias = nullptr;
};

// The constant that the layer applies to each channel of its first input. Empty if it does something else.
std::span<const float> channel_operand(const Pass& pass, const Layer& layer) {
  const Shape& result = layer.outputs.front().shape;
  const Shape& shape = pass.type(layer.inputs[1]).shape;
  const std::span<const float> values = pass.floats(layer.inputs[1]);
  const bool fits = result.size() >= 3 && shape.size() + 1 >= result.size() &&
                    pass.type(layer.inputs.front()).shape == result && result[1] == std::ssize(values) &&
                    shape[shape.size() + 1 - result.size()] == result[1];
  return fits && std::ranges::all_of(values, [](float v) { return std::isfinite(v); }) ? values
                                                                                       : std::span<const float>();
}

Convolution convolution_at(const Pass& pass, Port port) {
  const Layer* bias = pass.match_sole(port, "Add");
  if (bias != nullptr) {
    if (channel_operand(pass, *bias).empty()) return {};
    port = bias->inputs.front();
  }
  const Layer* layer = pass.match_sole(port, "Convolution");
  if (layer == nullptr) layer = pass.match_sole(port, "GroupConvolution");
  if (layer == nullptr || pass.floats(layer->inputs[1]).empty()) return {};
  return {layer, bias};
}

// A copy of a constant, in which each of as many equal rows as there are operands is combined with its operand.
template <class Combine>
Port combine_rows(Pass& pass, Port constant, std::span<const float> operands, Combine combine) {
  const std::span<const float> from = pass.floats(constant);
  const Bytes data(from.size_bytes());
  const size_t length = from.size() / operands.size();
  const float* source = from.data();
  float* target = data.as<float>().data();
  for (const float operand : operands) {
    for (size_t i = 0; i < length; ++i) target[i] = combine(source[i], operand);
    source += length;
    target += length;
  }
  return pass.constant({DType::f32, pass.type(constant).shape}, data, pass.layer(constant).name);
}

}  // namespace

std::optional<Port> fold_scale(Pass& pass, const Layer& layer) {
  if (layer.type != "Multiply") return std::nullopt;
  const Convolution found = convolution_at(pass, layer.inputs.front());
  if (found.layer == nullptr) return std::nullopt;
  const std::span<const float> scale = channel_operand(pass, layer);
  if (scale.empty()) return std::nullopt;

  Layer convolution = *found.layer;
  convolution.inputs[1] = combine_rows(pass, convolution.inputs[1], scale, std::multiplies());
  convolution.outputs = layer.outputs;
  const Port scaled = pass.add(std::move(convolution));
  if (found.bias == nullptr) return scaled;
  Layer bias = *found.bias;
  bias.inputs = {scaled, combine_rows(pass, bias.inputs[1], scale, std::multiplies())};
  bias.outputs = layer.outputs;
  return pass.add(std::move(bias));
}

std::optional<Port> fold_shift(Pass& pass, const Layer& layer) {
  if (layer.type != "Add") return std::nullopt;
  const Convolution found = convolution_at(pass, layer.inputs.front());
  if (found.bias == nullptr) return std::nullopt;
  const std::span<const float> shift = channel_operand(pass, layer);
  if (shift.empty()) return std::nullopt;

  Layer bias = *found.bias;
  bias.inputs[1] = combine_rows(pass, bias.inputs[1], shift, std::plus());
  bias.outputs = layer.outputs;
  return pass.add(std::move(bias));
}

}  // namespace ovb::rewrite
