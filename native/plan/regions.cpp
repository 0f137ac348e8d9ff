#include "plan/regions.h"

#include <algorithm>
#include <numeric>

#include "graph/foreign.h"
#include "lower/complex.h"
#include "lower/ops/movement.h"
#include "lower/table.h"
#include "lower/ties.h"
#include "plan/region_sizes.h"
#include "trace/view_steps.h"

namespace ovb::plan {
namespace {

using lower::Value;

// Inputs within these limits get the fast forms. A call that passes them is traced again, and gets a plan of its own.
constexpr double kFloatLimit = 1e9;
constexpr double kLeastIntegerLimit = 1 << 18;  // Above the size of any vocabulary.
constexpr double kIntegerHeadroom = 16;
// Scanning a larger weight on every call would cost more than the exact forms do.
constexpr int64_t kLargestScannedWeight = 1 << 16;

std::vector<bool> choose_folded(const trace::Trace& trace, Purpose purpose) {
  std::vector<bool> folded(trace.input_count);
  for (const trace::External& external : trace.captured()) {
    const bool stays = external.watched && !external.changes && purpose == Purpose::folded;
    folded.push_back(stays || external.literal || purpose == Purpose::file);
  }
  return folded;
}

std::vector<ValueId> wanted_results(const trace::Trace& trace, Purpose purpose) {
  std::vector<ValueId> values;
  for (const auto& result : purpose == Purpose::file ? trace.pure_outputs : trace.results)
    values.push_back(result.value);
  return values;
}

const std::string& reported_op(const Node& node) { return node.source_op.empty() ? node.op : node.source_op; }

// Whether an entry of disabled_ops names the node's op, or the op that it is the in-place form of.
bool is_named(const Node& node, const std::string& name) {
  if (names_foreign(node, name)) return true;
  return node.source >= 0 && (reported_op(node) == name || functional_name(reported_op(node)) == name);
}

Bytes true_byte() {
  Bytes bytes(1);
  bytes.as<bool>()[0] = true;
  return bytes;
}

}  // namespace

// One attempt at one region.
class Regions::Lowering {
 public:
  Lowering(Regions& owner, int stage, std::vector<const trace::Check*> checks)
      : owner_(&owner),
        trace_(owner.trace_),
        graph_(&trace_->graph),
        schedule_(&*owner.schedule_),
        stage_(stage),
        checks_(std::move(checks)),
        for_file_(owner.purpose_ == Purpose::file) {}

  // Adds what it declines to `declined`. Then the region is of no use.
  Region run(std::map<size_t, Fallback>& declined) {
    std::vector<size_t> nodes = schedule_->nodes[static_cast<size_t>(stage_)];
    std::vector<ValueId> read = for_file_ ? owner_->flow_.results : std::vector<ValueId>();
    for (const size_t node : nodes) std::ranges::copy(graph_->nodes[node].inputs(), std::back_inserter(read));
    add_inputs(read);
    const std::vector<size_t> floating = schedule_->floating_for(read);
    nodes.insert(nodes.begin(), floating.begin(), floating.end());
    for (const size_t node : nodes) add_node(node, declined);
    if (declined.empty() || for_file_) finish();  // An export lists the host's reads too.
    return std::move(region_);
  }

 private:
  Ints order(ValueId id) const {
    Ints order = (*graph_)[id].order;
    if (for_file_) std::iota(order.begin(), order.end(), 0);
    if ((*graph_)[id].dtype == DType::c64) order.push_back(std::ssize(order));
    return order;
  }

  PortType held_type(ValueId id, Range range) const {
    return lower::held_type({(*graph_)[id].dtype, (*graph_)[id].shape, range});
  }

  void add_input(ValueId id) {
    const PortType info = held_type(id, owner_->assumed_range(id));
    Shape shape;
    for (const int64_t dim : order(id)) shape.push_back(info.shape[static_cast<size_t>(dim)]);
    const int64_t external = owner_->flow_.external[id];
    const std::string name = for_file_ && external >= 0 ? trace_->externals[static_cast<size_t>(external)].name : "";
    const Value parameter = builder_.parameter(name.empty() ? text("input_", region_.inputs.size()) : name,
                                               {info.dtype, shape, info.range});
    values_[id] = permute(parameter, trace::inverse_order(order(id)));
    region_.inputs.push_back(id);
  }

  // All inputs come first, so that any of them can supply a size.
  void add_inputs(const std::vector<ValueId>& read) {
    if (for_file_) {
      for (const trace::External& input : trace_->inputs()) add_input(input.value);
    }
    for (const ValueId id : read) {
      const int from = schedule_->stage_of(id);
      if (from != stage_ && from != Schedule::kFloating && !values_.contains(id)) add_input(id);
    }
  }

