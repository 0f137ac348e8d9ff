#include "plan/region_sizes.h"

#include <algorithm>

namespace ovb::plan {

std::map<size_t, Fallback> unwanted_regions(const Graph& graph, const Schedule& schedule, const Options& options) {
  const auto computes = [&](size_t node) { return graph.nodes[node].source >= 0 && !graph.nodes[node].view; };
  std::map<size_t, Fallback> unwanted;
  std::multimap<int64_t, size_t, std::greater<>> by_size;
  for (size_t stage = 1; stage < schedule.nodes.size(); stage += 2) {
    const std::vector<size_t>& nodes = schedule.nodes[stage];
    const int64_t count = std::ranges::count_if(nodes, computes);
    if (options.min_region_ops == 0 && !pays(graph, nodes)) {
      unwanted[stage] = {.cause = "its region is too small to pay",
                         .remedy = "none is needed; placement=\"openvino\" moves it all the same"};
    } else if (count < options.min_region_ops) {
      unwanted[stage] = {.cause = "its region has fewer ops than min_region_ops", .remedy = "lower that option"};
    } else {
      by_size.emplace(count, stage);
    }
  }
  int64_t rank = 0;
  for (const auto& [count, stage] : by_size) {
    if (options.max_regions > 0 && ++rank > options.max_regions)
      unwanted[stage] = {.cause = "max_regions leaves room only for larger regions", .remedy = "raise that option"};
  }
  return unwanted;
}

void split_long_regions(Schedule& schedule) {
  constexpr size_t kMaxNodes = 5000;
  std::vector<std::vector<size_t>> stages;
  for (const std::vector<size_t>& nodes : schedule.nodes) {
    const bool is_region = stages.size() % 2 == 1;
    const size_t parts = is_region ? std::max<size_t>((nodes.size() + kMaxNodes - 1) / kMaxNodes, 1) : 1;
    for (size_t part = 0; part < parts; ++part) {
      if (part > 0) stages.emplace_back();
      stages.emplace_back(nodes.data() + nodes.size() * part / parts, nodes.data() + nodes.size() * (part + 1) / parts);
    }
  }
  if (stages.size() == schedule.nodes.size()) return;
  schedule.nodes = std::move(stages);
  for (int stage = 0; stage < std::ssize(schedule.nodes); ++stage) {
    for (const size_t node : schedule.nodes[static_cast<size_t>(stage)]) {
      schedule.stage[node] = stage;
      for (const ValueId id : schedule.flow->trace->graph.nodes[node].inputs())
        if (schedule.stage_of(id) != stage) schedule.leaves_stage[id] = true;
    }
  }
}

}  // namespace ovb::plan
