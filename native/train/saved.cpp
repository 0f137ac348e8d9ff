#include "train/saved.h"

#include <algorithm>

#include "lower/ops/convolution.h"
#include "trace/view_steps.h"

namespace ovb::train {

Temporaries::Temporaries(const trace::Trace& whole) : whole_(&whole) {
  const auto forward = std::span(whole.graph.nodes).first(whole.forward_nodes);
  for (const Node& node : forward) {
    if (node.view) continue;
    all_.insert(node.results.begin(), node.results.end());
    if (node.results.size() == 1) sole_results_.insert(node.results.front());
  }
  for (const trace::Result& result : whole.results) all_.erase(result.value);
}

std::vector<ValueId> Temporaries::read_by(const Node& node) const {
  std::vector<ValueId> inputs = node.inputs();
  const bool unpools = node.op.starts_with("aten::") && node.op.ends_with("_backward") &&
                       node.op.find("_pool") != std::string::npos && inputs.size() > 1;
  if (!unpools) return inputs;
  const ValueId pooled = inputs[1];
  if (all_.contains(pooled) && sole_results_.contains(pooled)) inputs.erase(inputs.begin() + 1);
  return inputs;
}

Node Temporaries::stand_in(ValueId id) const {
  const ValueInfo& info = whole_->graph[id];
  Node node = trace::make_node(
      "aten::zeros", "", {{"size", trace::list_of(info.shape)}, {"dtype", {Size(static_cast<int64_t>(info.dtype))}}});
  node.results = {id};
  return node;
}

void Temporaries::keep_batch_last(Graph& graph) const {
  std::set<ValueId> convolved;
  for (const Node& node : std::span(whole_->graph.nodes).first(whole_->forward_nodes)) {
    const std::vector<ValueId> inputs = node.inputs();
    const Argument* groups = node.op == "aten::convolution" ? node.find("groups") : nullptr;
    for (const ValueId id : node.results) {
      ValueInfo& info = graph.values.at(static_cast<size_t>(id));
      if (info.shape.size() < 3 || !is_static(info.shape) || info.shape[0].value() < lower::kLeastLastBatch) continue;
      const auto passes_on = [&](ValueId input) {
        const Shape& shape = graph[input].shape;
        return convolved.contains(input) && shape.size() == info.shape.size() && shape[1] == info.shape[1];
      };
      if (groups != nullptr ? *groups != Argument{Size(1)} : std::ranges::none_of(inputs, passes_on)) continue;
      convolved.insert(id);
      if (!all_.contains(id)) continue;
      std::ranges::sort(info.order);
      std::ranges::rotate(info.order, info.order.begin() + 1);
    }
  }
}

}  // namespace ovb::train
