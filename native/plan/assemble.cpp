// Lays out the steps of a plan, and the slots that carry tensors between them.
#include <algorithm>

#include "plan/compiler.h"
#include "plan/plan.h"
#include "plan/tuning.h"
#include "rewrite/rewrite.h"
#include "trace/view_steps.h"

namespace ovb::plan {
namespace {

constexpr size_t kRankOfImages = 4;

class Assembler {
 public:
  Assembler(const trace::Trace& trace, Regions& regions, const Options& options, std::shared_ptr<precision::Gate> gate,
            const trace::Trace& whole)
      : trace_(&trace),
        regions_(&regions),
        schedule_(&regions.schedule()),
        options_(&options),
        gate_(std::move(gate)),
        slots_(trace.graph, -1) {
    program_.compiler = std::make_shared<Compiler>(options, trace, regions.lessons());
    for (const trace::External& external : whole.captured()) weights_.insert(external.value);
  }

  Program run() {
    for (size_t i = 0; i < trace_->externals.size(); ++i) {
      slot(trace_->externals[i].value);
      if (regions_->folded()[i] && !trace_->externals[i].literal) program_.folded.push_back(static_cast<int64_t>(i));
    }
    add_floating_nodes();
    for (const trace::External& external : trace_->externals) add_checks(external.value);
    for (size_t stage = 0; stage < schedule_->nodes.size(); ++stage) {
      if (stage % 2 == 0) {
        for (const size_t node : schedule_->nodes[stage]) add_host_node(trace_->graph.nodes[node]);
      } else if (regions_->by_stage().contains(static_cast<int>(stage))) {
        add_region(regions_->by_stage().at(static_cast<int>(stage)), schedule_->nodes[stage]);
      }
    }
    // The last core step counts the replay, so there has to be one.
    const auto is_core = [](const Step& step) { return std::holds_alternative<CoreStep>(step.work); };
    if (std::ranges::none_of(program_.steps, is_core)) program_.steps.push_back({CoreStep{}});
    program_.commit = program_.steps.size();
    for (const Node& node : trace_->epilogue) add_op(node);

    for (const ValueId id : trace_->outputs) program_.outputs.push_back(slot(id));
    for (const trace::Result& result : trace_->results) program_.results.push_back(slot(result.value));
    program_.output_sizes = trace_->output_sizes;
    program_.summary = regions_->summary();
    release_slots();
    program_.compiler->dump().plan(program_);
    return std::move(program_);
  }

 private:
  Slot slot(ValueId id) {
    if (slots_[id] < 0) slots_[id] = static_cast<Slot>(program_.slot_count++);
    return slots_[id];
  }

  CoreStep::End end(ValueId id) {
    const ValueInfo& info = trace_->graph[id];
    return {slot(id), id, info.dtype, info.shape, std::ranges::is_sorted(info.order) ? Ints() : info.order};
  }

  void add_op(Node node) {
    for (NamedArgument& named : node.arguments)
      trace::each_tensor(named.argument, [&](TensorRef& ref) { ref.id = slot(ref.id); });
    std::erase_if(node.results, [&](ValueId id) { return trace_->unreturned.contains(id); });
    for (ValueId& id : node.results) id = slot(id);
    node.decomposition.clear();
    program_.random |= node.random;
    program_.steps.push_back({std::move(node)});
  }

  // Whether an op may write straight into the slot: it holds a temporary with memory of its own and no other reader.
  bool is_disposable(ValueId id) const {
    const Dataflow& flow = regions_->flow();
    if (flow.producer[id] < 0 || flow.uses[id] != 1 || schedule_->stage_of(id) == Schedule::kFloating) return false;
    const Node& producer = trace_->graph.nodes[static_cast<size_t>(flow.producer[id])];
    const bool is_fresh = !producer.view && producer.source >= 0 && producer.op.starts_with("aten::");
    return is_fresh || schedule_->stage_of(id) % 2 == 1;
  }

  void add_host_node(const Node& source) {
    Node node = source;
    size_t written = 0;
    for (NamedArgument& named : node.arguments) {
      if (!named.written) continue;
      trace::each_tensor(named.argument, [&](TensorRef& ref) {
        const ValueId old = ref.id;
        const ValueId result = node.results.at(static_cast<size_t>(node.written_results.at(written++)));
        if (is_disposable(old)) {
          slots_[result] = slot(old);
        } else {
          Node clone = trace::make_node("aten::clone", "", {{"self", {TensorRef{old}}}, {"memory_format", {}}});
          clone.results = {result};
          const Slot target = slot(result);
          add_op(std::move(clone));
          // add_op leaves out a result that the writing op does not return, but the clone does return it.
          std::get<Node>(program_.steps.back().work).results = {target};
        }
        ref.id = result;
      });
    }
    add_op(std::move(node));

    if (source.varies || !source.op.starts_with("aten::")) {
      CoreStep sizes;
      for (const ValueId id : source.results)
        sizes.inputs.push_back({end(id), {}, {}, trace_->graph.fallback(source, "", "")});
      program_.steps.push_back({std::move(sizes)});
    }
    for (const ValueId id : source.results) add_checks(id);
  }

