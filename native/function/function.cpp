// Serving calls from what a function already has. attempt.cpp turns traces into plans.
#include "function/function.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/platform.h"
#include "plan/inference_failure.h"
#include "precision/tuner.h"
#include "runtime/interrupt.h"
#include "runtime/model.h"

namespace ovb::function {
namespace {

constexpr size_t kMaxContexts = 64;
// Past this many traces, with too few replays to have paid for them, calls that no plan serves run eagerly.
constexpr double kMaxTraces = 48;
constexpr double kWearPerReplay = 0.25;
constexpr double kWearPerEagerCall = 0.01;
// OpenVINO may fail for a moment, as when memory is short. If it keeps failing, the plans are made anew.
constexpr double kMaxInferenceFailures = 2;
// For the weights of static plans whose calls a dynamic plan could serve, beside those of the newest.
constexpr size_t kSpareBytes = size_t{32} << 20;

size_t weight_bytes(const trace::Trace& trace) {
  size_t total = 0;
  for (const trace::External& external : trace.externals)
    total += external.watched ? runtime::byte_size(external.tensor) : 0;
  return total;
}

}  // namespace

Function::Function(Options options, std::string module, const Function* parent)
    : options_(std::move(options)),
      module_(std::move(module)),
      reporter_(std::make_shared<plan::Reporter>(parent != nullptr ? parent->reporter_.get() : nullptr, module_)),
      tuner_(parent != nullptr ? parent->tuner_ : std::make_shared<precision::Tuner>(options_)),
      race_(options_, parent != nullptr ? &parent->race_ : nullptr) {
  if (parent != nullptr) options_.dynamic.clear();  // It speaks of the parent's arguments.
  if (parent != nullptr || !options_.enabled) return;
  // The library alone starts no thread, so a process that forks before its first call leaves OpenVINO to its children.
  if (options_.device == "CPU")
    runtime::api();
  else
    runtime::require_device(options_.device);
}

Function::Context& Function::context(int64_t key) {
  if (contexts_.size() >= kMaxContexts && !contexts_.contains(key)) {
    contexts_.erase(std::ranges::min_element(contexts_, {}, [](const auto& entry) { return entry.second.last_used; }));
  }
  Context& found = contexts_[key];
  found.last_used = ++clock_;
  return found;
}

void Function::timed(int64_t elements, bool gradients, int32_t turn, double seconds) {
  if (!race_.timed(elements, gradients, turn, seconds)) return;
  const Fallback reason{.op = "call",
                        .module = module_,
                        .cause = "its calls measured faster in the framework",
                        .remedy = "none is needed; placement=\"openvino\" moves it all the same"};
  reporter_->placed({{}, {reason}});
}

void Function::credit_replays(Context& known) const {
  for (Variant& variant : known.variants) {
    const auto replays = static_cast<double>(variant.plan->take_replays());
    if (replays == 0) continue;
    variant.last_used = clock_;
    for (double* debt : {&known.misses, &known.traces, &known.inference_failures})
      *debt = std::max(*debt - (replays * kWearPerReplay), 0.0);
  }
}

Decision Function::select(int64_t key, std::span<const Tensor> inputs, int64_t attempt) {
  if (!options_.enabled) return {OVB_ACTION_EAGER};
  if (attempt > 0) runtime::throw_if_interrupted();  // Then the plan that failed is not to blame.
  const std::lock_guard lock(mutex_);
  Context& known = context(key);
  credit_replays(known);
  if (const auto failure = plan::take_inference_failure(); failure && attempt > 0) {
    if (++known.inference_failures > kMaxInferenceFailures) {
      known.variants.clear();
      known.inference_failures = 0;
    }
    const Fallback reason = inference_fallback(*failure);
    raise_if_no_fallback({reason});
    reporter_->placed({{}, {reason}});
    return {OVB_ACTION_EAGER};
  }
  if (known.verdict) {
    raise_if_no_fallback(known.reason.fell_back);
    reporter_->reused(known.reason);
    return {*known.verdict};
  }

  int64_t skipped = 0;
  for (Variant& variant : known.variants) {
    const trace::Signature& signature = variant.plan->signature();
    if (!signature.accepts(inputs)) continue;
    if (variant.confirmed && !variant.confirmed->contains(all_sizes(inputs))) return {OVB_ACTION_TRACE};
    if (skipped++ < attempt) continue;
    const bool may_promote = variant.is_dynamic() && options_.dynamic.empty() && attempt == 0;
    if (may_promote && known.shapes.is_common(inputs)) return {OVB_ACTION_TRACE};
    variant.last_used = clock_;
    return {OVB_ACTION_REPLAY, variant.ticket};
  }
  if (std::ranges::any_of(known.eager, [&](const trace::Signature& signature) { return signature.accepts(inputs); })) {
    reporter_->reused(known.reason);
    if (attempt == 0) race_.note_idle();
    return {OVB_ACTION_EAGER};
  }
  if (attempt > 0) known.failed_check = true;
  if (known.traces < kMaxTraces) return {OVB_ACTION_TRACE};
  known.traces -= kWearPerEagerCall;
  fall_back({.cause = "its inputs keep changing in ways that no one plan covers",
             .remedy = "declare the sizes that vary with `dynamic`, or pad the inputs to a few shapes"});
  return {OVB_ACTION_EAGER};
}

void Function::end() {
  // Compiling leaves as much free memory in the heap as the weights take, and replays would never use it.
  if (std::exchange(has_compiled_, false)) platform::release_free_memory();
  tracing_ = false;
}

// Each plan has its own copy of the weights, so memory would grow with the number of common shapes.
void Function::drop_spare_plans(Context& known) {
  std::vector<const Variant*> spare;
  for (const Variant& variant : known.variants) {
    const auto covers = [&](const Variant& other) {
      return other.is_dynamic() && other.plan->signature().accepts(input_tensors(*variant.trace));
    };
    if (!variant.is_dynamic() && std::ranges::any_of(known.variants, covers)) spare.push_back(&variant);
  }
  std::ranges::sort(spare, std::greater(), &Variant::ticket);
  std::set<int64_t> dropped;
  size_t kept = 0;
  for (size_t i = 1; i < spare.size(); ++i) {
    kept += weight_bytes(*spare[i]->trace);
    if (kept > kSpareBytes) dropped.insert(spare[i]->ticket);
  }
  if (std::erase_if(known.variants, [&](const Variant& variant) { return dropped.contains(variant.ticket); }) > 0)
    known.shapes.back_off();
}

std::shared_ptr<const plan::Plan> Function::plan(int64_t ticket) const {
  const std::lock_guard lock(mutex_);
  if (on_trial_ && on_trial_->ticket == ticket) return on_trial_->plan;
  for (const auto& [key, known] : contexts_) {
    const auto found = std::ranges::find(known.variants, ticket, &Variant::ticket);
    if (found != known.variants.end()) return found->plan;
  }
  return nullptr;
}

Ints Function::tickets() const {
  if (runtime::is_forked()) return {};
  const std::lock_guard lock(mutex_);
  Ints live;
  if (on_trial_) live.push_back(on_trial_->ticket);
  for (const auto& [key, known] : contexts_) {
    for (const Variant& variant : known.variants) live.push_back(variant.ticket);
    for (const Variant& variant : known.pending) live.push_back(variant.ticket);
  }
  return live;
}

void Function::drop(int64_t key, bool weights_changed) {
  if (runtime::is_forked()) return;
  const std::lock_guard lock(mutex_);
  const auto found = contexts_.find(key);
  if (found == contexts_.end()) return;
  const int changes = found->second.weight_changes + (found->second.variants.empty() ? 0 : 1);
  contexts_.erase(found);
  if (!weights_changed) return;
  context(key).weight_changes = changes;
  tuner_->weights_changed();
  log::info(text("The weights of ", reporter_->subject(), " have changed, so it is traced again."));
}

Fallback Function::inference_fallback(const std::string& failure) const {
  return {.module = module_, .cause = failure, .remedy = "check the device and its memory, or choose another device"};
}

void Function::raise_if_no_fallback(const std::vector<Fallback>& fallbacks) const {
  if (options_.fallback || fallbacks.empty()) return;
  const std::string others =
      fallbacks.size() > 1 ? text("\n", fallbacks.size() - 1, " more ops cannot be lowered.") : "";
  throw Error(OVB_CODE_UNSUPPORTED, fallbacks.front().message() + others);
}

void Function::fall_back(Fallback fallback) const {
  if (!options_.enabled) return;
  if (fallback.module.empty()) fallback.module = module_;
  raise_if_no_fallback({fallback});
  reporter_->placed({{}, {fallback}});
  reporter_->warn(fallback);
}

}  // namespace ovb::function
