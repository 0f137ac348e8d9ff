#include "trace/draws.h"

#include "trace/view_steps.h"

namespace ovb::trace {

void detach_draws(Graph& graph) {
  std::set<ValueId> filled;
  for (const Node& node : graph.nodes) {
    if (node.random && !node.written_results.empty()) filled.insert(node.inputs().at(0));
  }
  for (Node& node : graph.nodes) {
    if (node.op != "aten::empty_like" || !filled.contains(node.results.at(0))) continue;
    const ValueInfo& info = graph[node.results[0]];
    node.op = "aten::empty_permuted";  // The order in memory decides which element gets which number.
    node.overload.clear();
    node.arguments = {{"size", list_of(info.shape)},
                      {"physical_layout", list_of(info.order)},
                      {"dtype", {Size(static_cast<int64_t>(info.dtype))}}};
  }
}

}  // namespace ovb::trace
