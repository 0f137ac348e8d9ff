// What can be told about a network without running it.
#pragma once

#include <vector>

#include "lower/network.h"

namespace ovb::write {

bool is_product(const Layer& layer);  // Whether it is mostly multiplications of matrices.

// For each layer, whether an output depends on it.
std::vector<bool> live_layers(const Network& network);
// For each layer, whether it depends on no input.
std::vector<bool> constant_layers(const Network& network);

// Roughly the cost of one run, in multiplications. Sizes that vary count as their largest.
double estimate_work(const Network& network);

// The mean work between two points at which threads wait for each other: a product, or a step of a recurrent layer.
double estimate_grain(const Network& network);

}  // namespace ovb::write
