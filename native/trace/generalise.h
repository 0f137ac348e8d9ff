// One trace for many sizes.
#pragma once

#include <memory>

#include "trace/trace.h"

namespace ovb::trace {

struct VaryingSize {
  size_t input = 0;
  size_t dim = 0;
  int64_t low = 1;
  int64_t high = 1;
};

using Traces = std::vector<std::shared_ptr<const Trace>>;

// The static traces that differ from the first in their integers alone, or none if they are too few to go by.
Traces comparable(const Traces& traces);

// The trace that stands for `real` and for calls at other sizes, or an abandoned one that says why there is none.
// A symbolic host has made it already, as the only sample. Otherwise every integer that differs between the samples
// is expressed through the sizes of earlier tensors.
std::shared_ptr<const Trace> general_trace(const Trace& real, const Traces& samples,
                                           const std::vector<VaryingSize>& varying, bool symbolic_host);

}  // namespace ovb::trace
