// How a layer's work divides among shards, each of which has some of the batch.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "lower/network.h"

namespace ovb::rewrite {

// Along `axis`, the shards take turns to own `width` positions. So the batch may be one factor of a longer axis.
struct Stripes {
  int64_t axis = 0;
  int64_t width = 1;

  bool operator==(const Stripes&) const = default;
};

struct Division {
  std::vector<std::optional<Stripes>> inputs;  // Nothing for one that each shard reads whole.
  std::optional<Stripes> results = {};         // Nothing if each shard gives a share of every element.
  std::string_view join = {};                  // The elementwise layer that then joins two shares.
};

// What follows if one input of the layer is striped, or nothing if the shards would need each other's elements.
// The network's sizes are static.
std::optional<Division> divide(const Network& network, const Layer& layer, size_t input, Stripes stripes,
                               int64_t shards);

}  // namespace ovb::rewrite
