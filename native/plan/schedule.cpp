#include "plan/schedule.h"

#include <algorithm>
#include <array>
#include <set>

#include "graph/foreign.h"

namespace ovb::plan {
namespace {

int at_least(int stage, int parity) { return stage % 2 == parity ? stage : stage + 1; }

}  // namespace

Dataflow::Dataflow(const trace::Trace& trace, std::vector<ValueId> results, const std::vector<bool>& folded)
    : trace(&trace),
      results(std::move(results)),
      producer(trace.graph, -1),
      external(trace.graph, -1),
      constant(trace.graph, false),
      uses(trace.graph, 0),
      live(trace.graph.nodes.size()) {
  const std::vector<Node>& nodes = trace.graph.nodes;
  for (size_t i = 0; i < trace.externals.size(); ++i) {
    external[trace.externals[i].value] = static_cast<int64_t>(i);
    constant[trace.externals[i].value] = folded[i];
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    const bool fixed = !node.random && !is_custom(node) &&
                       std::ranges::all_of(node.inputs(), [&](ValueId id) -> bool { return constant[id]; });
    for (const ValueId id : node.results) {
      producer[id] = static_cast<int64_t>(i);
      constant[id] = fixed;
    }
    // Even with unused results, an op may raise an error or move the generator.
    live[i] = node.source >= 0 && !node.view && !fixed;
  }
  const bool is_symbolic = std::ranges::any_of(
      trace.inputs(), [&](const trace::External& input) { return !is_static(trace.graph[input.value].shape); });
  for (const trace::Check& check : trace.checks) {
    if (constant[check.value] && !is_symbolic) continue;
    checks.push_back(&check);
    ++uses[check.value];
  }
  for (const ValueId id : this->results) ++uses[id];
  for (size_t i = nodes.size(); i-- > 0;) {
    const bool needed = std::ranges::any_of(nodes[i].results, [&](ValueId id) { return uses[id] > 0; });
    live[i] = live[i] || needed || (nodes[i].varies && is_symbolic);
    if (!live[i]) continue;
    for (const ValueId id : nodes[i].inputs()) ++uses[id];
  }
}

Schedule::Schedule(const Dataflow& flow, const std::map<size_t, Fallback>& on_host)
    : flow(&flow), stage(flow.live.size(), kDead), nodes(2), leaves_stage(flow.trace->graph, false) {
  const std::vector<Node>& all = flow.trace->graph.nodes;
  std::set<ValueId> wanted(flow.results.begin(), flow.results.end());
  for (const trace::Check* check : flow.checks) wanted.insert(check->value);
  int last_effect = 0;
  auto check = flow.checks.begin();
  int last_check = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    for (; check != flow.checks.end() && (*check)->after <= i; ++check) {
      last_check = std::max(last_check, stage_of((*check)->value));
    }
    if (!flow.live[i]) continue;
    const Node& node = all[i];
    int earliest = kFloating;
    for (const ValueId id : node.inputs()) earliest = std::max(earliest, stage_of(id));
    if (on_host.contains(i)) {
      // Draws keep their order, and a custom op waits until it is known to be on the traced path.
      const bool ordered = node.random || is_custom(node);
      stage[i] = at_least(std::max({earliest, ordered ? last_effect : 0, is_custom(node) ? last_check : 0}), 0);
      if (ordered) last_effect = stage[i];
    } else if (earliest == kFloating && !node.results.empty() && flow.constant[node.results[0]] &&
               std::ranges::none_of(node.results, [&](ValueId id) { return wanted.contains(id); })) {
      stage[i] = kFloating;
      continue;
    } else {
      stage[i] = at_least(std::max(earliest, 0), 1);
    }
    nodes.resize(std::max(nodes.size(), static_cast<size_t>(stage[i]) + 1));
    nodes[static_cast<size_t>(stage[i])].push_back(i);
    for (const ValueId id : node.inputs()) {
      if (stage_of(id) != stage[i]) leaves_stage[id] = true;
    }
  }
  for (const ValueId id : flow.results) leaves_stage[id] = true;
}

int Schedule::stage_of(ValueId value) const {
  if (flow->producer[value] >= 0) return stage[static_cast<size_t>(flow->producer[value])];
  return flow->constant[value] ? kFloating : 0;
}

std::vector<size_t> Schedule::floating_for(std::vector<ValueId> values) const {
  std::set<size_t> found;
  while (!values.empty()) {
    const ValueId id = values.back();
    values.pop_back();
    if (flow->producer[id] < 0 || stage_of(id) != kFloating) continue;
    const auto node = static_cast<size_t>(flow->producer[id]);
    if (found.insert(node).second)
      std::ranges::copy(flow->trace->graph.nodes[node].inputs(), std::back_inserter(values));
  }
  return {found.begin(), found.end()};
}

bool pays(const Graph& graph, const std::vector<size_t>& nodes) {
  // In microseconds, roughly. Eager pays for each op, and for each pass over memory that fusion would save.
  constexpr double kRegionCost = 12;
  constexpr double kOpCost = 3;
  constexpr double kElementsPerFusedMicrosecond = 5000;
  constexpr double kElementsPerHeavyMicrosecond = 1000;
  constexpr std::array kHeavy{"mm", "conv", "attention", "transformer", "rnn", "lstm", "gru"};

  double saved = 0;
  for (const size_t index : nodes) {
    const Node& node = graph.nodes[index];
    if (is_translated(node)) return true;  // One op of TensorFlow, run from Python, takes as long as entering a region.
    if (node.view) continue;
    double elements = 0;
    for (const ValueId id : node.inputs()) elements += static_cast<double>(element_count(graph[id].shape).hint());
    if (std::ranges::any_of(kHeavy, [&](const char* word) { return node.op.find(word) != std::string::npos; })) {
      saved += elements / kElementsPerHeavyMicrosecond;
    } else if (saved > 0) {
      saved += elements / kElementsPerFusedMicrosecond;
    }
    saved += kOpCost;
  }
  return saved > kRegionCost;
}

}  // namespace ovb::plan
