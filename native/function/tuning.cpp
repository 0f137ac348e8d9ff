// Takes a plan through the accuracy gate, with the host's trials on the traced inputs as its measurements.
#include "plan/tuning.h"

#include "function/function.h"

namespace ovb::function {

void Function::rehearse(std::shared_ptr<precision::Gate> gate) {
  const std::lock_guard lock(mutex_);
  if (!contexts_.empty()) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a function that has not been called yet.");
  tuner_ = std::make_shared<precision::Tuner>(std::move(gate));
  reporter_ = plan::Reporter::muted();
  // The function that it stands for raises the errors, and writes the files.
  options_.fallback = true;
  options_.profile = false;
  options_.dump_dir.clear();
}

bool Function::is_tuning(const Attempt& attempt) {
  return attempt.gate != nullptr && !attempt.gate->verdict() && !attempt.gate->terms().rehearsal;
}

void Function::open_gate(Attempt& attempt) const {
  const trace::Trace& trace = *attempt.candidate.value().trace;
  const bool has_ended_in_float = attempt.gate != nullptr && attempt.gate->verdict();
  if (!has_ended_in_float && !plan::is_quantized(trace))
    attempt.gate = tuner_->open_gate(!trace.gradients.empty(), input_tensors(*attempt.trace));
}

Decision Function::judge(Attempt& attempt, std::span<const Tensor> results, const std::optional<std::string>& failure) {
  precision::Gate& gate = *attempt.gate;
  if (failure)
    gate.give_up("A plan is in f32 because its trial in a lower precision failed: " + *failure);
  else
    gate.judge(plan::trial_error(*attempt.trace, attempt.trace->results, results));
  if (!gate.verdict()) {
    const std::lock_guard lock(mutex_);
    on_trial_ = attempt.candidate;
    return {OVB_ACTION_VERIFY, attempt.candidate.value().ticket};
  }
  if (gate.precision() == Precision::f32) return build(attempt);  // It has to meet the stricter check.
  publish(attempt);
  return {};
}

}  // namespace ovb::function
