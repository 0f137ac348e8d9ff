// Gives some of a float32 network's products an arithmetic of 16 bits.
#pragma once

#include <set>

#include "lower/network.h"

namespace ovb::precision {

// `low` holds the layers that get it. If it `spreads`, so may the floats that follow from them. Indices, masks and
// positions, which may pass through floats, stay exact, and the other products compute in f32.
void use_halves(Network& network, DType arithmetic, const std::set<size_t>& low, bool spreads);

}  // namespace ovb::precision
