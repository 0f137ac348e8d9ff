#include "precision/halves.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "rewrite/pass.h"
#include "write/survey.h"

namespace ovb::precision {
namespace {

constexpr float kLargestBf16 = 0x1.FEp127F;
constexpr size_t kMask = 3;  // Among the inputs of attention.

bool fits(const Range& range) { return range.within({-kLargestBf16, kLargestBf16}); }

// Rounds to the nearest, and ties to even. OpenVINO's own conversion of constants has a larger error.
Bytes to_bf16(const Bytes& floats) {
  const Bytes halves(floats.size() / 2);
  std::ranges::transform(floats.as<const float>(), halves.as<uint16_t>().begin(), [](float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<uint16_t>(std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  });
  return halves;
}

// The plugins fuse these into a product, or they do little but move memory.
bool can_follow(const Layer& layer) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Add",       "Subtract",   "Multiply",      "Divide",  "Maximum",   "Minimum", "Concat",
       "Transpose", "Slice",      "VariadicSplit", "Gather",  "Broadcast", "Pad",     "MaxPool",
       "AvgPool",   "ReduceMean", "MVN",           "SoftMax", "Clamp",     "ReLU",    "PReLU",
       "Elu",       "Gelu",       "Swish",         "HSwish",  "HSigmoid",  "Sigmoid", "Tanh"});
  return rewrite::keeps_order(layer) || std::ranges::count(kTypes, layer.type) > 0;
}

bool has_mask_to_saturate(const Network& network, const Layer& layer) {
  return layer.type == "ScaledDotProductAttention" && !fits(network.type(layer.inputs[kMask]).range);
}

// For each layer, whether it is a product in the lower arithmetic, or reads floats that come from one.
std::vector<bool> rounded_layers(const Network& network, const std::set<size_t>& low) {
  std::vector<bool> rounded;
  const auto is_rounded = [&](Port port) {
    return rounded[static_cast<size_t>(port.layer)] && is_float(network.type(port).dtype);
  };
  for (const Layer& layer : network.layers)
    rounded.push_back(low.contains(rounded.size()) || std::ranges::any_of(layer.inputs, is_rounded));
  return rounded;
}

// A hint lets the CPU plugin fuse more than types do. But it loses the mark of any layer that it fuses or replaces,
// which then computes in bf16 too. So a hint suits only a network in which nothing depends on the marks.
bool can_take_hint(const Network& network, const std::set<size_t>& low, const std::vector<bool>& rounded) {
  const std::vector<bool> live = write::live_layers(network);
  const std::vector<bool> constant = write::constant_layers(network);
  // The plugin keeps f32 for whatever reaches an output without passing a product.
  std::vector<bool> feeds_product(live.size());
  for (size_t i = live.size(); i-- > 0;) {
    const Layer& layer = network.layers[i];
    if (!live[i] || constant[i] || layer.inputs.empty() || layer.type == "ShapeOf") continue;
    if (write::is_product(layer)) {
      if (!low.contains(i) || has_mask_to_saturate(network, layer)) return false;
    } else if (!feeds_product[i]) {
      continue;
    } else if (!rounded[i] && is_float(layer.outputs.front().dtype) && !can_follow(layer)) {
      return false;
    }
    for (const Port input : layer.inputs) feeds_product[static_cast<size_t>(input.layer)] = true;
  }
  return true;
}

// For each layer, whether it gets bf16 in its types.
std::vector<bool> typed_layers(const Network& network, const std::set<size_t>& low) {
  const std::vector<bool> constant = write::constant_layers(network);
  std::vector<bool> half;
  const auto is_half = [&](Port port) {
    return half[static_cast<size_t>(port.layer)] && network.type(port).dtype == DType::f32;
  };
  const auto may_be_half = [&](Port port) {
    const Layer& maker = network.layers[static_cast<size_t>(port.layer)];
    const bool is_flag = maker.type == "Convert" && network.type(maker.inputs[0]).dtype == DType::boolean;
    return is_half(port) || is_flag || !is_float(network.type(port).dtype) ||
           (constant[static_cast<size_t>(port.layer)] && fits(network.type(port).range));
  };
  for (const Layer& layer : network.layers) {
    half.push_back(low.contains(half.size()) || (can_follow(layer) && std::ranges::any_of(layer.inputs, is_half) &&
                                                 std::ranges::all_of(layer.inputs, may_be_half)));
  }

  // What only float32 layers read gains nothing from rounding.
  std::vector<bool> wanted(half.size());
  for (size_t i = half.size(); i-- > 0;) {
    half[i] = low.contains(i) || (half[i] && wanted[i]);
    if (!half[i]) continue;
    for (const Port input : network.layers[i].inputs) wanted[static_cast<size_t>(input.layer)] = true;
  }
  return half;
}

