// SGD, Adam and AdamW, with clipping, in one pass over each weight and its state.
//
// OpenVINO cannot write to its inputs, so in a network the update would be followed by a copy of all that it computed.
#pragma once

#include <span>

#include "ovbridge.h"

namespace ovb::train {

// Returns the norm of all the gradients before clipping, or 0 if `max_norm` is negative.
double update_weights(std::span<const ovb_update> updates, double max_norm, int64_t threads);

}  // namespace ovb::train
