#pragma once

#include <map>
#include <mutex>

#include "tap/autograd_graph.h"
#include "tap/mark.h"
#include "tap/state.h"
#include "tap/steps.h"

namespace ovb::tap {

// What the tap keeps under a ticket: the captured tensors, and the plan once there is one. Safe to share.
class Program {
 public:
  struct Traced {
    int64_t ticket;
    int64_t context;
    std::shared_ptr<const State> state;
    std::vector<at::Tensor> captured;
    HostValues host_values;
    std::vector<bool> differentiable = {};  // By output.
    std::vector<Stage> stages = {};
    std::vector<c10::Storage> written = {};
    std::vector<size_t> trained = {};  // In a step, the captured tensors whose gradients are the last outputs.
  };

  // All but the outputs serve a later backward pass.
  struct Result {
    std::vector<at::Tensor> outputs;
    std::vector<at::Tensor> saved;
    Originals earlier;  // What the call has overwritten.
    Generators generators;
  };

  // `weights` has a mark for each watched external.
  Program(Traced traced, std::map<int64_t, Mark> weights)
      : traced_(std::make_shared<const Traced>(std::move(traced))), watched_(std::move(weights)) {}

  const Traced& traced() const { return *traced_; }
  const std::shared_ptr<const Traced>& shared_traced() const { return traced_; }

  // Loads the plan, unless it is loaded. False if the core has none.
  bool load(ovb_function* function, size_t input_count);
  const Steps& steps() const { return *steps_; }

  // Whether the folded weights still have the values that the plan copied.
  bool weights_hold();

  // Nothing if a step failed, in which case nothing has changed.
  std::optional<Result> run(Tensors inputs, bool by_address) const;

 private:
  struct Folded {
    const at::Tensor& tensor;
    Mark mark;
    std::optional<uint64_t> digest;  // Unknown if the mark was lost before the plan was loaded.
  };

  const std::shared_ptr<const Traced> traced_;
  std::mutex mutex_;
  std::atomic<bool> loaded_ = false;
  std::map<int64_t, Mark> watched_;
  std::vector<Folded> folded_;
  std::optional<Steps> steps_;
};

}  // namespace ovb::tap
