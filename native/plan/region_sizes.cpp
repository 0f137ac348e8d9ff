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

}  // namespace ovb::plan
