#include "plan/rival.h"

#include <algorithm>
#include <chrono>
#include <iomanip>

namespace ovb::plan {
namespace {

constexpr int kRuns = 5;                   // Other work on the machine only ever adds time, so the best one counts.
constexpr double kSecondsAroundOp = 2e-6;  // What autograd adds to the time that a host can measure.
constexpr double kSecondsForNode = 4e-4;   // To make and to run the node of autograd that stands for a replay.
// Ops are slower while they are traced: their memory is new, and the tracer's own work empties the caches.
constexpr double kUntracedShare = 0.87;
// Likewise, and between the two passes of a real step the region's own memory leaves the caches too.
constexpr double kUntracedShareOfPass = 0.72;

double traced_seconds(const trace::Trace& trace, const Node& node) {
  const auto timed = trace.seconds.find(node.source);
  if (timed == trace.seconds.end()) return 0;
  return timed->second * (trace.forward_nodes > 0 ? kUntracedShareOfPass : kUntracedShare) + kSecondsAroundOp;
}

}  // namespace

std::optional<Rival> Rival::of(const trace::Trace& trace, const std::vector<size_t>& nodes, const Options& options) {
  if (options.placement != Placement::fastest || trace.seconds.empty()) return std::nullopt;
  Rival rival;
  rival.nodes_ = nodes;
  rival.handicap_ = trace.passes.empty() ? 0 : kSecondsForNode;
  for (const size_t index : nodes) {
    const Node& node = trace.graph.nodes[index];
    const auto is_fixed = [&](ValueId id) { return is_static(trace.graph[id].shape); };
    if (!std::ranges::all_of(node.results, is_fixed)) return std::nullopt;
    rival.seconds_ += traced_seconds(trace, node);
  }
  // Stepping through most of a backward pass op by op costs more than a compiled call saves.
  double whole = 0;
  for (const Node& node : trace.graph.nodes) whole += traced_seconds(trace, node);
  if (trace.passes.empty() && rival.seconds_ > whole / 2) rival.nodes_of_call_ = trace.forward_nodes;
  return rival;
}

void Rival::race(const std::function<void()>& run_region, Lessons& lessons) const {
  double best = kInfinity;
  for (int run = 0; run < kRuns && best > seconds_; ++run) {
    const auto start = std::chrono::steady_clock::now();
    run_region();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count() + handicap_);
  }
  if (best <= seconds_) return;
  const Fallback reason{.cause = text(std::setprecision(3), "a region of ", nodes_.size(), " ops measured slower on ",
                                      "OpenVINO: ", best * 1e3, " ms against ", seconds_ * 1e3, " ms"),
                        .remedy = "none is needed; placement=\"openvino\" moves it all the same"};
  for (const size_t node : nodes_) lessons.on_host.emplace(node, reason);
  for (size_t node = 0; node < nodes_of_call_; ++node) lessons.on_host.emplace(node, reason);
}

}  // namespace ovb::plan
