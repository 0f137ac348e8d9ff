#pragma once

#include "trace/trace.h"

namespace ovb::train {

// Judges a plan's results against those of a trace. For a gradient, two more causes of a difference are no fault: one
// that is zero in theory, as that of a bias before a batch norm is, holds only rounding noise; and a value within
// rounding of a kink, as at ReLU's zero or a tie in pooling, moves a few elements by much. A running mean may be zero
// in theory too, where one batch norm leads into the next. Its noise is judged by the deviation that goes with it.
class GradientCheck {
 public:
  explicit GradientCheck(const trace::Trace& trace);

  std::optional<std::string> difference(const Tensor& actual, const trace::Result& expected) const;

 private:
  const trace::Trace* trace_;
  double largest_ = 0;                   // Among all gradients.
  std::map<ValueId, Tensor> variances_;  // By the running mean.
};

}  // namespace ovb::train
