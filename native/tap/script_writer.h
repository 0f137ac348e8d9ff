// TorchScript, as libtorch's own tracer records it.
#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include "tap/recorder.h"

namespace ovb::tap {

// Traces the calling thread from its construction until it is finished or destroyed.
class ScriptWriter {
 public:
  // `names` has the dotted name of each weight. `recorded` is the same call, made earlier.
  ScriptWriter(ovb_draft* draft, const Recorder& recorded, const Json& names, Tensors weights, Tensors inputs);
  ScriptWriter(const ScriptWriter&) = delete;
  ScriptWriter& operator=(const ScriptWriter&) = delete;
  ~ScriptWriter();

  // Writes the draft, and from then on stands for the module that reading it back gives.
  void finish(Tensors outputs);
  // Throws CoreError unless the module gives the results of that call.
  void check(const Recorder& call);

 private:
  void add_weight(const std::string& name, const at::Tensor& weight);
  void add_input(const Json& described, const at::Tensor& input);
  void require(torch::jit::Value* condition, const std::string& message);

  ovb_draft* draft_;
  Json description_;
  torch::jit::Module module_{c10::QualifiedName("__torch__.Model")};
  std::shared_ptr<torch::jit::tracer::TracingState> state_ = std::make_shared<torch::jit::tracer::TracingState>();
};

}  // namespace ovb::tap
