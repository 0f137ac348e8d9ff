// What a step does to the gradients and the weights, around the call that finds the gradients.
#pragma once

#include <optional>

#include "tap/core.h"
#include "tap/ovbridge_tap.h"

namespace ovb::tap {

// See the functions of these names in ovbridge_tap.h.
void drop_gradients(std::span<ovb_tap_update> updates);
void fill_gradients(std::span<ovb_tap_update> updates);
std::optional<double> update_weights(std::span<const ovb_tap_update> updates, double max_norm);

}  // namespace ovb::tap
