#include "trace/discarded.h"

#include <map>

#include "trace/view_steps.h"

namespace ovb::trace {
namespace {

constexpr int kMaxSteps = 4;  // Between the cast and the `where`.
// Each element of their result follows from the same element of their operands, and none of them raises.
const std::set<std::string_view> kElementwise{"aten::add",     "aten::clamp", "aten::maximum",
                                              "aten::minimum", "aten::mul",   "aten::sub"};

class Uses {
 public:
  explicit Uses(const Trace& trace)
      : graph_(&trace.graph), makers_(graph_->values.size()), readers_(graph_->values.size()) {
    for (size_t position = 0; position < graph_->nodes.size(); ++position) {
      const Node& node = graph_->nodes[position];
      for (const ValueId id : node.results) makers_[static_cast<size_t>(id)] = position;
      if (node.op == "aten::full_like") continue;  // It reads only the sizes.
      for (const ValueId id : node.inputs()) ++readers_[static_cast<size_t>(id)];
    }
    for (const Check& check : trace.checks) ++readers_[static_cast<size_t>(check.value)];
    for (const auto* results : {&trace.results, &trace.pure_outputs}) {
      for (const Result& result : *results) ++readers_[static_cast<size_t>(result.value)];
    }
  }

  // The position of a cast from floats whose result matters only through the same element of `value`.
  std::optional<size_t> cast_behind(ValueId value, const Shape& shape, int steps = kMaxSteps) const {
    const std::optional<size_t> maker = makers_[static_cast<size_t>(value)];
    const ValueInfo& info = (*graph_)[value];
    if (!maker || readers_[static_cast<size_t>(value)] != 1 || !is_integer(info.dtype) || info.shape != shape)
      return {};
    const Node& node = graph_->nodes[*maker];
    if (node.op == "aten::_to_copy") return is_float((*graph_)[node.inputs().at(0)].dtype) ? maker : std::nullopt;
    if (steps == 0 || !kElementwise.contains(node.op)) return {};
    for (const ValueId operand : node.inputs()) {
      if (const std::optional<size_t> cast = cast_behind(operand, shape, steps - 1)) return cast;
    }
    return {};
  }

  bool exists_before(ValueId value, size_t position) const { return makers_[static_cast<size_t>(value)] < position; }

 private:
  const Graph* graph_;
  std::vector<std::optional<size_t>> makers_;
  std::vector<int> readers_;
};

// A `where` like the one that discards, but on the floats, and with zero on its other side.
Node mask(Graph& graph, Node& cast, ValueId condition, bool keeps_true) {
  const Argument floats = cast.arguments.at(0).argument;
  const Argument zero{0.0};
  Node node = make_node("aten::where", keeps_true ? "ScalarOther" : "ScalarSelf",
                        {{"condition", {TensorRef{condition}}},
                         {"self", keeps_true ? floats : zero},
                         {"other", keeps_true ? zero : floats}});
  node.module = cast.module;
  node.module_class = cast.module_class;
  node.results = {static_cast<ValueId>(graph.values.size())};
  graph.values.push_back(ValueInfo(graph[cast.inputs().at(0)]));
  cast.arguments[0].argument = {TensorRef{node.results[0]}};
  return node;
}

}  // namespace

void mask_discarded_casts(Trace& trace) {
  Graph& graph = trace.graph;
  const Uses uses(trace);
  std::map<size_t, std::pair<ValueId, bool>> casts;  // By position: the condition, and the side that is kept.
  for (const Node& node : graph.nodes) {
    const std::vector<ValueId> inputs = node.inputs();
    if (node.op != "aten::where" || node.overload != "self" || inputs.size() != 3) continue;
    for (const bool keeps_true : {true, false}) {
      const std::optional<size_t> cast = uses.cast_behind(inputs[keeps_true ? 1 : 2], graph[node.results.at(0)].shape);
      if (cast && uses.exists_before(inputs[0], *cast)) casts[*cast] = {inputs[0], keeps_true};
    }
  }
  if (casts.empty()) return;

  std::vector<Node> nodes;
  std::vector<size_t> moved_to;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    moved_to.push_back(nodes.size());
    if (const auto cast = casts.find(position); cast != casts.end()) {
      nodes.push_back(mask(graph, graph.nodes[position], cast->second.first, cast->second.second));
    }
    nodes.push_back(std::move(graph.nodes[position]));
  }
  moved_to.push_back(nodes.size());
  for (Check& check : trace.checks) check.after = moved_to.at(check.after);
  trace.forward_nodes = moved_to.at(trace.forward_nodes);
  graph.nodes = std::move(nodes);
}

}  // namespace ovb::trace
