// Which nodes run on OpenVINO, and in how few regions.
#pragma once

#include <map>

#include "trace/trace.h"

namespace ovb::plan {

// A vector that is indexed by ValueId.
template <class T>
class ByValue {
 public:
  ByValue(const Graph& graph, T initial) : items_(graph.values.size(), initial) {}
  decltype(auto) operator[](ValueId id) { return items_[static_cast<size_t>(id)]; }
  decltype(auto) operator[](ValueId id) const { return items_[static_cast<size_t>(id)]; }

 private:
  std::vector<T> items_;
};

// Facts about a trace that do not depend on where its nodes run.
struct Dataflow {
  // `results` are the values that must leave the graph.
  Dataflow(const trace::Trace& trace, std::vector<ValueId> results, const std::vector<bool>& folded);

  const trace::Trace* trace;
  std::vector<ValueId> results;
  ByValue<int64_t> producer;  // A node, or -1.
  ByValue<int64_t> external;  // Or -1.
  ByValue<bool> constant;     // It follows from folded weights alone.
  ByValue<int32_t> uses;      // By live nodes, checks and results.
  std::vector<bool> live;
  std::vector<const trace::Check*> checks;  // Those whose answer can change.
};

// Stages alternate: even ones run in the host, and each odd one is a region. Every node takes the earliest stage that
// it can, which gives the fewest regions.
struct Schedule {
  static constexpr int kDead = -2;
  // A node on constants alone has no stage. Each region that needs it gets a copy, which OpenVINO folds.
  static constexpr int kFloating = -1;

  Schedule(const Dataflow& flow, const std::map<size_t, Fallback>& on_host);

  int stage_of(ValueId value) const;  // 0 for an external that is not folded.
  // The floating nodes that these values need, in order.
  std::vector<size_t> floating_for(std::vector<ValueId> values) const;

  const Dataflow* flow;
  std::vector<int> stage;                  // By node.
  std::vector<std::vector<size_t>> nodes;  // By stage. There are always at least two.
  ByValue<bool> leaves_stage;              // Another stage, or the caller, needs it.
};

// Whether a region saves more time than it takes to enter and leave it.
bool pays(const Graph& graph, const std::vector<size_t>& nodes);

}  // namespace ovb::plan
