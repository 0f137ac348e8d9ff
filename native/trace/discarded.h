#pragma once

#include "trace/trace.h"

namespace ovb::trace {

// Code such as where(small, n, log(n).long()) casts floats that no integer can hold, and then discards them. This puts
// zeros in their place before the cast, which changes no result and lets the cast pass its check.
void mask_discarded_casts(Trace& trace);

}  // namespace ovb::trace
