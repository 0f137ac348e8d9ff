// Judges a plan's trial on the traced inputs: it is published, built again with what the trial has shown, or rejected.
#include <algorithm>

#include "base/distance.h"
#include "function/function.h"
#include "plan/compiler.h"
#include "plan/inference_failure.h"
#include "plan/tuning.h"
#include "train/gradient_check.h"

namespace ovb::function {
namespace {

constexpr int kMaxAmendments = 8;
constexpr int kMaxUnlikeGradients = 3;

// Takes in the checks that the trial has failed. Gives whether another plan should be built.
bool amend(Attempt& attempt) {
  const plan::Lessons learnt = attempt.candidate.value().plan->trial_lessons();
  if ((learnt.on_host.empty() && learnt.unlimited.empty()) || attempt.amendments++ >= kMaxAmendments) return false;
  attempt.lessons.on_host.insert(learnt.on_host.begin(), learnt.on_host.end());
  attempt.lessons.unlimited.insert(learnt.unlimited.begin(), learnt.unlimited.end());
  return true;
}

struct Mismatch {
  std::string cause;
  bool is_gradient = false;
};

std::optional<Mismatch> first_mismatch(const trace::Trace& trace, std::span<const Tensor> results, double max_error) {
  // A value near the middle of a quantizer's step may round either way.
  if (plan::is_quantized(trace) && plan::trial_error(trace, trace.results, results) <= max_error) return std::nullopt;
  const train::GradientCheck check(trace);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto why = check.difference(results[i], trace.results[i]))
      return Mismatch{text("result ", i, " is not eager's: ", *why), trace.gradients.contains(trace.results[i].value)};
  }
  return std::nullopt;
}

// Whether the results are so close to eager's that those of later calls will keep the promise too.
bool has_margin(std::span<const Tensor> results, const std::vector<trace::Result>& expected) {
  constexpr double kMostError = 5e-5;  // Half of the promise.
  return std::ranges::equal(results, expected, [](const Tensor& actual, const trace::Result& result) {
    return dtype(actual) != DType::f32 || relative_error(actual, result.eager) <= kMostError;
  });
}

// The plugin has faults at some shapes that only shards have.
bool has_shards(const plan::Plan& plan) {
  return plan.program().compiler->has_shards() ||
         std::ranges::any_of(plan.program().backward, [](const auto& pass) { return has_shards(*pass); });
}

}  // namespace

Decision Function::verify(Attempt& attempt, std::span<const Tensor> results, std::optional<std::string> failure) {
  if (!attempt.candidate || !attempt.candidate->plan) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a trace whose plan waits to be verified.");
  }
  {
    const std::lock_guard lock(mutex_);
    on_trial_.reset();
  }
  if (const auto fault = plan::take_inference_failure(); fault && failure) {
    if (!has_shards(*attempt.candidate->plan)) return reject(attempt, inference_fallback(*fault));
    attempt.lessons.plain = true;
    return build(attempt);
  }
  if (amend(attempt)) return build(attempt);
  if (!failure && results.size() != attempt.trace->results.size()) failure = "it has other results than eager";
  return is_tuning(attempt) ? judge(attempt, results, failure) : check(attempt, results, std::move(failure));
}

// Without a gate, the plan must give eager's results.
Decision Function::check(Attempt& attempt, std::span<const Tensor> results, std::optional<std::string> failure) {
  if (const auto mismatch = failure ? std::nullopt : first_mismatch(*attempt.trace, results, options_.max_error)) {
    if (mismatch->is_gradient && try_another_batch(attempt)) return {};
    failure = mismatch->cause;
  }
  const plan::Plan& plan = *attempt.candidate.value().plan;
  const bool rounds_differently = plan.program().compiler->rounds_differently();
  if (failure ? rounds_differently || has_shards(plan)
              : rounds_differently && !has_margin(results, attempt.trace->results)) {
    attempt.lessons.plain = true;
    return build(attempt);
  }
  if (failure) {
    return reject(attempt, {.cause = "the compiled program failed its check against eager: " + *failure,
                            .remedy = "find the op with disabled_ops; the model may be too sensitive to rounding"});
  }
  publish(attempt);
  return {};
}

// With a small batch, one value on the other side of a kink can move all the gradients before it.
bool Function::try_another_batch(const Attempt& attempt) {
  const std::lock_guard lock(mutex_);
  Context& known = context(attempt.context);
  if (++known.unlike_gradients >= kMaxUnlikeGradients) return false;
  known.pending.push_back({attempt.ticket, attempt.trace});
  return true;
}

}  // namespace ovb::function
