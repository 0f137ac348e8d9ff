#include "plan/export.h"

#include <algorithm>

#include "plan/regions.h"
#include "rewrite/rewrite.h"
#include "runtime/model.h"
#include "trace/pins.h"
#include "write/ir.h"

namespace ovb::plan {
namespace {

constexpr size_t kMaxListedObstacles = 20;

std::vector<Fallback> find_obstacles(const trace::Trace& trace, Regions& regions) {
  std::vector<Fallback> obstacles = regions.declined();
  for (const Node& node : trace.graph.nodes) {
    const auto changes_state = [&](ValueId id) {
      const int64_t external = regions.flow().external[id];
      return external >= static_cast<int64_t>(trace.input_count) &&
             trace.externals[static_cast<size_t>(external)].changes;
    };
    if (std::ranges::any_of(node.inputs(), changes_state)) {
      obstacles.push_back(trace.graph.fallback(node,
                                               "it uses a buffer that the call changes, and a file keeps no state",
                                               "call eval() on the model, or pass the state in and return it"));
    }
  }
  if (!regions.declined().empty()) return obstacles;

  std::vector<Fallback> reads;
  for (const Region::Probe& probe : regions.by_stage().at(1).probes) reads.push_back(probe.place);
  for (const trace::Check* check : regions.flow().checks) {
    if (regions.schedule().stage_of(check->value) == 0) reads.push_back(check->place);
  }
  for (Fallback& read : reads) {
    read.cause = "the host's code reads a value, and a file would freeze what it did with it";
    read.remedy = "compute with torch.where or masks instead";
    obstacles.push_back(read);
  }
  // A file has no guards, so each must hold over the declared ranges.
  for (const auto* guards : {&trace.guards, &regions.guards()}) {
    std::ranges::move(trace::find_pins(trace, *guards), std::back_inserter(obstacles));
  }
  if (!regions.by_stage().at(1).symbols.empty()) {
    obstacles.push_back({.cause = "a size that varies is the size of no input", .remedy = "declare it in `dynamic`"});
  }
  const Region& region = regions.by_stage().at(1);
  const auto holds_complex = [&](ValueId id) { return is_complex(trace.graph[id].dtype); };
  if (std::ranges::any_of(region.inputs, holds_complex) || std::ranges::any_of(region.outputs, holds_complex)) {
    obstacles.push_back({.cause = "a file has no complex inputs or outputs", .remedy = "use torch.view_as_real"});
  }
  if (trace.pure_outputs.empty()) obstacles.push_back({.cause = "the call returns no tensor", .remedy = "return one"});
  return obstacles;
}

[[noreturn]] void refuse(const std::vector<Fallback>& obstacles) {
  std::string message = "The model cannot be exported.";
  for (size_t i = 0; i < std::min(obstacles.size(), kMaxListedObstacles); ++i) message += "\n" + obstacles[i].message();
  if (obstacles.size() > kMaxListedObstacles)
    message += text("\nAnd ", obstacles.size() - kMaxListedObstacles, " more.");
  throw Error(OVB_CODE_UNSUPPORTED, message);
}

void verify(const Network& network, const trace::Trace& eager, std::span<const Tensor> examples,
            const Options& options) {
  std::vector<Bytes> memory;
  std::vector<Tensor> inputs;
  for (const Tensor& example : examples) {
    inputs.push_back(row_major(dtype(example), sizes(example), memory.emplace_back(copy_of(example)).data()));
  }
  std::vector<Tensor> outputs;
  for (const auto& [value, tensor] : eager.pure_outputs) {
    const Bytes& bytes = memory.emplace_back(static_cast<size_t>(element_count(tensor) * item_size(dtype(tensor))));
    outputs.push_back(row_major(dtype(tensor), sizes(tensor), bytes.data()));
  }
  const auto model = runtime::Model::compile(network, options);
  for (int run = 0; run < 2; ++run) model->run(inputs, outputs);  // As in the trial of a plan.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto why = difference(outputs[i], eager.pure_outputs[i].eager)) {
      refuse({{.cause = text("on the examples, OpenVINO's `", network.outputs[i].name, "` is not eager's: ", *why),
               .remedy = "check that the examples are ordinary, finite inputs, and that the model is in eval mode"}});
    }
  }
}

}  // namespace

void export_model(const trace::Trace& program, const trace::Trace& eager, std::span<const Tensor> inputs,
                  const Options& options, const std::filesystem::path& path) {
  if (program.abandoned) refuse({*program.abandoned});
  if (inputs.size() != program.input_count || program.pure_outputs.size() != eager.pure_outputs.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected the examples and the traces of one call.");
  }
  Regions regions(program, options, Purpose::file, {});
  if (const auto obstacles = find_obstacles(program, regions); !obstacles.empty()) refuse(obstacles);
  Network& network = regions.by_stage().at(1).network;
  rewrite::simplify(network);
  // The file states the limits that its fast forms rely on, and no others, since `load` holds its inputs to them.
  for (size_t i = 0; i < network.inputs.size(); ++i) {
    PortType& type = network.layers.at(static_cast<size_t>(network.inputs[i].port.layer)).outputs[0];
    if (!regions.needs_limit(program.externals[i].value, type.range)) type.range = full_range(type.dtype);
  }
  verify(network, eager, inputs, options);
  write::save(write::to_ir(network), path);
}

}  // namespace ovb::plan
