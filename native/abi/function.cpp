#include "abi/boundary.h"
#include "abi/handles.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

namespace {

function::Function& get(const ovb_function* function) { return *not_null(function, "function").function; }

void hand_over(const function::Decision& decision, ovb_decision* out) {
  not_null(out, "out") = {decision.action, decision.ticket};
}

function::Attempt& attempt_of(const ovb_function* function, ovb_trace* trace) {
  finished(&trace, 1);
  if (trace->function.get() != &get(function) || trace->for_export) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a trace of a call of this function.");
  }
  return trace->attempt;
}

}  // namespace

ovb_error* ovb_function_create(const char* options_json, const char* module_path, const ovb_function* parent,
                               ovb_function** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const function::Function* above = parent != nullptr ? &get(parent) : nullptr;
    Options options = above != nullptr ? above->options() : Options::parse(utf8(options_json, "options_json"));
    *out = new ovb_function{
        std::make_shared<function::Function>(std::move(options), std::string(utf8(module_path, "module_path")), above)};
  });
}

void ovb_function_free(ovb_function* function) { delete function; }

const int32_t* ovb_function_enabled(const ovb_function* function) {
  return (function != nullptr ? function->function->options().enabled : Switch::fixed(false)).address();
}

int32_t ovb_function_races(const ovb_function* function) {
  return function != nullptr && function->function->options().placement == Placement::fastest ? 1 : 0;
}

int32_t ovb_function_turn(ovb_function* function, int64_t elements, int32_t gradients) {
  ovb_turn turn = OVB_TURN_COMPILED;
  if (ovb_function_races(function) != 0)
    ovb_error_free(guarded([&] { turn = get(function).race().turn(elements, gradients != 0); }));
  return turn;
}

ovb_error* ovb_function_timed(ovb_function* function, int64_t elements, int32_t gradients, int32_t turn,
                              double seconds) {
  return guarded([&] { get(function).timed(elements, gradients != 0, turn, seconds); });
}

ovb_error* ovb_function_select(ovb_function* function, int64_t context, const ovb_tensor* inputs, int64_t count,
                               int64_t attempt, ovb_decision* out) {
  return guarded([&] { hand_over(get(function).select(context, tensors(inputs, count, "inputs"), attempt), out); });
}

ovb_error* ovb_function_submit(ovb_function* function, ovb_trace* trace, ovb_trace** side_traces, int64_t count,
                               ovb_decision* out) {
  return guarded(
      [&] { hand_over(get(function).submit(attempt_of(function, trace), finished(side_traces, count)), out); });
}

ovb_error* ovb_function_verify(ovb_function* function, ovb_trace* trace, const ovb_tensor* results, int64_t count,
                               const char* failure, ovb_decision* out) {
  return guarded([&] {
    const auto why = failure != nullptr ? std::optional<std::string>(failure) : std::nullopt;
    hand_over(get(function).verify(attempt_of(function, trace), tensors(results, count, "results"), why), out);
  });
}

ovb_error* ovb_function_plan(ovb_function* function, int64_t ticket, ovb_plan** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    if (auto plan = get(function).plan(ticket)) *out = new ovb_plan{std::move(plan)};
  });
}

ovb_error* ovb_function_poll(ovb_function* function, char** json) {
  return guarded([&] {
    not_null(json, "json") = new_text(write_poll(get(function).tickets(), get(function).reporter().take_warning()));
  });
}

ovb_error* ovb_function_drop(ovb_function* function, int64_t context, int32_t weights_changed) {
  return guarded([&] { get(function).drop(context, weights_changed != 0); });
}

ovb_error* ovb_function_fall_back(ovb_function* function, const char* json) {
  return guarded([&] { get(function).fall_back(read_fallback(utf8(json, "json"))); });
}

ovb_error* ovb_function_report(const ovb_function* function, ovb_report** out) {
  return guarded([&] { not_null(out, "out") = new ovb_report{get(function).reporter().report()}; });
}

void ovb_plan_free(ovb_plan* plan) { delete plan; }

ovb_error* ovb_plan_json(const ovb_plan* plan, char** json) {
  return guarded([&] { not_null(json, "json") = new_text(write_plan(*not_null(plan, "plan").plan)); });
}

ovb_error* ovb_plan_sizes(const ovb_plan* plan, const ovb_tensor* inputs, int64_t count, int64_t* sizes) {
  return guarded([&] {
    const plan::Plan& program = *not_null(plan, "plan").plan;
    if (program.size_count() == 0) return;
    program.compute_sizes(tensors(inputs, count, "inputs"), {&not_null(sizes, "sizes"), program.size_count()});
  });
}

ovb_error* ovb_plan_step(const ovb_plan* plan, int64_t step, const int64_t* sizes, const ovb_tensor* tensors,
                         int64_t count) {
  return guarded([&] {
    const plan::Plan& program = *not_null(plan, "plan").plan;
    if (program.size_count() > 0) not_null(sizes, "sizes");
    program.run_step(static_cast<size_t>(step), {sizes, program.size_count()},
                     ovb::abi::tensors(tensors, count, "tensors"));
  });
}

ovb_error* ovb_plan_run(const ovb_plan* plan, void** data) {
  return guarded([&] { not_null(plan, "plan").plan->run_direct(&not_null(data, "data")); });
}
