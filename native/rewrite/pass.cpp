#include "rewrite/pass.h"

#include <algorithm>

namespace ovb::rewrite {
namespace {

// Larger constants are weights, which are the same only where they share memory.
constexpr size_t kComparedBytes = 4096;

template <class T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Equal for layers that compute the same thing.
std::string identity(const Layer& layer) {
  std::string key = layer.type + '\0';
  append_bytes(key, layer.opset);
  append_bytes(key, layer.precise);
  append_bytes(key, layer.inputs.size());
  for (const Port& input : layer.inputs) append_bytes(key, input);
  for (const Attribute& attribute : layer.attributes) key += attribute.name + '=' + attribute.value + '\0';
  if (layer.type != "Const") return key;

  const PortType& type = layer.outputs.front();
  append_bytes(key, type.dtype);
  append_bytes(key, type.shape.size());
  for (const Size& size : type.shape) append_bytes(key, size.hint());
  if (layer.data.size() > kComparedBytes) {
    append_bytes(key, layer.data.data());
  } else if (layer.data.size() > 0) {
    key.append(reinterpret_cast<const char*>(layer.data.data()), layer.data.size());
  }
  return key;
}

// For each layer, how often the network's ends and the layers that they need refer to it.
std::vector<int64_t> count_readers(const Network& network) {
  std::vector<int64_t> readers(network.layers.size());
  for (const auto* ends : {&network.inputs, &network.outputs}) {
    for (const Network::End& end : *ends) ++readers.at(static_cast<size_t>(end.port.layer));
  }
  for (size_t i = readers.size(); i-- > 0;) {
    if (readers[i] == 0) continue;
    for (const Port& input : network.layers[i].inputs) ++readers.at(static_cast<size_t>(input.layer));
  }
  return readers;
}

}  // namespace

void Pass::run(Network& network, std::span<const Rule> rules) {
  Pass pass(rules);
  const std::vector<int64_t> readers = count_readers(network);
  std::vector<Port> moved(readers.size());  // Where the first output of each layer went.
  const auto follow = [&moved](Port& port) {
    const Port first = moved.at(static_cast<size_t>(port.layer));
    port = {first.layer, first.index + port.index};
  };

  for (size_t i = 0; i < readers.size(); ++i) {
    if (readers[i] == 0) continue;
    std::ranges::for_each(network.layers[i].inputs, follow);
    moved[i] = pass.add(std::move(network.layers[i]));
    pass.layers_.at(static_cast<size_t>(moved[i].layer)).readers += readers[i];
  }

  for (auto* ends : {&network.inputs, &network.outputs}) {
    for (Network::End& end : *ends) follow(end.port);
  }
  network.layers.clear();
  for (Entry& entry : pass.layers_) network.layers.push_back(std::move(*entry.layer));
}

const Layer* Pass::match(Port port, std::string_view type) const {
  return layer(port).type == type ? &layer(port) : nullptr;
}

const Layer* Pass::match_sole(Port port, std::string_view type) const {
  return layers_.at(static_cast<size_t>(port.layer)).readers <= 1 ? match(port, type) : nullptr;
}

std::span<const float> Pass::floats(Port port) const {
  if (match(port, "Const") == nullptr || type(port).dtype != DType::f32) return {};
  return layer(port).data.as<const float>();
}

std::span<const int64_t> Pass::integers(Port port) const {
  if (match(port, "Const") == nullptr || type(port).dtype != DType::i64) return {};
  return layer(port).data.as<const int64_t>();
}

Port Pass::add(Layer layer) {
  if (layer.outputs.size() == 1) {
    for (const Rule& rule : rules_) {
      if (const std::optional<Port> replacement = rule(*this, layer)) return *replacement;
    }
  }
  const auto index = static_cast<int32_t>(layers_.size());
  if (layer.type != "Parameter") {
    const auto [found, is_new] = known_.try_emplace(identity(layer), index);
    if (!is_new) return {found->second, 0};
  }
  layers_.push_back({std::make_unique<Layer>(std::move(layer))});
  return {index, 0};
}

Port Pass::constant(PortType type, Bytes data, std::string name) {
  return add({.type = "Const", .outputs = {std::move(type)}, .name = std::move(name), .data = std::move(data)});
}

Port Pass::constant(const Ints& values) {
  const Bytes data(values.size() * sizeof(int64_t));
  std::ranges::copy(values, data.as<int64_t>().begin());
  return constant({DType::i64, {std::ssize(values)}}, data, "sizes");
}

std::string_view attribute(const Layer& layer, std::string_view name) {
  const auto found = std::ranges::find(layer.attributes, name, &Attribute::name);
  return found == layer.attributes.end() ? std::string_view() : found->value;
}

bool keeps_order(const Layer& layer) {
  return layer.type == "Reshape" || layer.type == "Squeeze" || layer.type == "Unsqueeze";
}

void set_attribute(Layer& layer, Attribute attribute) {
  const auto found = std::ranges::find(layer.attributes, attribute.name, &Attribute::name);
  if (found == layer.attributes.end()) {
    layer.attributes.push_back(std::move(attribute));
  } else {
    *found = std::move(attribute);
  }
}

}  // namespace ovb::rewrite
