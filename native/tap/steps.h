#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

#include "tap/arguments.h"

namespace ovb::tap {

// A plan of the core, in the form in which the tap steps through it. Immutable.
class Steps {
 public:
  class Run;

  Steps(ovb_function* function, int64_t ticket);  // Empty if the ticket has no plan.
  explicit Steps(ovb_plan* plan);                 // Takes ownership.

  bool empty() const { return !plan_; }
  bool direct() const { return direct_; }
  bool random() const { return random_; }
  const std::vector<int64_t>& folded() const { return folded_; }
  const std::vector<std::shared_ptr<const Steps>>& passes() const { return passes_; }

 private:
  struct Extent {
    int64_t value;
    bool symbolic;  // Then `value` is a position in the call's sizes.
  };
  struct Allocation {
    int64_t slot;
    c10::ScalarType dtype;
    std::vector<Extent> sizes;
    std::vector<Extent> strides;
  };
  struct Step {
    std::vector<int64_t> release;
    std::vector<int64_t> inputs = {};
    std::vector<Allocation> outputs = {};
    std::optional<c10::OperatorHandle> op = {};
    Json arguments = {};
    std::vector<int64_t> results = {};
  };

  static Step parse(const Json& json);

  Owned<ovb_plan, ovb_plan_free> plan_;
  std::vector<Step> steps_;
  std::vector<int64_t> folded_;
  std::vector<int64_t> outputs_;
  std::vector<int64_t> verify_;
  std::vector<int64_t> saved_;
  std::vector<std::shared_ptr<const Steps>> passes_;
  size_t slot_count_ = 0;
  size_t size_count_ = 0;
  size_t commit_ = 0;
  bool direct_ = false;
  bool random_ = false;
};

// One call's way through a plan.
class Steps::Run {
 public:
  // A backward pass takes the saved tensors and the seeds, and its sizes from the inputs of the call.
  Run(const Steps& steps, Tensors inputs, Tensors captured, const HostValues& host_values, Tensors call_inputs);

  // The steps that the caller cannot see. With `by_address`, the plan is direct and the inputs are laid out as traced.
  void prepare(bool by_address);
  std::vector<at::Tensor> verified() const { return gather(steps_.verify_); }
  std::vector<at::Tensor> saved() const { return gather(steps_.saved_); }
  std::vector<at::Tensor> commit();

 private:
  const at::Tensor& slot(int64_t index) const;
  void fill(int64_t index, at::Tensor tensor);
  std::vector<at::Tensor> gather(const std::vector<int64_t>& slots) const;
  void run(size_t index, bool by_address);
  void run_core(size_t index, bool by_address);
  void run_op(const Step& step);

  const Steps& steps_;
  Tensors inputs_;
  Tensors captured_;
  const HostValues& host_values_;
  std::vector<int64_t> sizes_;
  c10::SmallVector<at::Tensor, 8> locals_;  // The slots after the externals.
};

}  // namespace ovb::tap