  Value value(ValueId id) {
    Value& known = values_[id];
    if (!known) {
      const auto& [bytes, range] = owner_->weight(id);
      known = builder_.constant(held_type(id, range), bytes);
    }
    return known;
  }

  void add_node(size_t index, std::map<size_t, Fallback>& declined) {
    const Node& node = graph_->nodes[index];
    const auto mark = builder_.begin_node(index, layer_name(node.module, reported_op(node)));
    try {
      if (std::ranges::any_of(owner_->options_->disabled_ops, [&](const auto& name) { return is_named(node, name); })) {
        throw Declined("it is listed in disabled_ops", "take it off that list");
      }
      const auto results = lower::lower_node(
          builder_, *graph_, node, [this](ValueId id) { return value(id); },
          [this](ValueId id) { return owner_->flow_.uses[id] > 0; });
      for (size_t i = 0; i < results.size(); ++i) values_[node.results[i]] = results[i];
      return;
    } catch (const Declined& reason) {
      declined.emplace(index, graph_->fallback(node, reason.what(), reason.remedy()));
    } catch (const std::logic_error& fault) {
      declined.emplace(index, graph_->fallback(node, text("its lowering failed: ", fault.what()), ""));
    }
    // Stand-ins let the rest be tried, so that one pass finds every decline.
    builder_.undo(mark);
    for (const ValueId id : node.results) {
      values_[id] = builder_.parameter("", held_type(id, owner_->assumed_range(id)));
    }
  }

  void add_output(ValueId id, std::string name) {
    owner_->carried_[id] = value(id).range();
    builder_.network().outputs.push_back({std::move(name), permute(value(id), order(id)).port()});
    region_.outputs.push_back(id);
  }

  void add_probe(const Value& probed, Region::Probe probe) {
    builder_.network().outputs.push_back({text("check_", region_.probes.size()), probed.port()});
    region_.probes.push_back(std::move(probe));
  }

  void add_outputs() {
    if (for_file_) {
      for (const ValueId id : owner_->flow_.results) {
        const size_t i = region_.outputs.size();
        const bool named = i < trace_->output_names.size() && !trace_->output_names[i].empty();
        add_output(id, named ? trace_->output_names[i] : text("output_", i));
      }
      return;
    }
    for (const size_t node : schedule_->nodes[static_cast<size_t>(stage_)]) {
      for (const ValueId id : graph_->nodes[node].results) {
        if (schedule_->leaves_stage[id]) add_output(id, text("output_", region_.outputs.size()));
      }
    }
  }

  void finish() {
    builder_.begin_node(0, "output");
    add_outputs();
    for (const trace::Check* check : checks_) {
      const Value read = value(check->value);
      const Ints count{static_cast<int64_t>(check->expected.size()) / item_size(read.dtype())};
      const Range seen = range_of(row_major(read.dtype(), count, check->expected.data()));
      const bool proved =
          !is_float(read.dtype()) && is_static(read.shape()) && seen.low == seen.high && read.range() == seen;
      if (!proved) add_probe(read, {check->expected, check->place, std::nullopt});
    }
    for (const auto& [condition, cause, node] : builder_.requirements()) {
      if (for_file_ && cause == lower::kTies) continue;
      add_probe(condition, {true_byte(), graph_->fallback(graph_->nodes[node], cause, ""), node});
    }
    std::set<std::string> guarded;
    for (const auto& [condition, node] : builder_.guards()) {
      if (!guarded.insert(condition.str()).second) continue;
      owner_->guards_.push_back({condition, graph_->fallback(graph_->nodes.at(node), "", "")});
    }
    for (const auto& [position, symbol] : builder_.symbol_inputs()) region_.symbols.push_back(symbol);
    owner_->relies_on_finite_ |= builder_.relies_on_finite();
    region_.network = std::move(builder_.network());
  }

