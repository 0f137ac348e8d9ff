#pragma once

#include "trace/trace.h"

namespace ovb::trace {

// The guards that fail somewhere in the ranges of the trace's symbols, each with the size that it pins.
std::vector<Fallback> find_pins(const Trace& trace, std::span<const Guard> guards);

}  // namespace ovb::trace