// Gives layers bf16 in their types, with conversions where they meet the others.
class Retyper {
 public:
  explicit Retyper(Network& network) : network_(&network) {}

  void run(const std::vector<bool>& half) {
    const Network source{.layers = std::exchange(network_->layers, {}), .inputs = {}, .outputs = {}};
    std::vector<int32_t> moved;
    const auto follow = [&](Port& port, bool is_half, bool is_mask = false) {
      const bool was_retyped = half[static_cast<size_t>(port.layer)];
      port.layer = moved[static_cast<size_t>(port.layer)];
      const DType type = network_->type(port).dtype;
      if (is_half && type == DType::f32) port = converted(is_mask ? saturated(port) : port, DType::bf16);
      if (!is_half && was_retyped && type == DType::bf16) port = converted(port, DType::f32);
    };
    for (Layer layer : source.layers) {
      const bool is_half = half[moved.size()];
      const bool saturates = has_mask_to_saturate(source, layer);
      if (layer.type == "ShapeOf") {
        layer.inputs[0].layer = moved[static_cast<size_t>(layer.inputs[0].layer)];
      } else {
        for (size_t i = 0; i < layer.inputs.size(); ++i) follow(layer.inputs[i], is_half, i == kMask && saturates);
      }
      for (PortType& type : layer.outputs)
        if (is_half && type.dtype == DType::f32) type.dtype = DType::bf16;
      moved.push_back(add(std::move(layer)).layer);
    }
    for (auto* ends : {&network_->inputs, &network_->outputs})
      for (Network::End& end : *ends) follow(end.port, false);
  }

 private:
  Port add(Layer layer) {
    network_->layers.push_back(std::move(layer));
    return {static_cast<int32_t>(network_->layers.size()) - 1, 0};
  }

  Port converted(Port port, DType dtype) {
    const auto [known, is_new] = converted_.try_emplace(port);
    if (!is_new) return known->second;
    PortType type = network_->type(port);
    type.dtype = dtype;
    if (const Layer& maker = network_->layers[static_cast<size_t>(port.layer)]; maker.type == "Const")
      return known->second = add({.type = "Const", .outputs = {type}, .name = maker.name, .data = to_bf16(maker.data)});
    return known->second = add({"Convert", 1, {port}, {{"destination_type", dtype}}, {type}, name_of(port)});
  }

  Port scalar(float value) {
    const Bytes data(sizeof value);
    data.as<float>().front() = value;
    return add({.type = "Const", .outputs = {{DType::f32, {}, {value, value}}}, .data = data});
  }

  // Masks hold the lowest float32, which would round to -inf, and a row of those gives NaN.
  Port saturated(Port mask) {
    const PortType type = network_->type(mask);
    const auto [known, is_new] = saturated_.try_emplace(mask);
    if (!is_new) return known->second;
    const auto apply = [&](const char* op, std::vector<Port> inputs, const PortType& result) {
      return add({op, 1, std::move(inputs), {{"auto_broadcast", "numpy"}}, {result}, name_of(mask)});
    };
    const Port is_finite =
        apply("Greater", {mask, scalar(-std::numeric_limits<float>::infinity())}, {DType::boolean, type.shape, {0, 1}});
    const Port raised = apply("Maximum", {mask, scalar(-kLargestBf16)}, type);
    return known->second = apply("Select", {is_finite, raised, mask}, type);
  }

  std::string name_of(Port port) const { return network_->layers[static_cast<size_t>(port.layer)].name; }

  Network* network_;
  std::map<Port, Port> saturated_;
  std::map<Port, Port> converted_;
};

}  // namespace

void use_halves(Network& network, DType arithmetic, const std::set<size_t>& low, bool spreads) {
  network.arithmetic = arithmetic;
  std::vector<bool> half = rounded_layers(network, low);
  const bool is_typed = arithmetic == DType::bf16 && !can_take_hint(network, low, half);
  if (is_typed) half = typed_layers(network, low);
  for (size_t i = 0; i < half.size(); ++i) {
    Layer& layer = network.layers[i];
    if (!spreads || write::is_product(layer)) half[i] = low.contains(i);
    layer.precise = !half[i] && !layer.inputs.empty();
  }
  if (is_typed) Retyper(network).run(half);
}

}  // namespace ovb::precision
