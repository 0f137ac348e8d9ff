// What a plan runs for a region.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "runtime/counters.h"

namespace ovb::runtime {

class Runnable {
 public:
  Runnable() = default;
  Runnable(const Runnable&) = delete;
  Runnable& operator=(const Runnable&) = delete;
  virtual ~Runnable() = default;

  // Safe from any number of threads. Tensors are row-major, in the network's order, and are not kept.
  // The caller has checked the inputs' types and limits, and has allocated the outputs at their exact sizes.
  virtual void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const = 0;

  virtual bool is_profiled() const = 0;
  virtual std::vector<Counter> counters() const = 0;
};

}  // namespace ovb::runtime
