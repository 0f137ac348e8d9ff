#pragma once

#include "trace/trace.h"

namespace ovb::trace {

// A ReLU before a maximum pooling gives the same values and gradients after it, where it has fewer elements to visit.
// This swaps the two, and their two backward ops, if nothing else reads what lies between them.
void pool_before_relu(Trace& trace);

}  // namespace ovb::trace
