#include "plan/obstacles.h"

#include <algorithm>

#include "trace/pins.h"

namespace ovb::plan {
namespace {

using Obstacles = std::vector<Fallback>;

// Train mode shows as one of these two.
void find_effects(const trace::Trace& trace, const Regions& regions, Runner runner, Obstacles& obstacles) {
  const auto changes_state = [&](ValueId id) {
    const int64_t external = regions.flow().external[id];
    return external >= static_cast<int64_t>(trace.input_count) &&
           trace.externals[static_cast<size_t>(external)].changes;
  };
  for (const Node& node : trace.graph.nodes) {
    if (std::ranges::any_of(node.inputs(), changes_state))
      obstacles.push_back(trace.graph.fallback(node,
                                               "it uses a buffer that the call changes, and a file keeps no state",
                                               "call eval() on the model, or pass the state in and return it"));
    if (node.random && runner == Runner::libtorch)  // Lowering has declined it for OpenVINO.
      obstacles.push_back(trace.graph.fallback(node, "it draws random numbers, so no file can be checked against it",
                                               "call eval() on the model, or pass the numbers in"));
  }
}

void find_reads(const trace::Trace& trace, Regions& regions, Obstacles& obstacles) {
  Obstacles reads;
  for (const Region::Probe& probe : regions.by_stage().at(1).probes)
    if (!probe.node) reads.push_back(probe.place);
  for (const trace::Check* check : regions.flow().checks)
    if (regions.schedule().stage_of(check->value) == 0) reads.push_back(check->place);
  if (trace.abandoned) {  // It may have been for one of them.
    const auto same = [&](const Fallback& read) {
      return read.op == trace.abandoned->op && read.module == trace.abandoned->module;
    };
    if (const auto read = std::ranges::find_if(reads, same); read != reads.end()) reads.erase(read);
  }
  for (Fallback& read : reads) {
    read.cause = "the host's code reads a value, and a file would freeze what it did with it";
    read.remedy = "compute with torch.where or masks instead";
    obstacles.push_back(read);
  }
}

void find_in_ops(const trace::Trace& trace, Regions& regions, Runner runner, Obstacles& obstacles) {
  if (runner == Runner::openvino) std::ranges::copy(regions.declined(), std::back_inserter(obstacles));
  find_effects(trace, regions, runner, obstacles);
  find_reads(trace, regions, obstacles);
}

void find_in_network(const trace::Trace& trace, Regions& regions, Obstacles& obstacles) {
  std::ranges::move(trace::find_pins(trace, regions.guards()), std::back_inserter(obstacles));
  const Region& region = regions.by_stage().at(1);
  if (!region.symbols.empty())
    obstacles.push_back({.cause = "a size that varies is the size of no input", .remedy = "declare it in `dynamic`"});
  const auto holds_complex = [&](ValueId id) { return is_complex(trace.graph[id].dtype); };
  if (std::ranges::any_of(region.inputs, holds_complex) || std::ranges::any_of(region.outputs, holds_complex))
    obstacles.push_back({.cause = "a file has no complex inputs or outputs", .remedy = "use torch.view_as_real"});
}

}  // namespace

void require_no_obstacles(const trace::Trace& trace, Regions& regions, Runner runner) {
  Obstacles obstacles;
  find_in_ops(trace, regions, runner, obstacles);
  // A file has no guards, so each must hold over the declared ranges.
  std::ranges::move(trace::find_pins(trace, trace.guards), std::back_inserter(obstacles));
  if (runner == Runner::openvino) find_in_network(trace, regions, obstacles);
  if (trace.pure_outputs.empty()) obstacles.push_back({.cause = "the call returns no tensor", .remedy = "return one"});
  if (!obstacles.empty()) refuse_export(obstacles);
}

void refuse_abandoned(const trace::Trace& trace, std::vector<Fallback> reasons, const Options& options, Runner runner) {
  const auto is_first = [&](const Fallback& reason) { return reason.cause == trace.abandoned->cause; };
  if (trace.abandoned && std::ranges::none_of(reasons, is_first)) reasons.insert(reasons.begin(), *trace.abandoned);
  Regions regions(trace, options, Purpose::file, {});
  find_in_ops(trace, regions, runner, reasons);
  refuse_export(reasons);
}

void refuse_export(const std::vector<Fallback>& obstacles) {
  std::map<std::string, int> counts;  // A loop meets the same place many times.
  std::vector<std::string> messages;
  for (const Fallback& obstacle : obstacles)
    if (counts[obstacle.message()]++ == 0) messages.push_back(obstacle.message());
  std::string all = "The model cannot be exported.";
  for (const std::string& message : messages)
    all += text("\n", message, counts[message] > 1 ? text("\n  met:    ", counts[message], " times") : "");
  throw Error(OVB_CODE_UNSUPPORTED, all);
}

}  // namespace ovb::plan
