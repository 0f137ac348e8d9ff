#include "plan/export.h"

#include <algorithm>
#include <array>

#include "base/distance.h"
#include "plan/regions.h"
#include "report/dump.h"
#include "rewrite/half_weights.h"
#include "rewrite/rewrite.h"
#include "runtime/blob.h"
#include "runtime/loaded_model.h"
#include "trace/pins.h"
#include "write/format.h"
#include "write/ir.h"

namespace ovb::plan {
namespace {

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

  std::vector<Fallback> reads;
  for (const Region::Probe& probe : regions.by_stage().at(1).probes)
    if (!probe.node) reads.push_back(probe.place);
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
  std::set<std::string> listed;  // A loop meets the same place many times.
  for (const Fallback& obstacle : obstacles)
    if (listed.insert(obstacle.message()).second) message += "\n" + obstacle.message();
  throw Error(OVB_CODE_UNSUPPORTED, message);
}

// "an index is out of range, at aten::gather in module decoder"
std::string describe_check(const Fallback& place) {
  return text(place.cause, ", at ", place.op, place.module.empty() ? "" : " in module ", place.module);
}

void write_model(const Network& network, std::vector<std::string> checks, write::Format format, const Options& options,
                 const write::Draft& draft) {
  write::Ir ir = write::to_ir(network);
  ir.notes.checks = std::move(checks);
  ir.notes.metadata = options.metadata;
  if (format == write::Format::ir) return write::save_ir(ir, draft);
  draft.write(std::array{runtime::to_blob(runtime::Model(ir, options), to_json(ir.notes), draft.path().parent_path())});
}

// Runs the file as its users will.
void verify(const std::filesystem::path& file, const trace::Trace& eager, std::span<const Tensor> examples,
            const Options& options) {
  const runtime::LoadedModel model(file, options);
  std::vector<runtime::Result> results;
  try {
    for (int run = 0; run < 2; ++run) results = model.run(examples);  // As in the trial of a plan.
  } catch (const Error& error) {
    if (error.code() != OVB_CODE_INVALID_ARGUMENT) throw;
    refuse({{.cause = text("the file refuses the examples. ", error.what()), .remedy = "export with ordinary inputs"}});
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& expected = eager.pure_outputs.at(i).eager;
    const auto why = difference(results[i].tensor, expected);
    if (!why || (options.f16_weights && relative_error(results[i].tensor, expected) <= options.max_error)) continue;
    refuse(
        {{.cause = text("on the examples, OpenVINO's `", model.outputs()[i].name, "` is not eager's: ", *why),
          .remedy = options.f16_weights
                        ? "export without f16_weights, or raise max_error"
                        : "check that the examples are ordinary, finite inputs, and that the model is in eval mode"}});
  }
}

}  // namespace

void export_model(const trace::Trace& program, const trace::Trace& eager, std::span<const Tensor> inputs,
                  const Options& options, const std::filesystem::path& path) {
  const std::optional<write::Format> format = write::format_of(path);
  if (format != write::Format::ir && format != write::Format::blob)
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected a path that ends in .xml or .blob, but found ", path.string(), "."));
  if (program.abandoned) refuse({*program.abandoned});
  if (inputs.size() != program.input_count || program.pure_outputs.size() != eager.pure_outputs.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected the examples and the traces of one call.");
  }
  report::Dump dump(options, program);
  Regions regions(program, options, Purpose::file, {});
  if (const auto obstacles = find_obstacles(program, regions); !obstacles.empty()) refuse(obstacles);
  write::Draft draft(path, options.overwrite);
  Region& region = regions.by_stage().at(1);
  Network& network = region.network;
  dump.lowered(network);
  rewrite::simplify(network);
  dump.rewritten(network);
  if (options.f16_weights) rewrite::store_weights_as_f16(network);
  // The file states the limits that its fast forms rely on, and no others, since `load` holds its inputs to them.
  for (size_t i = 0; i < network.inputs.size(); ++i) {
    PortType& type = network.layers.at(static_cast<size_t>(network.inputs[i].port.layer)).outputs[0];
    if (!regions.needs_limit(program.externals[i].value, type.range)) type.range = full_range(type.dtype);
  }
  std::vector<std::string> checks;
  for (const Region::Probe& probe : region.probes) checks.push_back(describe_check(probe.place));
  write_model(network, std::move(checks), *format, options, draft);
  verify(draft.path(), eager, inputs, options);
  draft.publish();
}

}  // namespace ovb::plan
