// The layers of a network that a lower precision can apply to.
#pragma once

#include "base/options.h"
#include "lower/network.h"

namespace ovb::precision {

// Follows from a layer's weights, so it is the same in every plan, whatever the sizes and whoever traced the model.
using Key = uint64_t;

struct Site {
  enum class Kind : uint8_t {
    linear,       // A MatMul by a constant matrix.
    convolution,  // With constant weights.
    lookup,       // A Gather from a constant table.
    other,        // A product without constant weights, which only bf16 and f16 apply to.
  };

  Kind kind = Kind::other;
  Key key = 0;
  std::string name = {};
  int32_t layer = 0;
  double cost = 0;  // Multiplications, at the traced sizes.

  // The weights have a row for each result. A row has `taps` elements for each of `channels` channels of its group.
  Bytes weights = {};
  int64_t rows = 0;
  int64_t channels = 0;
  int64_t taps = 1;
  int64_t groups = 1;
  bool padded = false;

  bool takes(Precision precision) const;
  bool has_activations() const { return kind == Kind::linear || kind == Kind::convolution; }
  bool is_depthwise() const { return groups > 1 && channels == 1 && rows == groups; }
  int64_t channel_axis() const { return kind == Kind::linear ? -1 : 1; }
  int64_t first_channel(int64_t row) const { return row / (rows / groups) * channels; }
  std::span<const float> row(int64_t index) const;
};

// A convolution's result on its way into a sum, a pool or a gate, or a linear layer's on its way to attention as the
// queries or the keys. The plugin keeps to integers only if it is quantized.
struct Tail {
  Key key = 0;
  size_t site = 0;
  Port port;
  std::optional<int32_t> to_attention = {};  // The layer through which it goes there.
  bool is_factor = false;                    // It takes the place of a weight in a product, as the keys do.
};

// A network in float32, and what a lower precision may change in it.
struct Survey {
  Network network;
  std::vector<Site> sites;
  std::vector<bool> pinned;  // By layer: a decision of the host's depends on it, so it must stay as it is.
  std::vector<Tail> tails = {};
  int64_t pinned_sites = 0;  // These are not listed.
};

// `decisive` are the outputs whose values the host branches on.
Survey survey(Network network, const std::vector<Port>& decisive, const Options& options);

// A quantizer turns NaN into a number. Unless all that one would read is known to be finite, this adds an output that
// says whether it is, and returns true.
bool add_finite_check(Survey& survey);

// Lets the survey outlive the host's weights.
void copy_constants(Survey& survey);

}  // namespace ovb::precision
