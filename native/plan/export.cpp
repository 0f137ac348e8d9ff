#include "plan/export.h"

#include <algorithm>
#include <array>

#include "plan/obstacles.h"
#include "plan/tuning.h"
#include "report/dump.h"
#include "rewrite/half_weights.h"
#include "rewrite/rewrite.h"
#include "runtime/blob.h"
#include "runtime/loaded_model.h"
#include "write/format.h"
#include "write/onnx/files.h"

namespace ovb::plan {
namespace {

using write::Format;

Format checked_format(const std::filesystem::path& path, const Options& options) {
  const std::optional<Format> format = write::format_of(path);
  if (!format)
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected a path that ends in .xml, .onnx, .blob or, from TorchSharp, .pt, but found ",
                     path.string(), "."));
  if (format == Format::torchscript && (options.f16_weights || options.precision != Precision::f32))
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                "Expected no lower precision for TorchScript, which keeps the model's own "
                "types. Convert the model, or choose another format.");
  return *format;
}

// The file states the limits that its fast forms rely on, and no others, since `load` holds its inputs to them.
void drop_needless_limits(Network& network, const trace::Trace& program, const Regions& regions) {
  for (size_t i = 0; i < network.inputs.size(); ++i) {
    PortType& type = network.layers.at(static_cast<size_t>(network.inputs[i].port.layer)).outputs[0];
    if (!regions.needs_limit(program.externals[i].value, type.range)) type.range = full_range(type.dtype);
  }
}

// "an index is out of range, at aten::gather in module decoder"
std::string describe_check(const Fallback& place) {
  return text(place.cause, ", at ", place.op, place.module.empty() ? "" : " in module ", place.module);
}

// Gives the model as users will load it. ONNX that nothing here can read is stood in for by its graph.
runtime::LoadedModel write_model(const Region& region, Format format, const Options& options,
                                 const write::Draft& draft) {
  write::Ir ir = write::to_ir(region.network);
  for (const Region::Probe& probe : region.probes) ir.notes.checks.push_back(describe_check(probe.place));
  ir.notes.metadata = options.metadata;
  if (format == Format::ir) {
    write::save_ir(ir, draft);
  } else if (format == Format::blob) {
    draft.write(
        std::array{runtime::to_blob(runtime::Model(ir, options), to_json(ir.notes), draft.path().parent_path())});
  } else {
    try {
      write::onnx::save(region.network, ir.notes, draft);
      if (!runtime::onnx_obstacle()) {
        runtime::LoadedModel read(draft.path(), options);
        if (read.inputs().size() == region.network.inputs.size()) return read;  // Its front end drops unused ones.
      }
    } catch (const Declined& reason) {
      refuse_export({{.cause = reason.what(), .remedy = reason.remedy()}});
    } catch (const Error& error) {
      if (error.code() != OVB_CODE_OPENVINO) throw;  // Else its front end lacks an op, which other runtimes have.
    }
    return runtime::LoadedModel({std::make_shared<const runtime::Model>(ir, options), ir.notes});
  }
  ir = {};  // Its copy of the weights may be large.
  return {draft.path(), options};
}

void verify(const runtime::LoadedModel& model, const trace::Trace& eager, std::span<const Tensor> examples,
            double allowed_error) {
  std::vector<runtime::Result> results;
  try {
    for (int run = 0; run < 2; ++run) results = model.run(examples);  // As in the trial of a plan.
  } catch (const Error& error) {
    if (error.code() != OVB_CODE_INVALID_ARGUMENT) throw;
    refuse_export(
        {{.cause = text("the file refuses the examples. ", error.what()), .remedy = "export with ordinary inputs"}});
  }
  std::vector<Tensor> tensors;
  std::ranges::transform(results, std::back_inserter(tensors), &runtime::Result::tensor);
  check_exported(tensors, eager, allowed_error, "OpenVINO");
}

}  // namespace

void check_exported(std::span<const Tensor> results, const trace::Trace& eager, double allowed_error,
                    std::string_view runner) {
  if (results.size() != eager.pure_outputs.size())
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected ", eager.pure_outputs.size(), " results, but found ", results.size(), "."));
  if (allowed_error > 0 && trial_error(eager, eager.pure_outputs, results) <= allowed_error) return;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto why = difference(results[i], eager.pure_outputs[i].eager);
    if (!why) continue;
    const std::string name = i < eager.output_names.size() ? eager.output_names[i] : text("output_", i);
    refuse_export(
        {{.cause = text("on the examples, ", runner, "'s `", name, "` is not eager's: ", *why),
          .remedy = allowed_error > 0
                        ? "export at f32 without f16_weights, or raise max_error"
                        : "check that the examples are ordinary, finite inputs, and that the model is in eval mode"}});
  }
}

Drafted export_model(const trace::Trace& program, const trace::Trace& eager, std::span<const Tensor> inputs,
                     const std::vector<Fallback>& reasons, const precision::Tuner& tuner, const Reporter& reporter,
                     const std::filesystem::path& path) {
  const Options& options = tuner.options();
  const Format format = checked_format(path, options);
  const Runner runner = format == Format::torchscript ? Runner::libtorch : Runner::openvino;
  if (eager.abandoned) refuse_abandoned(eager, reasons, options, runner);
  if (program.abandoned) refuse_export({*program.abandoned});
  if (inputs.size() != program.input_count || program.pure_outputs.size() != eager.pure_outputs.size())
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected the examples and the traces of one call.");
  report::Dump dump(options, program);
  Regions regions(program, options, Purpose::file, {});
  require_no_obstacles(program, regions, runner);
  auto draft = std::make_unique<write::Draft>(path, options.overwrite);
  if (runner == Runner::libtorch) return {std::move(draft)};

  Region& region = regions.by_stage().at(1);
  const int number = dump.lowered(region.network);
  rewrite::simplify(region.network);
  Summary summary = regions.summary();
  double allowed_error = tune_file(region, regions.flow(), eager, inputs, tuner, summary);
  dump.rewritten(region.network, number);
  if (options.f16_weights) {
    rewrite::store_weights_as_f16(region.network);
    allowed_error = std::max(allowed_error, options.max_error);
  }
  if (summary.precision != "int8") drop_needless_limits(region.network, program, regions);  // Its quantizers drop NaN.
  verify(write_model(region, format, options, *draft), eager, inputs, allowed_error);
  if (options.precision != Precision::f32) reporter.placed(summary);
  return {std::move(draft), allowed_error};
}

}  // namespace ovb::plan
