// Chooses the 256 values that an activation is rounded to.
#pragma once

#include "precision/statistics.h"

namespace ovb::precision {

// Channel c is quantized as (x - shift[c]) * gain[c], and the layers that read it make up for that in their weights.
struct Grid {
  float step = 1;
  bool is_signed = false;  // From -128 steps to 127, and not from 0 to 255.
  std::vector<float> gain = {};
  std::vector<float> shift = {};
  std::vector<double> mean = {};  // Of x.

  bool has_gain() const;
  bool has_shift() const;
};

// `readers` all read the tensor. If other layers read the quantized tensor too, it must keep its values.
Grid choose_grid(const Channels& seen, std::span<const Site* const> readers, bool keeps_values);

}  // namespace ovb::precision
