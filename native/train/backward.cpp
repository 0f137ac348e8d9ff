#include "train/backward.h"

#include <algorithm>
#include <set>

#include "train/saved.h"

namespace ovb::train {
namespace {

using trace::Trace;

// Which nodes a pass runs. It adds the values of the call that they read to `saved`.
std::vector<bool> nodes_of(const Trace& whole, const trace::Pass& pass, const Temporaries& temporaries,
                           std::set<ValueId>& saved) {
  const std::vector<Node>& nodes = whole.graph.nodes;
  std::set<ValueId> needed(pass.gradients.begin(), pass.gradients.end());
  const auto is_seed = [&](ValueId id) { return std::ranges::count(pass.seeds, id) != 0; };
  const auto is_needed = [&](ValueId id) { return needed.contains(id) && !is_seed(id); };
  std::vector<bool> runs(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    // Taking a view again is free, and handing one over would be a copy, perhaps of a transposed weight.
    runs[i] = (i >= whole.forward_nodes || nodes[i].view) && std::ranges::any_of(nodes[i].results, is_needed);
    if (!runs[i]) continue;
    for (const ValueId id : nodes[i].results) needed.erase(id);
    for (const ValueId id : temporaries.read_by(nodes[i])) needed.insert(id);
  }
  std::erase_if(needed, is_seed);
  saved.merge(needed);
  return runs;
}

void add_input(Trace& trace, ValueId value) {
  ValueInfo& info = trace.graph.values.at(static_cast<size_t>(value));
  // Gradients may overflow, and a check that fails this late costs an eager call. So floats get no limit.
  if (!is_integer(info.dtype)) info.range = {};
  trace.externals.push_back({value});
  ++trace.input_count;
}

Trace trace_of(const Trace& whole, const Graph& forward, const trace::Pass& pass, const std::vector<bool>& runs,
               const Temporaries& temporaries, const std::set<ValueId>& saved) {
  Trace trace;
  trace.graph.values = forward.values;
  trace.graph.nodes.resize(runs.size());
  std::set<ValueId> named;
  for (size_t i = runs.size(); i-- > 0;) {
    const Node& node = whole.graph.nodes[i];
    if (runs[i]) {
      trace.graph.nodes[i] = node;
      for (const ValueId id : node.inputs()) named.insert(id);
    } else if (i < whole.forward_nodes && node.results.size() == 1) {
      const ValueId id = node.results.front();
      if (named.contains(id) && !saved.contains(id)) trace.graph.nodes[i] = temporaries.stand_in(id);
    }
  }
  for (const ValueId id : saved) add_input(trace, id);
  for (const ValueId id : pass.seeds) add_input(trace, id);
  for (const ValueId id : pass.gradients) trace.results.push_back({id});
  trace.outputs = pass.gradients;
  trace.forward_nodes = whole.forward_nodes;
  trace.unreturned = whole.unreturned;
  trace.seconds = whole.seconds;
  return trace;
}

}  // namespace

Backward::Backward(const Trace& whole, const Options& options, const plan::Lessons& lessons)
    : whole_(&whole), options_(&options) {
  if (whole.passes.empty()) return;
  std::set<ValueId> saved;
  std::vector<std::vector<bool>> runs;
  const Temporaries temporaries(whole);
  Trace& forward = forward_.emplace(whole);
  if (lessons.on_host.empty()) temporaries.keep_batch_last(forward.graph);  // The framework would copy them back.
  for (const trace::Pass& pass : whole.passes) {
    runs.push_back(nodes_of(whole, pass, temporaries, saved));
    forward.results.resize(forward.results.size() - pass.gradients.size());
  }
  forward.graph.nodes.resize(whole.forward_nodes);
  std::set<ValueId> viewed;
  for (size_t i = 0; i < whole.forward_nodes; ++i) {
    if (std::ranges::any_of(runs, [i](const auto& run) -> bool { return run[i]; }))
      viewed.insert(whole.graph.nodes[i].inputs().at(0));
  }
  for (const ValueId id : saved) {
    if (viewed.contains(id)) viewed_.push_back(static_cast<int64_t>(saved_count_));
    forward.results.push_back({id});
    ++saved_count_;
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    passes_.push_back(trace_of(whole, forward.graph, whole.passes[i], runs[i], temporaries, saved));
    regions_.emplace_back(passes_.back(), options, plan::Purpose::unfolded, lessons);
  }
}

std::vector<Fallback> Backward::declined(const plan::Regions& forward) const {
  std::vector<Fallback> all = forward.declined();
  for (const plan::Regions& pass : regions_) all.insert(all.end(), pass.declined().begin(), pass.declined().end());
  return all;
}

void Backward::attach(plan::Program& program, trace::Signature& signature,
                      const std::shared_ptr<const plan::Reporter>& reporter,
                      const std::shared_ptr<precision::Gate>& gate) {
  program.saved.assign(program.results.end() - static_cast<ptrdiff_t>(saved_count_), program.results.end());
  program.results.resize(program.results.size() - saved_count_);
  program.viewed = viewed_;
  for (size_t i = 0; i < passes_.size(); ++i) {
    for (const trace::Guard& guard : regions_[i].guards()) signature.add_guard(guard.condition);
    plan::Program pass = assemble(passes_[i], regions_[i], *options_, gate, *whole_);
    program.has_regions |= pass.has_regions;
    program.summary.append(pass.summary);
    program.backward.push_back(std::make_shared<plan::Plan>(std::move(pass), signature, reporter, false));
  }
}

}  // namespace ovb::train
