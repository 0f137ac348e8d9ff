#include "host.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

// OpenVINO is not instrumented, so the sanitizers see neither its locks nor what it keeps until exit.
extern "C" const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1:halt_on_error=1"; }
extern "C" const char* __lsan_default_suppressions() { return "leak:libopenvino.so\nleak:libtbb\nleak:libhwloc\n"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

namespace ovb::test {
namespace {

using Json = nlohmann::json;

// Without this, TBB loads its libraries in a way that the sanitizers refuse.
[[maybe_unused]] const int kSanitizerMode = setenv("TBB_ENABLE_SANITIZERS", "1", 1);
[[maybe_unused]] const int kLibraryFolder = setenv("OVBRIDGE_OPENVINO", OVB_LIBRARY_FOLDER, 0);

void record_op(ovb_trace* trace, const char* call, const std::vector<ovb_tensor>& tensors, const ovb_tensor& result) {
  ovb_needs needs{};
  expect_success(ovb_trace_call(trace, call, tensors.data(), std::ssize(tensors), &needs));
  expect_success(ovb_trace_return(trace, "{}", &result, 1));
}

}  // namespace

void expect(bool condition, std::source_location place) {
  if (condition) return;
  std::cerr << place.file_name() << ":" << place.line() << ": the expectation failed\n";
  std::abort();
}

void expect_success(ovb_error* error, std::source_location place) {
  if (error != nullptr) std::cerr << ovb_error_message(error) << "\n";
  expect(error == nullptr, place);
}

int32_t code_of(ovb_error* error) { return ovb_error_code(Owned<ovb_error, ovb_error_free>(error).get()); }

std::string take(char* text) { return Owned<char, ovb_text_free>(text).get(); }

OwnedModel load(const std::filesystem::path& path, const std::string& options) {
  ovb_model* model = nullptr;
  expect_success(ovb_model_load(path.c_str(), options.c_str(), &model));
  return OwnedModel(model);
}

const std::filesystem::path& scratch_folder() {
  static const std::filesystem::path folder = [] {
    std::string name = std::filesystem::temp_directory_path() / "ovbridge-XXXXXX";
    expect(mkdtemp(name.data()) != nullptr);
    return name;
  }();
  [[maybe_unused]] static const int removal = std::atexit([] { std::filesystem::remove_all(folder); });
  return folder;
}

ovb_tensor describe(const Floats& values) {
  const auto address = reinterpret_cast<uintptr_t>(values.data());
  return {address, address, const_cast<float*>(values.data()), 0, OVB_DTYPE_FLOAT32, 1, {std::ssize(values)}, {1}};
}

Floats ramp(size_t size, float start) {
  Floats values(size);
  std::iota(values.begin(), values.end(), start);
  return values;
}

Host::Host(const std::string& options) {
  ovb_function* function = nullptr;
  expect_success(ovb_function_create(options.c_str(), "", nullptr, &function));
  function_.reset(function);
}

Floats Host::eager(const Floats& x) const {
  Floats y(x.size());
  std::ranges::transform(x, y.begin(), [&](float value) { return std::max(value * weight_[0], 0.0F); });
  return y;
}

OwnedTrace Host::record(const Floats& x, const Floats& y, bool for_export) const {
  const Floats product(x.size());  // Only the values of externals and outputs are read.
  const std::vector externals = {describe(x), describe(weight_)};
  const ovb_tensor output = describe(y);
  const std::string beginning = Json{{"inputs", Json::array({{{"name", "x"}}})}, {"export", for_export}}.dump();
  ovb_trace* trace = nullptr;
  expect_success(ovb_trace_begin(function(), 0, beginning.c_str(), externals.data(), 1, &trace));
  if (trace == nullptr) return {};
  record_op(trace, R"({"op": "aten::mul", "args": {"self": {"tensor": 0}, "other": {"tensor": 1}}})", externals,
            describe(product));
  record_op(trace, R"({"op": "aten::relu", "args": {"self": {"tensor": 0}}})", {describe(product)}, output);
  ovb_needs needs{};
  expect_success(ovb_trace_outputs(trace, &output, 1, &needs));
  expect_success(ovb_trace_finish(trace, R"({"names": ["y"], "structure": "", "watched": [1]})", externals.data(), 2));
  return OwnedTrace(trace);
}

bool Host::replay(int64_t ticket, const Floats& x, Floats& y) const {
  ovb_plan* plan = nullptr;
  expect_success(ovb_function_plan(function(), ticket, &plan));
  if (plan == nullptr) return false;
  const Owned<ovb_plan, ovb_plan_free> owner(plan);
  char* json = nullptr;
  expect_success(ovb_plan_json(plan, &json));
  const Json document = Json::parse(take(json));
  expect(document["steps"].size() == 1);
  const std::array tensors = {describe(x), describe(y)};
  std::vector<int64_t> sizes(document["size_count"].get<size_t>());
  expect_success(ovb_plan_sizes(plan, tensors.data(), 1, sizes.data()));
  std::array data = {tensors[0].data, tensors[1].data};
  const int32_t code =
      code_of(document["direct"].get<bool>() ? ovb_plan_run(plan, data.data())
                                             : ovb_plan_step(plan, 0, sizes.data(), tensors.data(), 2));
  expect(code == 0 || code == OVB_CODE_CHECK_FAILED);
  return code == 0;
}

Floats Host::call(const Floats& x) const {
  const ovb_tensor input = describe(x);
  Floats replayed(x.size());
  ovb_decision decision{};
  for (int64_t attempt = 0; decision.action == OVB_ACTION_REPLAY; ++attempt) {
    expect_success(ovb_function_select(function(), 0, &input, 1, attempt, &decision));
    if (decision.action == OVB_ACTION_REPLAY && replay(decision.ticket, x, replayed)) return replayed;
  }
  Floats y = eager(x);
  const OwnedTrace trace = decision.action == OVB_ACTION_TRACE ? record(x, y, false) : nullptr;
  if (trace == nullptr) return y;
  expect_success(ovb_function_submit(function(), trace.get(), nullptr, 0, &decision));
  while (decision.action == OVB_ACTION_VERIFY) {
    const char* failure = replay(decision.ticket, x, replayed) ? nullptr : "a check failed";
    const ovb_tensor result = describe(replayed);
    expect_success(ovb_function_verify(function(), trace.get(), &result, 1, failure, &decision));
  }
  char* json = nullptr;
  expect_success(ovb_function_poll(function(), &json));
  take(json);
  return y;
}

void Host::export_to(const Floats& x, const std::filesystem::path& path) const {
  const Floats y = eager(x);
  const ovb_tensor input = describe(x);
  ovb_draft* draft = nullptr;
  expect_success(ovb_trace_export(record(x, y, true).get(), nullptr, 0, &input, 1, path.c_str(), &draft));
  expect_success(ovb_draft_publish(draft));
  ovb_draft_free(draft);
}

int64_t Host::replays() const {
  ovb_report* report = nullptr;
  char* json = nullptr;
  expect_success(ovb_function_report(function(), &report));
  expect_success(ovb_report_json(report, &json));
  ovb_report_free(report);
  return Json::parse(take(json)).at("replays");
}

}  // namespace ovb::test
