// From a finished trace to a published plan: confirm it, generalise it and compile it.
#include <algorithm>
#include <utility>

#include "function/function.h"
#include "plan/tuning.h"
#include "trace/compare.h"
#include "trace/generalise.h"
#include "trace/pins.h"
#include "train/backward.h"

namespace ovb::function {
namespace {

using trace::Divergence;
using trace::Signature;
using trace::Trace;

constexpr size_t kMaxPending = 8;
constexpr size_t kMaxPlans = 12;          // Each holds its own copy of the weights.
constexpr size_t kPlansWithoutProof = 2;  // As for a full batch and the last one.
constexpr size_t kMaxConfirmedShapes = 1 << 16;
constexpr int kWeightChangesBeforeUnfolding = 3;
// A branch has few paths, and each may earn its plan. Other values seldom come back.
constexpr double kMaxMisses = 10;
constexpr double kCostOfDataMiss = 3;

// Why `known` is not the program that `fresh` shows, if it is not.
std::optional<Divergence> compare_at(const Variant& known, const Trace& fresh) {
  return compare(*known.trace, Signature(*known.trace).symbols(input_tensors(fresh)), fresh);
}

bool has_dense_inputs(const Trace& trace, const plan::Program& program) {
  const auto* step = std::get_if<plan::CoreStep>(&program.steps.front().work);
  return step != nullptr && std::ranges::all_of(step->inputs, [&](const plan::CoreStep::Input& input) {
           return is_dense(trace.externals.at(static_cast<size_t>(input.slot)).tensor);
         });
}

}  // namespace

std::optional<Attempt> Function::begin(int64_t key, const std::vector<trace::Input>& inputs,
                                       std::span<const Tensor> tensors, bool symbolic_host, Code code, bool sideless) {
  Request declared = sideless ? Request() : declared_request(options_, inputs, tensors, symbolic_host, false);
  const std::lock_guard lock(mutex_);
  // The sizes of a captured graph are declared by its host, not by a user who may have mistyped them.
  if (tickets_ == 0 && code != Code::pure) require_declared_input(options_, inputs);
  if (tracing_.exchange(true)) return std::nullopt;
  on_trial_.reset();
  Context& known = context(key);
  Request request =
      known.shapes.traced(tensors, declared, symbolic_host, !std::ranges::all_of(known.variants, &Variant::is_dynamic));
  // Later traces are of other values or paths, which must come back before they are worth a compile.
  const bool trusted =
      code == Code::graph ? known.variants.size() < kPlansWithoutProof : code == Code::pure && tickets_ == 0;
  return Attempt{key, ++tickets_, symbolic_host, trusted ? std::move(declared) : std::move(request), trusted, code};
}

Decision Function::retreat(Attempt& attempt, Fallback reason) {
  if (reason.module.empty()) reason.module = module_;
  {
    const std::lock_guard lock(mutex_);
    Context& known = context(attempt.context);
    known.variants.clear();
    known.pending.clear();
    known.verdict = OVB_ACTION_RETREAT;
    known.reason = {{}, {reason}};
    on_trial_.reset();
  }
  fall_back(std::move(reason));
  return {OVB_ACTION_RETREAT};
}

Decision Function::submit(Attempt& attempt, std::span<const std::shared_ptr<const Trace>> side_traces) {
  reporter_->traced();
  const Trace& trace = *attempt.trace;
  if (!trace.passes.empty() || !trace.gradients.empty()) race_.note_training();
  if (attempt.code == Code::graph && !trace.gradients.empty()) race_.note_steps();
  if (trace.abandoned) return retreat(attempt, *trace.abandoned);
  if (trace.gradients.empty() && !plan::is_quantized(trace)) tuner_->require_calibration();
  {
    const std::lock_guard lock(mutex_);
    const std::vector<Tensor> inputs = input_tensors(trace);
    Context& known = context(attempt.context);
    for (Variant& variant : known.variants) {
      const bool unconfirmed = variant.confirmed && !variant.confirmed->contains(all_sizes(inputs));
      if (!unconfirmed || !variant.plan->signature().accepts(inputs) || compare_at(variant, trace)) continue;
      if (variant.confirmed->size() >= kMaxConfirmedShapes) variant.confirmed->clear();
      variant.confirmed->insert(all_sizes(inputs));
      return {};
    }
    ++known.traces;
  }
  if (!attempt.request.sizes.empty()) {
    if (const std::optional<Decision> decision = generalise(attempt, side_traces)) return *decision;
  }
  return match(attempt);
}

std::optional<Decision> Function::generalise(Attempt& attempt,
                                             std::span<const std::shared_ptr<const Trace>> side_traces) {
  const Trace& trace = *attempt.trace;
  const std::vector<Tensor> inputs = input_tensors(trace);
  std::vector<std::shared_ptr<const Trace>> samples(side_traces.begin(), side_traces.end());
  const bool guessed = !attempt.symbolic_host && !attempt.request.declared;
  {
    const std::lock_guard lock(mutex_);
    Context& known = context(attempt.context);
    if (guessed) {
      samples = {attempt.trace};
      for (const Variant& variant : known.pending) samples.push_back(variant.trace);
      for (const Variant& variant : known.variants) samples.push_back(variant.trace);
      samples = trace::comparable(samples);
      if (samples.empty()) return std::nullopt;
    }
    known.shapes.generalised(inputs);
    // The declared sizes were to share one plan, so the report says what kept this call from the earlier ones.
    for (const Variant& variant : known.variants) {
      if (!attempt.request.declared || variant.plan->signature().accepts(inputs)) continue;
      reporter_->placed({{}, trace::find_pins(*variant.trace, variant.trace->guards)});
    }
  }

  auto general = trace::general_trace(trace, samples, attempt.request.sizes, attempt.symbolic_host);
  if (general->abandoned) {
    // Static plans still serve the calls, so this is worth a mention only to someone who asked for a dynamic one.
    if (attempt.request.declared) reporter_->placed({{}, {*general->abandoned}});
    return std::nullopt;
  }
  attempt.candidate = {attempt.symbolic_host ? -attempt.ticket : attempt.ticket, std::move(general)};
  if (guessed) attempt.candidate->confirmed = {{all_sizes(inputs)}};
  return build(attempt);
}

Decision Function::match(Attempt& attempt) {
  const Trace& trace = *attempt.trace;
  const std::vector<Tensor> inputs = input_tensors(trace);
  attempt.candidate.reset();
  attempt.lessons = {};
  std::optional<Divergence> divergence;
  bool confirmed = false;
  bool hopeless = false;
  {
    const std::lock_guard lock(mutex_);
    Context& known = context(attempt.context);
    // The very first call may have filled a cache, which is no state that keeps changing.
    const auto set_something_up = [&](const Variant& variant) {
      return variant.ticket == 1 && variant.trace->graph.nodes.size() > trace.graph.nodes.size();
    };
    const auto agrees = [&](const Variant& variant) {
      if (variant.is_dynamic() || !Signature(*variant.trace).accepts(inputs)) return false;
      if (attempt.code == Code::graph) return true;
      const std::optional<Divergence> found = compare_at(variant, trace);
      if (found && found->kind == Divergence::Kind::host_state && set_something_up(variant)) return false;
      if (found && (!divergence || found->kind < divergence->kind)) divergence = found;
      return !found;
    };
    // If a plan for this very program exists, it has failed a check on values that eager accepts, or another thread
    // has only just published it.
    const bool outgrown = std::ranges::any_of(known.variants, agrees);
    if (!std::exchange(known.failed_check, false) && outgrown) return {};
    confirmed =
        attempt.trusted || outgrown || std::erase_if(known.pending, agrees) > 0 || known.shapes.wants_static(inputs);
    if (outgrown) {
      known.misses += kCostOfDataMiss;
      divergence = {Divergence::Kind::data,
                    {.cause = "its values keep failing the checks that OpenVINO needs",
                     .remedy = "keep integers below 2^24 and floats finite"}};
    } else if (!confirmed && divergence) {
      known.misses += divergence->kind == Divergence::Kind::branch ? 1 : kCostOfDataMiss;
    }
    hopeless =
        divergence && (known.misses > kMaxMisses || (!confirmed && divergence->kind == Divergence::Kind::host_state));
    if (!confirmed) known.pending.push_back({attempt.ticket, attempt.trace});
    if (known.pending.size() > kMaxPending) known.pending.pop_front();
  }
  if (hopeless) return retreat(attempt, divergence->place);
  if (confirmed) {
    attempt.candidate = {attempt.ticket, attempt.trace};
    return build(attempt);
  }
  // Whoever turned fallback off wants to hear of a decline on the first call.
  if (!options_.fallback) raise_if_no_fallback(plan::Regions(trace, options_, plan::Purpose::folded, {}).declined());
  return {};
}

Decision Function::build(Attempt& attempt) try {
  Variant& candidate = attempt.candidate.value();
  train::Backward backward(*candidate.trace, options_, attempt.lessons);
  const Trace& trace = backward.forward();
  const bool folds = [&] {
    const std::lock_guard lock(mutex_);
    return context(attempt.context).weight_changes < kWeightChangesBeforeUnfolding;
  }();
  plan::Regions regions(trace, options_, folds ? plan::Purpose::folded : plan::Purpose::unfolded, attempt.lessons);
  const std::vector<Fallback> declined = backward.declined(regions);
  if (!options_.fallback && !declined.empty() && candidate.is_dynamic()) return reject(attempt, declined.front());
  raise_if_no_fallback(declined);
  if (!declined.empty()) reporter_->warn(declined.front());
  if (regions.by_stage().empty() && options_.placement == Placement::fastest) {
    const std::lock_guard lock(mutex_);
    Context& known = context(attempt.context);
    known.eager.emplace_back(trace);
    if (known.eager.size() > kMaxPending) known.eager.pop_front();
    known.reason = regions.summary();
    reporter_->placed(known.reason);
    return {};
  }

  Signature signature(trace);
  for (const trace::Guard& guard : regions.guards()) signature.add_guard(guard.condition);
  try {
    open_gate(attempt);
    plan::Program program = assemble(trace, regions, options_, attempt.gate, trace);
    backward.attach(program, signature, reporter_, attempt.gate);
    if (is_tuning(attempt)) {
      if (tuner_->defers(*attempt.gate)) return {};
      attempt.gate->start("", 0);
      if (attempt.gate->verdict()) return build(attempt);
    }
    if (program.has_regions) reporter_->compiled();
    has_compiled_ = true;
    const bool dense = has_dense_inputs(trace, program);
    candidate.plan = std::make_shared<plan::Plan>(std::move(program), std::move(signature), reporter_, dense);
  } catch (const Error& error) {
    if (error.code() != OVB_CODE_OPENVINO) throw;
    return reject(attempt, {.cause = error.what(), .remedy = "list the op that it names in disabled_ops"});
  }
  const std::lock_guard lock(mutex_);
  on_trial_ = candidate;
  return {OVB_ACTION_VERIFY, candidate.ticket};
} catch (const std::bad_alloc&) {
  return retreat(attempt, {.cause = "there is not enough memory to compile it",
                           .remedy = "free some, since a plan holds a copy of the weights"});
}

Decision Function::reject(Attempt& attempt, Fallback reason) {
  if (!attempt.candidate.value().is_dynamic()) return retreat(attempt, std::move(reason));
  reason.cause = "one plan cannot serve sizes that vary: " + reason.cause;
  if (attempt.request.declared) reporter_->placed({{}, {std::move(reason)}});
  return match(attempt);
}

void Function::publish(Attempt& attempt) {
  Variant variant = std::move(attempt.candidate.value());
  attempt.candidate.reset();
  if (plan::is_quantized(*variant.trace)) variant.plan->summary().precision = "int8";
  if (attempt.gate != nullptr && !attempt.gate->terms().rehearsal)
    plan::describe(tuner_->explain(*attempt.gate), options_, variant.plan->summary());
  variant.plan->publish();
  reporter_->placed(variant.plan->program().summary);

  const std::lock_guard lock(mutex_);
  Context& known = context(attempt.context);
  variant.last_used = clock_;
  // Static plans are faster, so they are tried first. A newer guess at a dynamic plan replaces the older.
  const bool dynamic = variant.is_dynamic();
  if (variant.confirmed)
    std::erase_if(known.variants, [](const Variant& other) { return other.confirmed.has_value(); });
  const auto place =
      std::ranges::find_if(known.variants, [&](const Variant& other) { return !dynamic && other.is_dynamic(); });
  known.variants.insert(place, std::move(variant));
  drop_spare_plans(known);

  std::vector<int64_t> ages;
  for (const auto& [key, each] : contexts_) {
    for (const Variant& other : each.variants) ages.push_back(other.last_used);
  }
  if (ages.size() <= kMaxPlans) return;
  const int64_t oldest = std::ranges::min(ages);
  for (auto& [key, each] : contexts_)
    std::erase_if(each.variants, [&](const Variant& other) { return other.last_used == oldest; });
}

}  // namespace ovb::function
