// What a call does and a file cannot.
#pragma once

#include "plan/regions.h"

namespace ovb::plan {

enum class Runner : uint8_t { openvino, libtorch };

// Throws Error(OVB_CODE_UNSUPPORTED), listing every obstacle, if there is one. The regions are those of a file.
void require_no_obstacles(const trace::Trace& trace, Regions& regions, Runner runner);

// Lists why the trace was abandoned, the host's other `reasons`, and the obstacles in as much as was recorded.
[[noreturn]] void refuse_abandoned(const trace::Trace& trace, std::vector<Fallback> reasons, const Options& options,
                                   Runner runner);

[[noreturn]] void refuse_export(const std::vector<Fallback>& obstacles);

}  // namespace ovb::plan
