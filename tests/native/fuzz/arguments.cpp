// The readers of what a host passes to the C ABI: options, tensors and the documents of a trace.
#include <array>
#include <cstring>
#include <sstream>

#include "base/error.h"
#include "base/options.h"
#include "base/tensor.h"
#include "host.h"
#include "target.h"

namespace ovb::test {
namespace {

Seeds option_seeds() {
  return {R"({"device": "cpu", "precision": "f32", "fallback": "off", "threads": " 2 ", "optimize_for": "latency"})",
          R"({"dynamic": {"0": {"-1": [1, 64]}}, "disabled_ops": ["torch.ops.aten.relu.default", "a::b; add.Tensor"]})",
          R"({"config": "{\"NUM_STREAMS\": 2}", "metadata": {"é": "x"}, "cache_dir": "~/c", "cache_limit_mb": 1})",
          R"({"precision": "int8", "max_error": 0.01, "enabled": null, "placement": "fastest", "max_regions": 3})"};
}

bool accepts_options(const std::string& json) try {
  Options::parse(json);
  return true;
} catch (const Error& error) {
  expect(error.code() == OVB_CODE_INVALID_ARGUMENT);
  return false;
}

Seeds tensor_seeds() {
  const auto bytes = [](const Tensor& tensor) {
    return std::string(reinterpret_cast<const char*>(&tensor), sizeof tensor);
  };
  return {bytes(row_major(DType::f32, Ints{4}, nullptr)), bytes(row_major(DType::boolean, Ints{0, 2}, nullptr)),
          bytes(permuted(row_major(DType::i64, Ints{2, 3, 4}, nullptr), Ints{2, 0, 1}))};
}

// The core cannot know how much memory lies behind a pointer, so only a tensor that fits in here is given any.
void* memory_for(const Tensor& tensor) {
  constexpr int64_t kReach = 4096;
  alignas(64) static std::array<std::byte, 2 * (kReach + 1) * 16> memory{};
  if (tensor.rank < 0 || tensor.rank > OVB_MAX_RANK) return nullptr;
  double count = 1;
  double reach = 0;
  for (int64_t dim = 0; dim < tensor.rank; ++dim) {
    count *= static_cast<double>(tensor.sizes[dim]);
    reach += std::abs((static_cast<double>(tensor.sizes[dim]) - 1) * static_cast<double>(tensor.strides[dim]));
  }
  return count <= kReach && reach <= kReach ? memory.data() + memory.size() / 2 : nullptr;
}

bool accepts_tensor(const std::string& bytes) {
  // Never destroyed, since the core frees nothing of OpenVINO's once the process exits.
  static const Host& host = *new Host;
  static const ovb_model* const model = [] {
    for (int call = 0; call < 2; ++call) host.call(ramp(4, 0));
    host.export_to(ramp(4, 0), scratch_folder() / "model.xml");
    return load(scratch_folder() / "model.xml").release();
  }();
  Tensor tensor{};
  std::memcpy(&tensor, bytes.data(), std::min(bytes.size(), sizeof tensor));
  tensor.data = memory_for(tensor);
  const Floats y(4);
  const Tensor output = describe(y);
  ovb_decision decision{};
  ovb_trace* trace = nullptr;
  uint64_t digest = 0;
  const std::array codes = {code_of(ovb_tensor_digest(&tensor, &digest)),
                            code_of(ovb_model_run(model, &tensor, 1, &output, 1)),
                            code_of(ovb_model_run(model, &output, 1, &tensor, 1)),
                            code_of(ovb_function_select(host.function(), 0, &tensor, 1, 0, &decision)),
                            code_of(ovb_trace_begin_side(R"({"inputs": [{"name": "x"}]})", &tensor, 1, &trace))};
  ovb_trace_free(trace);
  for (const int32_t code : codes) expect(code == 0 || code == OVB_CODE_INVALID_ARGUMENT);
  return codes[0] == 0;
}

// A line is one call: a letter for the function, a digit for each tensor, a space and the document.
Seeds trace_seeds() {
  return {R"(b0 {"inputs": [{"name": "x", "position": 0}]}
c0 {"op": "aten::permute", "args": {"self": {"tensor": 0}, "dims": [1, 0]}}
r1 {}
c17 {"op": "aten::add_", "overload": "Tensor", "args": {"self": {"tensor": 0}, "other": {"tensor": 1}}, "writes": ["self"], "literals": [1]}
r1 {"seconds": 0.1}
c0 {"op": "aten::split", "args": {"self": {"tensor": 0}, "split_size": 2, "dim": 0}}
r45 {}
c7 {"op": "aten::_local_scalar_dense", "args": {"self": {"tensor": 0}}}
r {}
d3 {"op": "tolist", "module": "a.b", "class": "C"}
o52
f0732 {"names": ["a", "b"], "structure": "s", "watched": [1]})",
          R"(b8 {"inputs": [{"name": "x", "sizes": [["symbol", 0, 3, 1, 64], 4]}], "symbolic": true}
c8 {"op": "aten::celu", "args": {"self": {"tensor": 0}, "a": {"float": "nan"}, "b": {"host": "1j"}, "c": [null, 0.5]}}
c8 {"op": "aten::exp", "args": {"self": {"tensor": 0}, "n": {"size": ["mod", ["mul", ["symbol", 0, 3, 1, 64], 5], 2]}}}
r6 {"sizes": [[["floordiv", ["add", ["symbol", 0, 3, 1, 64], 3], 2], ["min", 4, ["max", 4, 1]]]]}
r06 {"decomposed": true}
o0
f8 {"guards": [{"size": ["le", 2, ["symbol", 0, 3, 1, 64]], "op": "x"}], "sizes": [["eq", 1, true]]})",
          R"(b0 {"inputs": [{"name": "x"}]}
c00 {"op": "aten::equal", "args": {"self": {"tensor": 0}, "other": {"tensor": 1}}}
r {}
o0
s6
c6 {"op": "aten::relu_", "args": {"self": {"tensor": 0}}, "writes": ["self"], "random": true, "varies": false}
r6 {}
g6
f0 {"gradients": [0]})",
          R"(b {"inputs": [], "export": true}
