#include "precision/tuner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/precision.h"
#include "runtime/devices.h"

namespace ovb::precision {
namespace {

// As in a warm-up. Any weights give the same products then, so no error shows.
bool are_zeros(std::span<const Tensor> inputs) {
  return !inputs.empty() && std::ranges::all_of(inputs, [](const Tensor& input) {
    return is_float(dtype(input)) && range_of(input).magnitude() == 0;
  });
}

}  // namespace

Gate::Terms first_terms(const Options& options, bool calibrated, bool trains) {
  Gate::Terms terms{.max_error = options.max_error, .timed = options.precision == Precision::automatic};
  for (const Precision precision :
       {Precision::int8, Precision::bf16, Precision::f16, Precision::int8_weights, Precision::int4_weights}) {
    if (!terms.timed && precision != options.precision) continue;
    std::string obstacle;
    if (precision == Precision::bf16 || precision == Precision::f16) {
      if (!runtime::computes_in(options.device, precision == Precision::bf16 ? DType::bf16 : DType::f16))
        obstacle = text("This ", options.device, " has no ", name(precision), " arithmetic.");
    } else if (trains) {
      obstacle = text(name(precision), " does not apply to training.");
    } else if (precision == Precision::int8 && !calibrated) {
      obstacle = "int8 needs `calibration`.";
    }
    if (obstacle.empty())
      terms.candidates.push_back({precision});
    else
      terms.notes.push_back(obstacle);
  }
  return terms;
}

void Tuner::adopt(std::optional<Finding> finding) {
  const std::scoped_lock lock(mutex_);
  wants_ = false;
  is_out_of_data_ = !finding;
  if (is_out_of_data_) return;
  finding_ = std::move(finding);
  is_stale_ = false;
}

void Tuner::weights_changed() {
  const std::scoped_lock lock(mutex_);
  is_stale_ = finding_.has_value();
}

void Tuner::require_calibration() const {
  const std::scoped_lock lock(mutex_);
  if (options_.precision != Precision::int8 || finding_ || is_out_of_data_ || rehearsal_ != nullptr) return;
  throw Error(OVB_CODE_INVALID_ARGUMENT,
              "The precision int8 needs sample inputs, but found no `calibration`. Pass a few hundred typical "
              "inputs, or use int8-weights, which needs none.");
}

std::shared_ptr<Gate> Tuner::open_gate(bool trains, std::span<const Tensor> inputs) const {
  if (rehearsal_ != nullptr) return rehearsal_;
  if (options_.precision == Precision::f32) return nullptr;
  const std::scoped_lock lock(mutex_);
  const bool is_spent = is_out_of_data_ && (is_stale_ || !finding_);
  if (!finding_ || trains || is_spent) {
    Gate::Terms terms = first_terms(options_, false, trains);
    if (is_spent && !trains) {
      terms.notes.emplace_back(
          "The weights have changed, and `calibration` was an iterator that is used up. Pass a "
          "list or a DataLoader, which can be read again.");
    }
    if (!terms.candidates.empty() && std::isfinite(terms.max_error) && are_zeros(inputs)) {
      terms.candidates.clear();
      terms.notes.emplace_back(
          "The traced inputs are all zeros, which hide the error of a lower precision. Begin with typical inputs, or "
          "pass `calibration`.");
    }
    return std::make_shared<Gate>(options_, std::move(terms));
  }
  return std::make_shared<Gate>(options_, Gate::Terms{.candidates = {finding_->verdict.recipe},
                                                      .max_error = finding_->plan_error,
                                                      .timed = options_.precision == Precision::automatic,
                                                      .statistics = finding_->statistics});
}

bool Tuner::defers(const Gate& gate) {
  const std::scoped_lock lock(mutex_);
  if (!finding_ || is_out_of_data_ || gate.terms().statistics != finding_->statistics) return false;
  const size_t excused = excused_.size();
  excused_.merge(gate.unobserved());
  if (excused_.size() > excused || (is_stale_ && gate.has_weights())) wants_ = true;
  return wants_;
}

Verdict Tuner::explain(const Gate& gate) const {
  const std::scoped_lock lock(mutex_);
  Verdict verdict = gate.verdict().value();
  if (!finding_ || gate.terms().statistics != finding_->statistics) return verdict;
  const Verdict& calibrated = finding_->verdict;
  const bool is_unchanged = verdict.recipe.precision == calibrated.recipe.precision &&
                            verdict.recipe.in_float == calibrated.recipe.in_float && gate.unobserved().empty();
  if (is_unchanged) return calibrated;
  verdict.notes.insert(verdict.notes.begin(), calibrated.notes.begin(), calibrated.notes.end());
  return verdict;
}

}  // namespace ovb::precision
