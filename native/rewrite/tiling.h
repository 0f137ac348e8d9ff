// The arithmetic of Winograd's convolution: how to cut an image into tiles, and what that costs.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/tensor.h"
#include "rewrite/rewrite.h"

namespace ovb::rewrite {

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values = {};  // Row-major.
};

// One spatial dimension of a convolution with a stride of 1.
struct Axis {
  int64_t input = 0;
  int64_t output = 0;
  int64_t kernel = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // Before the first position.
  int64_t tile = 1;     // Outputs in each tile.

  int64_t points() const { return tile + kernel - 1; }
  Ints starts() const;  // The first output of each tile. Its others follow at the dilation.
};

// A tile of outputs is `output_transform * ((weight_transform * kernel) ⊙ (input_transform * inputs))`.
struct Tiling {
  int64_t batch = 1;
  int64_t channels_in = 1;
  int64_t channels_out = 1;
  std::array<Axis, 2> axes;

  int64_t points() const { return axes[0].points() * axes[1].points(); }
  int64_t tile_size() const { return axes[0].tile * axes[1].tile; }
  int64_t tile_count() const;

  Matrix input_transform() const;
  Matrix weight_transform() const;
  Matrix output_transform() const;

  // For each tile and point, the pixel that it reads, or -1 in the padding.
  Ints sources() const;
  // For each pixel of the output, its position among the tiles' outputs.
  Ints places() const;
};

// The same convolution with the tiles that are fastest on this machine. Nothing if the plugin's own kernel is as fast.
std::optional<Tiling> fastest_tiling(Tiling convolution, const Machine& machine);

}  // namespace ovb::rewrite
