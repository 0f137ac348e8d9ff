// The life of functions and models through the C ABI, from one thread and from several. The sanitizers do the rest.
#include <thread>

#include "host.h"

namespace ovb::test {
namespace {

namespace fs = std::filesystem;

constexpr int kThreads = 4;

template <class Work>
void on_threads(const Work& work) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
}

Floats run(const OwnedModel& model, const Floats& x) {
  Floats y(x.size());
  const ovb_tensor input = describe(x);
  const ovb_tensor output = describe(y);
  expect_success(ovb_model_run(model.get(), &input, 1, &output, 1));
  return y;
}

Floats run_sized(const OwnedModel& model, const Floats& x) {
  const ovb_tensor input = describe(x);
  ovb_tensor output{};
  ovb_results* results = nullptr;
  expect_success(ovb_model_run_sized(model.get(), &input, 1, &output, 1, &results));
  const Owned<ovb_results, ovb_results_free> owner(results);
  const auto* first = static_cast<const float*>(output.data);
  return {first, first + output.sizes[0]};
}

// Small tensors are copied, and large ones are lent to OpenVINO.
void the_third_call_is_replayed() {
  for (const size_t size : {5, 20'000}) {
    const Host host;
    for (const float start : {-1.0F, -2.0F, -3.0F})
      expect(host.call(ramp(size, start)) == host.eager(ramp(size, start)));
    expect(host.replays() == 1);
    expect(host.call(ramp(size, 1e20F)) == host.eager(ramp(size, 1e20F)) && host.replays() == 1);
  }
}

void threads_trace_replay_drop_and_report_at_once() {
  const Host host;
  ovb_report* report = nullptr;
  expect_success(ovb_report_start(&report));
  on_threads([&](int thread) {
    for (int call = 0; call < 200 || host.replays() < 100; ++call) {
      const Floats x = ramp(4 + thread % 2, static_cast<float>(thread - call % 7));
      expect(host.call(x) == host.eager(x));
      if (call != 50 * thread) continue;
      char* text = nullptr;
      expect_success(ovb_function_drop(host.function(), 0, 0));
      expect_success(ovb_configure(R"({"enabled": true})"));
      expect_success(ovb_report_json(report, &text));
      expect(take(text).starts_with('{'));
      expect_success(ovb_log_take(&text));
      expect(take(text).starts_with('['));
    }
  });
  ovb_report_free(report);
}

void threads_share_a_loaded_model() {
  const Host host(R"({"overwrite": true})");
  for (const char* name : {"model.xml", "model.blob", "model.xml"}) {
    host.export_to(ramp(10'000, -1), scratch_folder() / name);
    for (const char* options : {"", R"({"optimize_for": "throughput"})"}) {
      const OwnedModel model = load(scratch_folder() / name, options);
      on_threads([&](int thread) {
        const Floats x = ramp(10'000, static_cast<float>(-thread));
        const Floats y = host.eager(x);
        for (int call = 0; call < 5; ++call) expect(run(model, x) == y && run_sized(model, x) == y);
      });
    }
  }
}

void threads_export_and_load_through_one_cache() {
  const fs::path cache = scratch_folder() / "cache";
  on_threads([&](int thread) {
    const Host host;
    const Floats x = ramp(3, -1);
    const fs::path path = scratch_folder() / (std::to_string(thread) + ".xml");
    host.export_to(x, path);
    host.export_to(x, fs::path(path).replace_extension(".onnx"));
    for (int round = 0; round < 2; ++round)
      expect(run(load(path, R"({"device": "HETERO:CPU", "cache_dir": ")" + cache.string() + "\"}"), x) ==
             host.eager(x));
  });
  expect(!fs::is_empty(cache / "ovbridge-cache"));
}

int32_t begin_with_size(const std::string& size) {
  const Floats x(1);
  const ovb_tensor input = describe(x);
  ovb_trace* trace = nullptr;
  const std::string json = R"({"inputs": [{"name": "x", "sizes": [)" + size + "]}]}";
  const int32_t code = code_of(ovb_trace_begin_side(json.c_str(), &input, 1, &trace));
  ovb_trace_free(trace);
  return code;
}

void size_expressions_are_limited() {
  const auto nested = [](const std::string& function, int depth) {
    std::string size = "1";
    for (int i = 0; i < depth; ++i)
      size = "[\"" + function + R"(", ["add", 1, ["symbol", )" + std::to_string(i) + ", 0, 0, 9]], " + size + "]";
    return size;
  };
  expect(begin_with_size(nested("add", 100)) == 0 && begin_with_size(nested("mul", 8)) == 0);
  expect(begin_with_size(nested("add", 300)) == OVB_CODE_INVALID_ARGUMENT);
  expect(begin_with_size(nested("mul", 100)) == OVB_CODE_UNSUPPORTED);
  expect(begin_with_size(R"(["symbol", 1000000000000, 1, 1, 9])") == OVB_CODE_INVALID_ARGUMENT);
  expect(begin_with_size(R"(["floordiv", -9223372036854775808, -1])") == 0);
}

void decompositions_are_limited() {
  ovb_trace* trace = nullptr;
  expect_success(ovb_trace_begin_side(R"({"inputs": []})", nullptr, 0, &trace));
  ovb_needs needs{};
  for (int depth = 0; depth <= 64; ++depth)
    expect((code_of(ovb_trace_call(trace, R"({"op": "a", "args": {}})", nullptr, 0, &needs)) == 0) == (depth < 64));
  ovb_trace_free(trace);
}

void tensors_without_memory_are_refused() {
  uint64_t digest = 0;
  ovb_tensor tensor = describe(Floats(2));
  tensor.data = nullptr;
  expect(code_of(ovb_tensor_digest(&tensor, &digest)) == OVB_CODE_INVALID_ARGUMENT);
  tensor.data = &digest;
  tensor.strides[0] = INT64_MAX;
  expect(code_of(ovb_tensor_digest(&tensor, &digest)) == OVB_CODE_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace ovb::test

int main() {
  using namespace ovb::test;
  the_third_call_is_replayed();
  threads_trace_replay_drop_and_report_at_once();
  threads_share_a_loaded_model();
  threads_export_and_load_through_one_cache();
  size_expressions_are_limited();
  decompositions_are_limited();
  tensors_without_memory_are_refused();
}