  void add_floating_nodes() {
    std::vector<ValueId> read;
    for (size_t stage = 0; stage < schedule_->nodes.size(); stage += 2) {
      for (const size_t node : schedule_->nodes[stage]) {
        std::ranges::copy(trace_->graph.nodes[node].inputs(), std::back_inserter(read));
      }
    }
    for (const trace::Check* check : regions_->flow().checks) checks_.emplace(check->value, check);
    for (const size_t node : schedule_->floating_for(read)) add_host_node(trace_->graph.nodes[node]);
  }

  void add_checks(ValueId id) {
    for (auto [check, last] = checks_.equal_range(id); check != last; ++check) {
      program_.steps.push_back({CoreStep{.inputs = {{end(id), {}, check->second->expected, check->second->place}}}});
    }
  }

  // The first size of the region's largest input that is no weight is taken for the batch. Other integers are left
  // whole, since a loss counts its labels before any shard can go on.
  rewrite::BatchAxes batch_axes(const Region& region) const {
    const auto size = [&](ValueId id) {
      const Shape& shape = trace_->graph[id].shape;
      return weights_.contains(id) || shape.empty() ? 0 : element_count(shape).hint();
    };
    rewrite::BatchAxes axes;
    const auto largest = std::ranges::max_element(region.inputs, {}, size);
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      const ValueId id = region.inputs[i];
      const ValueInfo& info = trace_->graph[id];
      const bool is_label = is_integer(info.dtype) && info.shape.size() < kRankOfImages && id != *largest;
      if (size(id) > 0 && !is_label && info.shape[0] == trace_->graph[*largest].shape[0])
        axes[i] = std::ranges::find(info.order, 0) - info.order.begin();
    }
    return axes;
  }

  void add_region(Region& region, const std::vector<size_t>& nodes) {
    Network& network = region.network;
    CoreStep step{.symbols = region.symbols, .rival = Rival::of(*trace_, nodes, *options_)};
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      const Range& range = network.type(network.inputs[i].port).range;
      step.inputs.push_back({end(region.inputs[i])});
      if (regions_->needs_limit(region.inputs[i], range)) step.inputs.back().limit = range;
    }
    for (const ValueId id : region.outputs) step.outputs.push_back(end(id));
    if (!network.outputs.empty()) {
      const int number = program_.compiler->dump().lowered(network);
      const auto compile = [compiler = program_.compiler, number](Network chosen) {
        return compiler->compile(std::move(chosen), number);
      };
      rewrite::simplify(network);
      step.open = open_region(region, regions_->flow(), gate_, compile);
      if (step.open != nullptr) step.rival.reset();
      for (size_t i = 0; i < region.probes.size(); ++i) {
        step.probes.push_back({region.probes[i], network.type(network.outputs[region.outputs.size() + i].port)});
      }
      if (step.open == nullptr) {
        const rewrite::BatchAxes batched = batch_axes(region);
        step.model = program_.compiler->compile_batched(std::move(network), number, batched);
      }
      program_.has_regions = true;
    }
    network = {};
    program_.steps.push_back({std::move(step)});
  }

  void release_slots() {
    std::vector<size_t> last_use(program_.slot_count);
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const auto use = [&](Slot slot) { last_use[static_cast<size_t>(slot)] = i; };
      if (const auto* node = std::get_if<Node>(&program_.steps[i].work)) {
        std::ranges::for_each(node->inputs(), use);
        std::ranges::for_each(node->results, use);
      } else {
        const auto& core = std::get<CoreStep>(program_.steps[i].work);
        std::ranges::for_each(core.inputs, use, &CoreStep::End::slot);
        std::ranges::for_each(core.outputs, use, &CoreStep::End::slot);
      }
    }
    std::set<Slot> kept(program_.outputs.begin(), program_.outputs.end());
    kept.insert(program_.results.begin(), program_.results.end());
    for (size_t slot = trace_->externals.size(); slot < last_use.size(); ++slot) {
      if (!kept.contains(static_cast<Slot>(slot)))
        program_.steps[last_use[slot]].release.push_back(static_cast<Slot>(slot));
    }
  }

  const trace::Trace* trace_;
  Regions* regions_;
  const Schedule* schedule_;
  const Options* options_;
  std::shared_ptr<precision::Gate> gate_;
  ByValue<Slot> slots_;
  std::set<ValueId> weights_;
  std::multimap<ValueId, const trace::Check*> checks_;
  Program program_;
};

}  // namespace

Program assemble(const trace::Trace& trace, Regions& regions, const Options& options,
                 const std::shared_ptr<precision::Gate>& gate, const trace::Trace& whole) {
  return Assembler(trace, regions, options, gate, whole).run();
}

}  // namespace ovb::plan
