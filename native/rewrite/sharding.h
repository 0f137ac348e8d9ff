// Gives each core its own part of a batch to take through the whole network. The cores then neither wait for each
// other after every layer, nor fetch what the other has written. A core takes large images a few at a time, which then
// stay in its cache.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "lower/network.h"

namespace ovb::rewrite {

struct Shards {
  // A network, whose first inputs are these of the original's.
  struct Part {
    Network network;
    std::vector<size_t> inputs;
  };

  int64_t count = 0;
  int64_t streams = 0;  // How many of them run at once.
  Part each;            // Runs once for each shard. Its last input is the shard's number, as one int32.
  Part rest;            // Also takes all the outputs of one shard after another, and gives the original's outputs.
};

// The inputs that hold a batch, all of one size, and for each its axis. A wrong guess only makes shards not pay.
using BatchAxes = std::map<size_t, int64_t>;

// Nothing if sizes vary, or if it would not pay.
std::optional<Shards> shard(const Network& network, const BatchAxes& batched, int64_t threads);

}  // namespace ovb::rewrite
