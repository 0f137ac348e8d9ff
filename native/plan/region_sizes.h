// Which regions are too small to be worth entering OpenVINO for.
#pragma once

#include "base/options.h"
#include "plan/schedule.h"

namespace ovb::plan {

// By stage, the cause and the remedy.
std::map<size_t, Fallback> unwanted_regions(const Graph& graph, const Schedule& schedule, const Options& options);

// The time that OpenVINO takes to compile a network grows with the square of its length, so a long region becomes
// several, with empty stages of the host between them.
void split_long_regions(Schedule& schedule);

}  // namespace ovb::plan
