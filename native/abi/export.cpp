// The ABI functions that write a trace as a model file.
#include "plan/export.h"

#include <array>
#include <nlohmann/json.hpp>

#include "abi/boundary.h"
#include "abi/handles.h"
#include "write/format.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

struct ovb_draft {
  std::unique_ptr<write::Draft> files;
  double allowed_error;
  std::string path;
  std::string json;
};

namespace {

// A symbolic host's side trace is the better program even at fixed sizes: libraries skip their branches in it.
std::shared_ptr<const trace::Trace> program_to_export(const function::Attempt& attempt, const trace::Traces& sides) {
  if (attempt.trace->abandoned || (sides.empty() && attempt.request.sizes.empty())) return attempt.trace;
  auto general = trace::general_trace(*attempt.trace, sides, attempt.request.sizes, attempt.symbolic_host);
  return general->abandoned && attempt.request.sizes.empty() ? attempt.trace : general;
}

std::string describe_draft(const trace::Trace& program, const Options& options, const write::Draft& draft) {
  nlohmann::json inputs = nlohmann::json::array();
  for (const trace::External& input : program.inputs()) {
    std::vector<std::array<int64_t, 2>> ranges;
    for (const Size& size : program.graph[input.value].shape)
      ranges.push_back(
          {static_cast<int64_t>(size.range().low), static_cast<int64_t>(std::min(size.range().high, 0x1p62))});
    inputs.push_back({{"name", input.name}, {"sizes", ranges}});
  }
  const nlohmann::json all = {{"extension", strings::lower_case(draft.target().extension().string())},
                              {"inputs", inputs},
                              {"metadata", options.metadata}};
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

ovb_error* ovb_trace_export(ovb_trace* trace, ovb_trace** side_traces, int64_t side_count, const ovb_tensor* inputs,
                            int64_t count, const char* path, ovb_draft** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const auto eager = finished(&trace, 1)[0];
    const function::Function& function = not_null(trace->function.get(), "the trace's function");
    const std::string_view file = utf8(path, "path");
    const auto program = program_to_export(trace->attempt, finished(side_traces, side_count));
    auto [files, allowed_error] =
        plan::export_model(*program, *eager, tensors(inputs, count, "inputs"), trace->reasons, function.tuner(),
                           function.reporter(), std::u8string(file.begin(), file.end()));
    const std::u8string place = files->path().u8string();
    std::string json = describe_draft(*program, function.options(), *files);
    *out = new ovb_draft{std::move(files), allowed_error, {place.begin(), place.end()}, std::move(json)};
  });
}

void ovb_draft_free(ovb_draft* draft) { delete draft; }

const char* ovb_draft_path(const ovb_draft* draft) { return draft == nullptr ? nullptr : draft->path.c_str(); }

ovb_error* ovb_draft_json(const ovb_draft* draft, char** json) {
  return guarded([&] { not_null(json, "json") = new_text(not_null(draft, "draft").json); });
}

ovb_error* ovb_draft_write(ovb_draft* draft, const void* data, int64_t size) {
  return guarded([&] {
    if (data == nullptr || size < 0) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected the file's contents.");
    not_null(draft, "draft").files->write(std::array{Bytes::borrow(data, static_cast<size_t>(size))});
  });
}

ovb_error* ovb_draft_check(const ovb_draft* draft, ovb_trace* trace, const char* runner, const ovb_tensor* results,
                           int64_t count) {
  return guarded([&] {
    plan::check_exported(tensors(results, count, "results"), *finished(&trace, 1)[0],
                         not_null(draft, "draft").allowed_error, utf8(runner, "runner"));
  });
}

ovb_error* ovb_draft_publish(ovb_draft* draft) {
  return guarded([&] { not_null(draft, "draft").files->publish(); });
}
