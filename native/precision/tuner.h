// What a model and its children know about their precision. Each new plan gets its gate here.
#pragma once

#include <atomic>
#include <mutex>

#include "precision/gate.h"

namespace ovb::precision {

// A model is at fault if it is this much worse than the same recipe was on any sample that the gate has seen.
inline constexpr double kSpread = 1.5;

// What a calibration has found.
struct Finding {
  Verdict verdict;
  std::shared_ptr<Statistics> statistics;
  double plan_error = 0;  // What a plan may cost on its own traced inputs, which are too few to judge the recipe by.
};

// The terms of a search that knows nothing yet.
Gate::Terms first_terms(const Options& options, bool calibrated, bool trains);

class Tuner {
 public:
  explicit Tuner(Options options) : options_(std::move(options)) {}
  // All plans share this gate, and leave it to a calibration.
  explicit Tuner(std::shared_ptr<Gate> rehearsal) : options_(rehearsal->options()), rehearsal_(std::move(rehearsal)) {}

  const Options& options() const { return options_; }
  bool wants_calibration() const { return wants_ && options_.precision != Precision::f32 && rehearsal_ == nullptr; }
  // Without a finding, the host has no data left.
  void adopt(std::optional<Finding> finding);
  void weights_changed();

  // Throws Error(OVB_CODE_INVALID_ARGUMENT) if the precision needs a calibration that the host has not made.
  void require_calibration() const;
  // Null where float32 was asked for. `inputs` are those of the traced call.
  std::shared_ptr<Gate> open_gate(bool trains, std::span<const Tensor> inputs) const;
  // Whether a plan with the layers that the gate has met must wait for a new calibration.
  bool defers(const Gate& gate);
  // What a report says of a plan that the gate has decided on.
  Verdict explain(const Gate& gate) const;

 private:
  Options options_;
  std::shared_ptr<Gate> rehearsal_;
  std::atomic<bool> wants_ = true;
  mutable std::mutex mutex_;
  std::optional<Finding> finding_;
  bool is_stale_ = false;
  bool is_out_of_data_ = false;
  std::set<Key> excused_;  // Layers for whose sake a calibration has been made already.
};

}  // namespace ovb::precision
