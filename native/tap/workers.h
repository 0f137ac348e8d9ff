// Data-parallel training, through libtorch's own gloo process group.
#pragma once

#include <mutex>

#include "tap/core.h"

namespace c10d {
class Backend;
}

namespace ovb::tap {

// Every worker makes the same calls, in the same order, on tensors of the same sizes. After a failure the connections
// are closed, so that the workers that wait for this one fail too.
class Workers {
 public:
  explicit Workers(const Json& settings);  // See ovb_tap_workers_join.
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void broadcast(Tensors tensors);
  void average(Tensors tensors);
  // A gradient that only some workers have counts as zero on the others.
  void average_gradients(Tensors weights);
  void barrier();

 private:
  enum class Exchange : uint8_t { broadcast, average, barrier };

  void exchange(Exchange kind, Tensors tensors);
  void agree_on(Exchange kind, Tensors tensors);
  void exchange_alike(Exchange kind, Tensors tensors);

  std::mutex mutex_;
  int rank_;
  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace ovb::tap
