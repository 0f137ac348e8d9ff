#include "trace/pooled_relu.h"

#include <algorithm>
#include <array>
#include <map>

namespace ovb::trace {
namespace {

constexpr size_t kCaller = SIZE_MAX;  // As the reader of a result or a checked value.

class Readers {
 public:
  explicit Readers(const Trace& trace) : nodes_(&trace.graph.nodes) {
    std::map<ValueId, ValueId> detached;  // Autograd hands back an alias of what it has saved, which reads nothing.
    const auto source = [&](ValueId id) { return detached.contains(id) ? detached.at(id) : id; };
    for (size_t i = 0; i < nodes_->size(); ++i) {
      const Node& node = (*nodes_)[i];
      const auto keeps_shape = [&] {
        return trace.graph[node.results.at(0)].shape == trace.graph[node.inputs().at(0)].shape;
      };
      if (node.op == "aten::detach" || (node.op == "aten::reshape" && keeps_shape())) {
        detached[node.results.at(0)] = source(node.inputs().at(0));
        continue;
      }
      if (!node.view) made_.insert(node.results.begin(), node.results.end());
      for (const ValueId id : node.inputs()) readers_[source(id)].push_back(i);
    }
    for (const Result& result : trace.results) readers_[source(result.value)].push_back(kCaller);
    for (const Check& check : trace.checks) readers_[source(check.value)].push_back(kCaller);
  }

  // The nodes that read a value, if they are these ops in this order. Else none.
  std::vector<size_t> exactly(ValueId value, std::span<const std::string_view> ops) const {
    const auto found = readers_.find(value);
    const auto is = [&](size_t node, std::string_view op) { return node != kCaller && (*nodes_)[node].op == op; };
    return found != readers_.end() && std::ranges::equal(found->second, ops, is) ? found->second
                                                                                 : std::vector<size_t>();
  }

  // A backward pass that keeps any other value would mind if the caller wrote to it.
  bool is_temporary(ValueId value) const {
    return made_.contains(value) && readers_.contains(value) && std::ranges::count(readers_.at(value), kCaller) == 0;
  }

 private:
  const std::vector<Node>* nodes_;
  std::map<ValueId, std::vector<size_t>> readers_;
  std::set<ValueId> made_;
};

void set_tensor(Node& node, std::string_view name, ValueId value) {
  for (NamedArgument& named : node.arguments)
    if (named.name == name) named = {named.name, {TensorRef{value}}};
}

ValueId add_like(Graph& graph, ValueId value) {
  graph.values.push_back(ValueInfo(graph[value]));
  return static_cast<ValueId>(graph.values.size() - 1);
}

void swap_ops(Graph& graph, Node& relu, Node& pool, Node& unpool, Node& mask) {
  const ValueId x = relu.inputs().at(0);
  const ValueId pooled = pool.results.at(0);
  set_tensor(pool, "self", x);
  pool.results[0] = add_like(graph, pooled);
  set_tensor(relu, "self", pool.results[0]);
  relu.op = "aten::relu";
  relu.written_results.clear();
  relu.results = {pooled};
  std::swap(relu, pool);

  const ValueId incoming = unpool.inputs().at(0);
  unpool.results = mask.results;
  set_tensor(mask, "grad_output", incoming);
  set_tensor(mask, "self", pooled);
  mask.results = {add_like(graph, pooled)};
  set_tensor(unpool, "grad_output", mask.results[0]);
  set_tensor(unpool, "self", x);
  std::swap(unpool, mask);
}

}  // namespace

void pool_before_relu(Trace& trace) {
  constexpr std::array<std::string_view, 3> kOps{"aten::max_pool2d_with_indices",
                                                 "aten::max_pool2d_with_indices_backward", "aten::threshold_backward"};
  if (trace.gradients.empty()) return;
  std::vector<Node>& nodes = trace.graph.nodes;
  const Readers readers(trace);
  std::vector<std::array<size_t, 4>> matches;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (functional_name(nodes[i].op) != "aten::relu") continue;
    const std::vector<size_t> found = readers.exactly(nodes[i].results.at(0), kOps);
    if (found.empty() || !readers.is_temporary(nodes[i].inputs().at(0)) ||
        !readers.is_temporary(nodes[found[0]].results.at(0)))
      continue;
    const std::vector<size_t> indexed = readers.exactly(nodes[found[0]].results.at(1), std::span(kOps).subspan(1, 1));
    const std::vector<size_t> masked = readers.exactly(nodes[found[1]].results.at(0), std::span(kOps).subspan(2));
    const Node& mask = nodes[found[2]];
    const Argument* threshold = mask.find("threshold");
    if (indexed == std::vector{found[1]} && masked == std::vector{found[2]} &&
        mask.inputs().at(0) == nodes[found[1]].results[0] && threshold != nullptr && *threshold == Argument{Size(0)}) {
      matches.push_back({i, found[0], found[1], found[2]});
    }
  }
  for (const auto& [relu, pool, unpool, mask] : matches)
    swap_ops(trace.graph, nodes[relu], nodes[pool], nodes[unpool], nodes[mask]);
}

}  // namespace ovb::trace
