// Rounds weights to 8 or 4 bits.
#pragma once

#include "precision/grid.h"

namespace ovb::precision {

// Consecutive weights of a row form groups, each with a scale.
struct PackedWeights {
  Bytes values;  // Signed.
  Bytes scales;
  Bytes correction = {};  // To add to each of the layer's results. It may be empty.
  int64_t groups = 1;     // In a row.
  bool nibbles = false;
};

// CPUs without VNNI add two products of a uint8 and an int8 in 16 bits, which only weights of 7 bits keep from
// saturating. Every CPU gets the same weights, so that results and files do not depend on where they were made.
inline constexpr int kLargestSafeWeight = 64;

int largest_int8_weight(const Site& site);

// For a layer whose input is quantized on `grid`. The correction keeps the mean of each result as it was.
PackedWeights pack_for_int8(const Site& site, const Grid& grid);

// For a layer whose input stays in float.
PackedWeights pack_alone(const Site& site, Precision precision);

}  // namespace ovb::precision
