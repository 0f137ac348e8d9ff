// One pass over a network: it copies the layers that the outputs need, in order, and offers each to some rules.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lower/network.h"

namespace ovb::rewrite {

class Pass;

// Gives a port with the value of the layer's only output, or nothing. The layer's inputs are already rewritten.
using Rule = std::function<std::optional<Port>(Pass& pass, const Layer& layer)>;

class Pass {
 public:
  // Also merges layers that compute the same thing.
  static void run(Network& network, std::span<const Rule> rules);

  // References stay valid for the whole pass.
  const Layer& layer(Port port) const { return *layers_.at(static_cast<size_t>(port.layer)).layer; }
  const PortType& type(Port port) const { return layer(port).outputs.at(static_cast<size_t>(port.index)); }
  // The layer that makes `port`, if it is of this type.
  const Layer* match(Port port, std::string_view type) const;
  // Likewise, if nothing else reads the port, so that replacing its reader removes it.
  const Layer* match_sole(Port port, std::string_view type) const;
  // The elements of a constant of that dtype. Empty for anything else.
  std::span<const float> floats(Port port) const;
  std::span<const int64_t> integers(Port port) const;

  // Adds a layer with one output, to which the rules apply in turn.
  Port add(Layer layer);
  Port constant(PortType type, Bytes data, std::string name);
  Port constant(const Ints& values);

 private:
  struct Entry {
    std::unique_ptr<Layer> layer;
    int64_t readers = 0;  // Of any of its outputs. Never too low for a layer that the pass copied.
  };

  explicit Pass(std::span<const Rule> rules) : rules_(rules) {}

  std::span<const Rule> rules_;
  std::vector<Entry> layers_;
  std::unordered_map<std::string, int32_t> known_;
};

std::string_view attribute(const Layer& layer, std::string_view name);  // Empty if there is none.
void set_attribute(Layer& layer, Attribute attribute);
bool keeps_order(const Layer& layer);  // Whether it only gives its input another shape.

}  // namespace ovb::rewrite
