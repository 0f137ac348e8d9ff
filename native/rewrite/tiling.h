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
  int64_t padding = 0;    // Before the first position.
  int64_t tile = 1;       // Outputs in each tile, which follow each other at the dilation.
  bool is_whole = false;  // It is not cut: each position is a tile of one point, and the plugin applies the kernel.

  int64_t points() const { return is_whole ? 1 : tile + kernel - 1; }
  int64_t transformed_taps() const { return is_whole ? 1 : kernel; }
  // For each tile, the input at each point and each of its outputs. Those outside the image are -1.
  Ints reads() const;
  Ints writes() const;
  int64_t tiles_read() const { return is_whole ? input : tiles_written(); }
  int64_t tiles_written() const;
};

// A tile of outputs is `output_transform * ((weight_transform * kernel) ⊙ (input_transform * inputs))`.
struct Tiling {
  int64_t batch = 1;
  int64_t channels_in = 1;
  int64_t channels_out = 1;
  std::array<Axis, 2> axes;  // Only the second can be whole.

  int64_t points() const { return axes[0].points() * axes[1].points(); }
  int64_t tile_size() const { return axes[0].tile * axes[1].tile; }
  int64_t tiles_read() const { return batch * axes[0].tiles_read() * axes[1].tiles_read(); }
  int64_t tiles_written() const { return batch * axes[0].tiles_written() * axes[1].tiles_written(); }
  int64_t kept_taps() const { return axes[1].is_whole ? axes[1].kernel : 1; }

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

// Costs are in the time of one multiply-add in a convolution with AVX2.
double least_cost(const Tiling& convolution, const Machine& machine);  // With tiles or without.
double moving_cost(double elements, const Machine& machine);           // Of a layer that only copies or adds.

}  // namespace ovb::rewrite
