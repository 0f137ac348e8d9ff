#pragma once

#include "lower/network.h"

namespace ovb::rewrite {

// Stores the float32 weights as float16, where that can hold them. The arithmetic stays as it is.
void store_weights_as_f16(Network& network);

}  // namespace ovb::rewrite
