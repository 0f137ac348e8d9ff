// Splits the trace of a call and its backward passes into a plan for the call and a plan for each pass.
#pragma once

#include <deque>

#include "plan/plan.h"

namespace ovb::train {

// All parts keep the trace's numbers for nodes and values, so one set of lessons serves them.
class Backward {
 public:
  // Lowers the passes, of which there may be none.
  Backward(const trace::Trace& whole, const Options& options, const plan::Lessons& lessons);

  // The call alone. Its results end with the values that the passes read.
  const trace::Trace& forward() const { return forward_ ? *forward_ : *whole_; }
  // What the call's regions decline, and then what the passes do.
  std::vector<Fallback> declined(const plan::Regions& forward) const;

  // Compiles the passes, and makes them part of the program that was assembled from `forward()`.
  void attach(plan::Program& program, trace::Signature& signature,
              const std::shared_ptr<const plan::Reporter>& reporter, const std::shared_ptr<precision::Gate>& gate);

 private:
  const trace::Trace* whole_;
  const Options* options_;
  std::optional<trace::Trace> forward_;
  size_t saved_count_ = 0;
  Ints viewed_;
  std::deque<trace::Trace> passes_;
  std::deque<plan::Regions> regions_;
};

}  // namespace ovb::train
