// Gives each core its own part of a batch to take through the whole network. The cores then neither wait for each
// other after every layer, nor fetch what the other has written.
#pragma once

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
  Part each;  // Runs once for each shard. Its last input is the shard's number, as one int32.
  Part rest;  // Also takes all the outputs of one shard after another, and gives the original's outputs.
};

// `batched` is an input whose first axis is the batch. Nothing if sizes vary, or if it would not pay.
std::optional<Shards> shard(const Network& network, size_t batched, int64_t threads);

}  // namespace ovb::rewrite
