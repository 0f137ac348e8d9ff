#pragma once

#include "trace/trace.h"

namespace ovb::trace {

// Dropout draws its mask into a tensor that is made like its input, which would end a region there. This makes such
// tensors from their sizes alone, so that the host can draw every mask before the first region.
void detach_draws(Graph& graph);

}  // namespace ovb::trace
