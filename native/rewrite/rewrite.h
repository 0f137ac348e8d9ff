#pragma once

#include "lower/network.h"

namespace ovb::rewrite {

// Rewrites that suit every device and every reader of the file. Inputs and outputs keep their order and their types.
void simplify(Network& network);

// The processor that a network will run on.
struct Machine {
  int64_t lanes = 8;  // Floats in one vector.
  int64_t threads = 1;
  bool has_wide_caches = false;  // They move data faster with wider vectors, as AMD's do.
};

// Whether a rewrite may take another route to a result, whose last bits then differ.
enum class Rounding : uint8_t { kept, free };

// Rewrites of a simplified network that lean on the CPU plugin, and on the limits of its inputs being checked.
// Gives whether it now rounds differently.
bool accelerate(Network& network, const Machine& machine, Rounding rounding);

}  // namespace ovb::rewrite
