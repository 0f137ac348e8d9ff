#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>

#include "tap/arguments.h"
#include "tap/programs.h"
#include "tap/reads.h"
#include "tap/state.h"

namespace ovb::tap {

using TraceHandle = Owned<ovb_trace, ovb_trace_free>;

// Reports one thread's ops to a trace of the core, and keeps the tensors that the core asks for.
// Whatever goes wrong while it records abandons the trace: the call itself always runs as it would have.
class Recorder {
 public:
  Recorder(TraceHandle trace, std::shared_ptr<const State> state, int64_t context, Tensors inputs, bool trains);

  void start();
  void stop();
  void enter(Place place);
  void abandon(const std::string& reason_json);
  void give_up(const std::string& op, const std::string& cause, const std::string& remedy);
  void finish(Json details, Tensors outputs, bool rebinds);
  void undo();

  // Ends a step: does what loss.backward() does, and makes the gradients outputs of the trace.
  void backward(const at::Tensor& loss);
  bool trains() const { return trains_; }

  // Verifies each plan that the core offers, and returns its last decision.
  ovb_action submit(std::vector<ovb_trace*> side_traces, ovb_function* function, Programs& programs);
  ovb_draft* draft(std::vector<ovb_trace*> side_traces, const char* path);

  std::vector<at::Tensor> inputs_before() const;  // As the call was given them.
  std::vector<at::Tensor> used_state() const;     // The model's tensors that it read.

  ovb_trace* trace() const { return trace_.get(); }

  // The calls of the host's code, before composite ops are decomposed.
  void see_call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  // The ops below autograd.
  void record(const c10::OperatorHandle& op, torch::jit::Stack& stack, const std::function<void()>& run);

 private:
  // Whose backward pass is running, if one is.
  enum class Backward : uint8_t { unexpected, speculative, real };

  struct Call {
    std::vector<at::Tensor> tensors;
    std::vector<at::Tensor> written;
    std::vector<std::string> writes;  // The names of the written arguments.
  };

  void attempt(const std::string& op, const std::function<void()>& body);
  bool admit(const std::string& op, Tensors tensors);
  bool is_new(const at::Tensor& tensor) const { return !reads_.knows(tensor); }
  void refuse_outsider(const std::string& op);
  const Place& place_of(Tensors tensors) const;

  void keep_original(const at::Tensor& written);
  void announce(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, Call& call);
  void conclude(const c10::OperatorHandle& op, const Call& call, c10::ArrayRef<c10::IValue> returns, double seconds);
  void read(const std::string& op, const at::Tensor& tensor);
  void read(const std::string& op, const ovb_tensor& described, Tensors tensor);
  void on_access(const Reads::Access& access);
  void capture(const ovb_needs& needs, Tensors tensors, const std::vector<int64_t>& literals = {});

  std::vector<at::Tensor> externals_before() const;
  bool needs_gradients() const;
  void check_gradients(bool rebinds);
  void record_passes(const Differentiation& found);
  void record_pass(Stage& stage);
  std::optional<std::vector<size_t>> weights_behind(const at::Tensor& loss);
  ovb_decision verify(ovb_function* function, int64_t ticket);

  TraceHandle trace_;
  std::shared_ptr<const State> state_;
  int64_t context_;
  size_t input_count_;
  bool trains_;
  bool grad_mode_;
  std::vector<bool> inputs_require_grad_;
  bool abandoned_ = false;
  bool drew_ = false;  // From a generator.
  Place place_;
  const void* backward_node_ = nullptr;
  Backward backward_ = Backward::unexpected;

  std::vector<at::Tensor> externals_;
  std::vector<at::Tensor> outputs_;
  HostValues host_values_;
  Generators generators_;
  Reads reads_;
  std::map<int64_t, Mark> weights_;  // By external.

  Originals originals_;  // Of the externals that were written.

  std::vector<Stage> stages_;
  std::vector<std::vector<at::Tensor>> seeds_;  // By stage.
  std::vector<at::Tensor> pass_gradients_;      // The core compares with them.
  std::vector<at::Tensor> step_gradients_;
  std::vector<size_t> trained_;  // The captured tensor that each of those belongs to.

  // A weak reference keeps an object's address, which is its id, from being reused.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> seen_tensors_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> seen_storages_;
};

}  // namespace ovb::tap
