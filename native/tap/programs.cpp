#include "tap/programs.h"

#include <set>

#include "tap/gradient.h"

namespace ovb::tap {
namespace {

bool serve(const std::shared_ptr<Program>& program, Tensors inputs, bool by_address, ovb_tap_call& call) {
  std::optional<Program::Result> result = program->run(inputs, by_address);
  if (!result) return false;
  const Program::Traced& traced = program->traced();
  std::vector<at::Tensor>& outputs = result->outputs;
  const size_t count = outputs.size() - traced.trained.size();
  for (size_t i = count; i < outputs.size(); ++i) accumulate(traced.captured[traced.trained[i - count]], outputs[i]);
  outputs.resize(count);
  for (size_t i = 0; i < count; ++i)
    if (outputs[i].requires_grad() && !traced.differentiable[i]) outputs[i] = outputs[i].detach();
  call.gradient = attach_gradient(*program, inputs, *result);
  for (size_t i = 0; i < count; ++i) call.outputs[i] = new at::Tensor(std::move(outputs[i]));
  call.ticket = traced.ticket;
  return true;
}

ovb_tap_verdict verdict_of(int64_t action) {
  if (action == OVB_ACTION_TRACE) return OVB_TAP_VERDICT_TRACE;
  return action == OVB_ACTION_RETREAT ? OVB_TAP_VERDICT_RETREAT : OVB_TAP_VERDICT_EAGER;
}

}  // namespace

void Programs::add(std::shared_ptr<Program> program, size_t input_count, ovb_function* function) {
  program->load(function, input_count);  // Now, while its weights are as the plan copied them.
  const std::scoped_lock lock(mutex_);
  programs_[program->traced().ticket].swap(program);
}

void Programs::keep(std::span<const int64_t> tickets) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(programs_, [&](const auto& entry) { return std::ranges::find(tickets, entry.first) == tickets.end(); });
  shortcut_ = {};
}

void Programs::drop(ovb_function* function, const State* state) {
  std::set<int64_t> contexts;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [ticket, program] : programs_)
      if (program->traced().state.get() == state) contexts.insert(program->traced().context);
  }
  for (const int64_t context : contexts) drop(function, context, false);
}

void Programs::drop(ovb_function* function, int64_t context, bool weights_changed) {
  check(ovb_function_drop(function, context, weights_changed ? 1 : 0));
  const std::scoped_lock lock(mutex_);
  std::erase_if(programs_, [&](const auto& entry) { return entry.second->traced().context == context; });
  shortcut_ = {};
}

std::shared_ptr<Program> Programs::find(int64_t ticket) {
  const std::scoped_lock lock(mutex_);
  const auto found = programs_.find(ticket);
  return found == programs_.end() ? nullptr : found->second;
}

std::shared_ptr<Program> Programs::shortcut(int64_t context, Tensors inputs) {
  const std::scoped_lock lock(mutex_);
  const bool fits = shortcut_.program && shortcut_.program->traced().context == context &&
                    std::ranges::equal(shortcut_.layouts, inputs, &Layout::fits);
  return fits ? shortcut_.program : nullptr;
}

void Programs::remember(const std::shared_ptr<Program>& program, Tensors inputs) {
  const std::scoped_lock lock(mutex_);
  if (programs_.contains(program->traced().ticket)) shortcut_ = {program, {inputs.begin(), inputs.end()}};
}

ovb_tap_verdict Programs::replay(ovb_function* function, const State& state, Tensors inputs, ovb_tap_call& call) {
  if (!state.holds()) return OVB_TAP_VERDICT_STATE_CHANGED;
  if (!std::ranges::all_of(inputs, is_describable)) {
    check(ovb_function_fall_back(function, undescribable("call", "").c_str()));
    return OVB_TAP_VERDICT_EAGER;
  }
  const int64_t context = state.context(call.context, inputs);
  int64_t attempt = 0;
  if (const auto program = shortcut(context, inputs);
      program && program->traced().ticket <= call.newest && program->weights_hold()) {
    if (serve(program, inputs, true, call)) return OVB_TAP_VERDICT_DONE;
    ++attempt;
  }

  const std::vector<ovb_tensor> described = describe(inputs);
  for (;;) {
    ovb_decision decision{};
    check(ovb_function_select(function, context, described.data(), std::ssize(described), attempt, &decision));
    if (decision.action != OVB_ACTION_REPLAY) return verdict_of(decision.action);

    // Another thread may still be handing this ticket in, or may just have dropped it.
    const auto program = decision.ticket <= call.newest ? find(decision.ticket) : nullptr;
    if (!program || !program->load(function, inputs.size())) return OVB_TAP_VERDICT_EAGER;
    if (!program->weights_hold()) {
      drop(function, context, true);
    } else if (serve(program, inputs, false, call)) {
      if (attempt == 0 && program->steps().direct()) remember(program, inputs);
      return OVB_TAP_VERDICT_DONE;
    } else {
      ++attempt;
    }
  }
}

}  // namespace ovb::tap
