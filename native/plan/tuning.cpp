#include "plan/tuning.h"

#include <algorithm>

#include "base/log.h"
#include "base/precision.h"
#include "base/strings.h"
#include "precision/errors.h"

namespace ovb::plan {
namespace {

// The values that a read by the host's code depends on, in any region.
ByValue<bool> decisive_values(const Dataflow& flow) {
  const Graph& graph = flow.trace->graph;
  ByValue<bool> decisive(graph, false);
  for (const trace::Check* check : flow.checks) decisive[check->value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->results, [&](ValueId id) -> bool { return decisive[id]; })) continue;
    for (const ValueId id : node->inputs()) decisive[id] = true;
  }
  return decisive;
}

std::vector<Port> decisive_outputs(const Region& region, const Dataflow& flow) {
  const ByValue<bool> decisive = decisive_values(flow);
  std::vector<Port> ports;
  for (size_t i = 0; i < region.network.outputs.size(); ++i) {
    const size_t count = region.outputs.size();
    if (i < count ? decisive[region.outputs[i]] : !region.probes[i - count].node)
      ports.push_back(region.network.outputs[i].port);
  }
  return ports;
}

}  // namespace

std::shared_ptr<precision::Region> open_region(Region& region, const Dataflow& flow,
                                               const std::shared_ptr<precision::Gate>& gate,
                                               precision::Region::Compile compile) {
  if (gate == nullptr || gate->verdict()) return nullptr;
  precision::Survey survey = precision::survey(region.network, decisive_outputs(region, flow), gate->options());
  gate->meet(survey);
  if (survey.sites.empty()) return nullptr;
  if (gate->considers(Precision::int8) && precision::add_finite_check(survey)) {
    const Bytes holds(1);
    holds.as<bool>()[0] = true;
    region.probes.push_back({holds, {.op = "int8", .cause = "a layer's input holds NaN or an infinity"}, std::nullopt});
    region.network = survey.network;
  }
  if (gate->terms().rehearsal) precision::copy_constants(survey);
  return std::make_shared<precision::Region>(std::move(survey), gate, std::move(compile));
}

bool is_quantized(const trace::Trace& trace) {
  return std::ranges::any_of(trace.graph.nodes,
                             [](const Node& node) { return node.op.starts_with("quantized_decomposed::"); });
}

double trial_error(const trace::Trace& trace, std::span<const trace::Result> expected,
                   std::span<const Tensor> results) {
  precision::Errors errors;
  // Some gradients are zero in theory and hold only noise, so all gradients count as one result.
  for (size_t i = 0; i < expected.size(); ++i)
    errors.add(trace.gradients.contains(expected[i].value) ? expected.size() : i, results[i], expected[i].eager);
  return errors.worst();
}

void describe(const precision::Verdict& verdict, const Options& options, Summary& summary) {
  const Precision reached = verdict.recipe.precision;
  summary.precision = name(reached);
  summary.error = verdict.error;
  summary.kept_in_float = verdict.in_float;
  std::ranges::copy(verdict.notes, std::back_inserter(summary.notes));
  const std::string why = strings::joined(verdict.notes, " ");
  if (reached == options.precision || options.precision == Precision::automatic)
    log::info(why);
  else
    log::warning(text("The precision is f32, not ", name(options.precision), ". ", why));
}

double tune_file(Region& region, const Dataflow& flow, const trace::Trace& eager, std::span<const Tensor> examples,
                 const precision::Tuner& tuner, Summary& summary) {
  const Options& options = tuner.options();
  if (is_quantized(*flow.trace)) {
    summary.precision = name(Precision::int8);
    return options.max_error;
  }
  tuner.require_calibration();
  const std::shared_ptr<precision::Gate> gate = tuner.open_gate(false, examples);
  if (gate == nullptr) return 0;
  Region tuned = region;
  const auto open =
      open_region(tuned, flow, gate, [&](const Network& full) { return runtime::Model::compile(full, options); });
  if (!gate->verdict()) gate->start("the examples", 0);

  std::vector<Bytes> memory;
  const auto in_memory = [&](DType type, std::span<const int64_t> lengths, Bytes data) {
    return row_major(type, lengths, memory.emplace_back(std::move(data)).data());
  };
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  inputs.reserve(examples.size());
  outputs.reserve(tuned.network.outputs.size());
  for (const Tensor& example : examples) inputs.push_back(in_memory(dtype(example), sizes(example), copy_of(example)));
  for (const auto& [value, tensor] : eager.pure_outputs)
    outputs.push_back(in_memory(dtype(tensor), sizes(tensor), Bytes(runtime::byte_size(tensor))));
  while (outputs.size() < tuned.network.outputs.size()) outputs.push_back(in_memory(DType::boolean, {}, Bytes(1)));
  while (!gate->verdict()) {
    open->run(inputs, outputs, false);
    gate->judge(trial_error(eager, eager.pure_outputs, outputs));
  }

  describe(tuner.explain(*gate), options, summary);
  if (gate->precision() == Precision::f32) return 0;
  region = std::move(tuned);
  region.network = open->network();
  // Another runtime rounds in other places.
  return std::max(gate->terms().max_error, precision::kSpread * gate->verdict()->error);
}

}  // namespace ovb::plan