  Regions* owner_;
  const trace::Trace* trace_;
  const Graph* graph_;
  const Schedule* schedule_;
  int stage_;
  std::vector<const trace::Check*> checks_;  // Of the values that it computes.
  bool for_file_;
  lower::Builder builder_;
  std::map<ValueId, Value> values_;
  Region region_;
};

Regions::Regions(const trace::Trace& trace, const Options& options, Purpose purpose, Lessons lessons)
    : trace_(&trace),
      options_(&options),
      purpose_(purpose),
      lessons_(std::move(lessons)),
      folded_(choose_folded(trace, purpose)),
      flow_(trace, wanted_results(trace, purpose), folded_) {
  for (const auto& [node, fallback] : lessons_.on_host) declined_.push_back(fallback);
  while (!lower_all() || move_small_regions()) {
    if (purpose == Purpose::file) return;
  }
}

bool Regions::lower_all() {
  schedule_.emplace(flow_, lessons_.on_host);
  if (purpose_ != Purpose::file) split_long_regions(*schedule_);
  regions_.clear();
  carried_.clear();
  guards_.clear();
  relies_on_finite_ = false;
  std::map<size_t, Fallback> declined;
  std::map<int, std::vector<const trace::Check*>> checks;
  for (const trace::Check* check : flow_.checks) checks[schedule_->stage_of(check->value)].push_back(check);
  for (int stage = 1; stage < std::ssize(schedule_->nodes); stage += 2) {
    if (schedule_->nodes[static_cast<size_t>(stage)].empty() && purpose_ != Purpose::file) continue;
    regions_[stage] = Lowering(*this, stage, std::move(checks[stage])).run(declined);
  }
  for (const auto& [node, fallback] : declined) declined_.push_back(fallback);
  lessons_.on_host.insert(declined.begin(), declined.end());
  return declined.empty();
}

bool Regions::move_small_regions() {
  if (options_->placement == Placement::openvino || purpose_ == Purpose::file) return false;
  const size_t before = lessons_.on_host.size();
  for (const auto& [stage, reason] : unwanted_regions(trace_->graph, *schedule_, *options_)) {
    for (const size_t node : schedule_->nodes[stage])
      lessons_.on_host[node] = trace_->graph.fallback(trace_->graph.nodes[node], reason.cause, reason.remedy);
  }
  return lessons_.on_host.size() > before;
}

Range Regions::assumed_range(ValueId value) const {
  if (const auto carried = carried_.find(value); carried != carried_.end()) return carried->second;
  const Graph& graph = trace_->graph;
  const DType type = graph[value].dtype;
  const Range full = full_range(type);
  if (lessons_.unlimited.contains(value) || full.magnitude() <= kLeastIntegerLimit) return full;

  ValueId origin = value;
  while (flow_.producer[origin] >= 0 && graph.nodes[static_cast<size_t>(flow_.producer[origin])].view) {
    origin = graph.nodes[static_cast<size_t>(flow_.producer[origin])].inputs().at(0);
  }
  Range seen = graph[origin].range;
  if (flow_.external[origin] >= static_cast<int64_t>(trace_->input_count)) {
    const trace::External& weight = trace_->externals[static_cast<size_t>(flow_.external[origin])];
    const bool scanned = !is_float(type) || element_count(weight.tensor) <= kLargestScannedWeight;
    if (scanned && !weight.literal) seen = range_of(weight.tensor);
  }
  if (!is_integer(type)) return seen.magnitude() <= kFloatLimit ? Range{-kFloatLimit, kFloatLimit} : Range{};
  if (seen != Range{} && seen.magnitude() > kExactIntegers) return full;
  const double limit = seen == Range{} || purpose_ == Purpose::file
                           ? kExactIntegers
                           : std::clamp(seen.magnitude() * kIntegerHeadroom, kLeastIntegerLimit, kExactIntegers);
  return {-limit, limit};
}

bool Regions::needs_limit(ValueId value, const Range& range) const {
  const DType type = trace_->graph[value].dtype;
  const auto carried = carried_.find(value);
  if ((carried != carried_.end() ? carried->second : full_range(type)).within(range)) return false;
  // A plan always checks, since a miss only costs it a trace. A file can but refuse, so it checks only if it must.
  return !is_float(type) || purpose_ != Purpose::file || relies_on_finite_;
}

const std::pair<Bytes, Range>& Regions::weight(ValueId value) {
  const auto [place, is_new] = weights_.try_emplace(value);
  if (!is_new) return place->second;
  const trace::External& external = trace_->externals.at(static_cast<size_t>(flow_.external[value]));
  const Tensor& tensor = external.tensor;
  if (external.literal) return place->second = {*external.literal, trace_->graph[value].range};
  const auto size = static_cast<size_t>(element_count(tensor) * item_size(dtype(tensor)));
  return place->second = {is_row_major(tensor) ? Bytes::borrow(tensor.data, size) : copy_of(tensor), range_of(tensor)};
}

Summary Regions::summary() const {
  Summary summary{.device = options_->device, .precision = "f32"};
  const std::vector<Node>& nodes = trace_->graph.nodes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto on_host = lessons_.on_host.find(i);
    const bool on_openvino = on_host == lessons_.on_host.end();
    if (!on_openvino) summary.fell_back.push_back(on_host->second);
    if (!on_openvino || (nodes[i].source >= 0 && flow_.live[i] && !regions_.empty()))
      summary.ops.push_back({nodes[i].module, nodes[i].module_class, reported_op(nodes[i]), on_openvino});
  }
  for (const std::string& name : options_->disabled_ops)
    summary.disabled[name] = std::ranges::any_of(nodes, [&](const Node& node) { return is_named(node, name); });
  return summary;
}

}  // namespace ovb::plan
