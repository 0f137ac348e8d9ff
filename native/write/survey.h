// What can be told about a network without running it.
#pragma once

#include <vector>

#include "lower/network.h"

namespace ovb::write {

bool is_product(const Layer& layer);  // Whether it is mostly multiplications of matrices.

// For each layer, whether an output depends on it.
std::vector<bool> live_layers(const Network& network);

// Roughly the cost of one run, in multiplications. Infinite if sizes vary.
double estimate_work(const Network& network);

}  // namespace ovb::write
