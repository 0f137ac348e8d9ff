// Which regions are too small to be worth entering OpenVINO for.
#pragma once

#include "base/options.h"
#include "plan/schedule.h"

namespace ovb::plan {

// By stage, the cause and the remedy.
std::map<size_t, Fallback> unwanted_regions(const Graph& graph, const Schedule& schedule, const Options& options);

}  // namespace ovb::plan