c9 {"op": "aten::resize_", "args": {"self": {"tensor": 0}, "size": [0]}, "writes": ["self"]}
r9 {"failed": true}
a {"op": "x", "module": "", "cause": "c", "remedy": "r"}
f {})"};
}

std::vector<Tensor> tensors_named(std::string_view digits) {
  static std::array<std::array<int64_t, 12>, 4> storages{};
  const auto make = [](uint64_t storage, int64_t offset, const Ints& sizes, DType dtype = DType::f32) {
    Tensor tensor = row_major(dtype, sizes, nullptr);
    tensor.storage = storage + 1;
    tensor.offset = offset;
    if (storage < storages.size()) tensor.data = reinterpret_cast<float*>(storages.at(storage).data()) + offset;
    return tensor;
  };
  static const std::array pool = {make(0, 0, {3, 4}), permuted(make(0, 0, {3, 4}), Ints{1, 0}),
                                  make(0, 0, {12}),   make(0, 4, {4}),
                                  make(0, 0, {2, 4}), make(0, 8, {1, 4}),
                                  make(1, 0, {3, 4}), make(2, 0, {}, DType::i64),
                                  make(4, 0, {3, 4}), make(3, 0, {0})};
  std::vector<Tensor> tensors;
  for (const unsigned char digit : digits) {
    const size_t index = (digit + 2U) % pool.size();  // '0' gives the first.
    tensors.emplace_back(pool.at(index)).id = index + 1;
  }
  return tensors;
}

ovb_error* perform(char function, const std::vector<Tensor>& tensors, const char* json, OwnedTrace& owner) {
  const Tensor* first = tensors.data();
  const int64_t count = std::ssize(tensors);
  ovb_trace* trace = owner.get();
  ovb_needs needs{};
  switch (function) {
    case 'b': {
      ovb_error* error = ovb_trace_begin_side(json, first, count, &trace);
      owner.reset(trace);
      return error;
    }
    case 'c':
      return ovb_trace_call(trace, json, first, count, &needs);
    case 'r':
      return ovb_trace_return(trace, json, first, count);
    case 'd':
      return ovb_trace_read(trace, json, first, &needs);
    case 'a':
      return ovb_trace_abandon(trace, json);
    case 'o':
      return ovb_trace_outputs(trace, first, count, &needs);
    case 's':
      return ovb_trace_backward(trace, first, count);
    case 'g':
      return ovb_trace_gradients(trace, first, count, &needs);
    default:
      return ovb_trace_finish(trace, json, first, count);
  }
}

bool accepts_trace(const std::string& script) {
  OwnedTrace trace;
  bool accepted = true;
  std::istringstream lines(script);
  for (std::string line; std::getline(lines, line);) {
    const size_t space = std::min(line.find(' '), line.size());
    if (space > 0)
      accepted &= code_of(perform(line[0], tensors_named(line.substr(1, space - 1)), line.c_str() + space, trace)) == 0;
  }
  return accepted;
}

}  // namespace

Targets abi_targets() {
  return {{"options", {option_seeds, accepts_options}},
          {"tensor", {tensor_seeds, accepts_tensor}},
          {"trace", {trace_seeds, accepts_trace}}};
}

}  // namespace ovb::test
