#include "tap/gradient.h"
#include "tap/ovbridge_tap.h"
#include "tap/recorder.h"
#include "tap/script_writer.h"
#include "tap/update.h"
#include "tap/workers.h"

namespace tap = ovb::tap;

struct ovb_tap_error {
  int32_t code;
  std::string message;
};

// Dropping a state frees its tensors at once, though other threads and autograd nodes may still hold the handle.
struct ovb_tap_state {
  std::shared_ptr<const tap::State> owned;
  const std::weak_ptr<const tap::State> state = owned;
};

struct ovb_tap_programs : tap::Programs {};

struct ovb_tap_trace : tap::Recorder {
  using Recorder::Recorder;
};

struct ovb_tap_script : tap::ScriptWriter {
  using ScriptWriter::ScriptWriter;
};

struct ovb_tap_workers : tap::Workers {
  using Workers::Workers;
};

namespace {

ovb_tap_error out_of_memory{OVB_CODE_INTERNAL, "Out of memory."};

ovb_tap_error* guarded(const auto& body) noexcept try {
  try {
    body();
    return nullptr;
  } catch (const tap::CoreError& error) {
    return new ovb_tap_error{error.code(), error.what()};
  } catch (const c10::Error& error) {
    return new ovb_tap_error{0, tap::message(error)};
  } catch (const std::exception& error) {
    return new ovb_tap_error{OVB_CODE_INTERNAL, error.what()};
  }
} catch (...) {
  return &out_of_memory;
}

template <typename T>
c10::SmallVector<T, 8> dereference(void** handles, int64_t count) {
  c10::SmallVector<T, 8> objects;
  for (void* handle : std::span(handles, count)) objects.push_back(*static_cast<const T*>(handle));
  return objects;
}

std::vector<ovb_trace*> core_traces(ovb_tap_trace** traces, int64_t count) {
  std::vector<ovb_trace*> found;
  for (const ovb_tap_trace* trace : std::span(traces, count)) found.push_back(trace->trace());
  return found;
}

}  // namespace

extern "C" {

int32_t ovb_tap_error_code(const ovb_tap_error* error) { return error->code; }
const char* ovb_tap_error_message(const ovb_tap_error* error) { return error->message.c_str(); }

void ovb_tap_error_free(ovb_tap_error* error) {
  if (error != &out_of_memory) delete error;
}

ovb_tap_error* ovb_tap_describe(void** tensors, int64_t count, ovb_tensor* described) {
  return guarded([&] {
    const auto given = dereference<at::Tensor>(tensors, count);
    if (!std::ranges::all_of(given, tap::is_describable))
      throw tap::CoreError(OVB_CODE_INVALID_ARGUMENT, "Expected dense CPU tensors, but found another kind.");
    std::ranges::copy(tap::describe(given), described);
  });
}

ovb_tap_error* ovb_tap_state_create(void** tensors, int64_t tensor_count, const char* owners_json, void** modules,
                                    int64_t module_count, void** scripts, int64_t script_count, ovb_tap_state** out) {
  return guarded([&] {
    *out = new ovb_tap_state{
        std::make_shared<tap::State>(dereference<at::Tensor>(tensors, tensor_count), tap::Json::parse(owners_json),
                                     dereference<std::shared_ptr<torch::nn::Module>>(modules, module_count),
                                     dereference<std::shared_ptr<torch::jit::Module>>(scripts, script_count))};
  });
}

void ovb_tap_state_free(ovb_tap_state* state) { delete state; }

int32_t ovb_tap_state_holds(const ovb_tap_state* state) {
  bool holds = false;
  ovb_tap_error_free(guarded([&] {
    const auto live = state->state.lock();
    holds = live && live->holds();
  }));
  return holds ? 1 : 0;
}

ovb_tap_error* ovb_tap_state_tensor(const ovb_tap_state* state, int64_t position, void** tensor) {
  return guarded([&] { *tensor = new at::Tensor(std::shared_ptr(state->state)->tensors().at(position)); });
}

ovb_tap_error* ovb_tap_programs_create(ovb_tap_programs** out) {
  return guarded([&] { *out = new ovb_tap_programs; });
}

void ovb_tap_programs_free(ovb_tap_programs* programs) { delete programs; }

ovb_tap_error* ovb_tap_programs_keep(ovb_tap_programs* programs, const int64_t* tickets, int64_t count) {
  return guarded([&] { programs->keep(std::span(tickets, count)); });
}

ovb_tap_error* ovb_tap_programs_drop(ovb_tap_programs* programs, ovb_function* function, ovb_tap_state* state) {
  return guarded([&] { programs->drop(function, std::exchange(state->owned, nullptr).get()); });
}

ovb_tap_error* ovb_tap_replay(ovb_tap_programs* programs, ovb_function* function, const ovb_tap_state* state,
                              ovb_tap_call* call) {
  return guarded([&] {
    const auto live = state->state.lock();
    const auto inputs = dereference<at::Tensor>(call->inputs, call->input_count);
    call->verdict = live ? programs->replay(function, *live, inputs, *call) : OVB_TAP_VERDICT_STATE_CHANGED;
  });
}

void ovb_tap_gradient_bind(void* gradient, void* target, void* recompute, void* release) {
  tap::bind_gradient(gradient, target, reinterpret_cast<tap::Recompute>(recompute),
                     reinterpret_cast<tap::Release>(release));
}

ovb_tap_error* ovb_tap_trace_begin(ovb_function* function, const ovb_tap_state* state, int64_t context,
                                   const char* json, void** inputs, int64_t count, ovb_tap_trace** out) {
  return guarded([&] {
    const auto tensors = dereference<at::Tensor>(inputs, count);
    if (!std::ranges::all_of(tensors, tap::is_describable))
      throw tap::CoreError(OVB_CODE_INVALID_ARGUMENT, "Expected dense CPU tensors as inputs, but found another kind.");
    const std::vector<ovb_tensor> described = tap::describe(tensors);
    const auto live = state->state.lock();
    if (!live) return;
    context = live->context(context, tensors);
    ovb_trace* trace = nullptr;
    tap::check(function ? ovb_trace_begin(function, context, json, described.data(), count, &trace)
                        : ovb_trace_begin_side(json, described.data(), count, &trace));
    const bool trains = tap::Json::parse(json).value("training", false);
    *out = trace ? new ovb_tap_trace(tap::TraceHandle(trace), live, context, tensors, trains) : nullptr;
  });
}

void ovb_tap_trace_free(ovb_tap_trace* trace) { delete trace; }

ovb_tap_error* ovb_tap_trace_json(const ovb_tap_trace* trace, char** json) {
  return guarded([&] { tap::check(ovb_trace_json(trace->trace(), json)); });
}

ovb_tap_error* ovb_tap_trace_start(ovb_tap_trace* trace) {
  return guarded([&] { trace->start(); });
}

ovb_tap_error* ovb_tap_trace_stop(ovb_tap_trace* trace) {
  return guarded([&] { trace->stop(); });
}

ovb_tap_error* ovb_tap_trace_module(ovb_tap_trace* trace, const char* path, const char* class_name) {
  return guarded([&] { trace->enter({path, class_name}); });
}

ovb_tap_error* ovb_tap_trace_abandon(ovb_tap_trace* trace, const char* json) {
  return guarded([&] { trace->abandon(json); });
}

ovb_tap_error* ovb_tap_trace_finish(ovb_tap_trace* trace, const char* json, void** outputs, int64_t count,
                                    int32_t rebinds) {
  return guarded([&] { trace->finish(tap::Json::parse(json), dereference<at::Tensor>(outputs, count), rebinds != 0); });
}

ovb_tap_error* ovb_tap_trace_backward(ovb_tap_trace* trace, void* loss) {
  return guarded([&] { trace->backward(*static_cast<const at::Tensor*>(loss)); });
}

ovb_tap_error* ovb_tap_trace_undo(ovb_tap_trace* trace) {
  return guarded([&] { trace->undo(); });
}

ovb_tap_error* ovb_tap_trace_submit(ovb_tap_trace* trace, ovb_tap_trace** side_traces, int64_t count,
                                    ovb_function* function, ovb_tap_programs* programs, int64_t* verdict) {
  return guarded([&] {
    const bool retreat = trace->submit(core_traces(side_traces, count), function, *programs) == OVB_ACTION_RETREAT;
    *verdict = retreat ? OVB_TAP_VERDICT_RETREAT : OVB_TAP_VERDICT_DONE;
  });
}

ovb_tap_error* ovb_tap_trace_export(ovb_tap_trace* trace, ovb_tap_trace** side_traces, int64_t count, const char* path,
                                    ovb_draft** out) {
  return guarded([&] { *out = trace->draft(core_traces(side_traces, count), path); });
}

ovb_tap_error* ovb_tap_script_begin(ovb_draft* draft, const ovb_tap_trace* trace, const char* names_json,
                                    void** weights, int64_t weight_count, void** inputs, int64_t input_count,
                                    ovb_tap_script** out) {
  return guarded([&] {
    *out =
        new ovb_tap_script(draft, *trace, tap::Json::parse(names_json), dereference<at::Tensor>(weights, weight_count),
                           dereference<at::Tensor>(inputs, input_count));
  });
}

ovb_tap_error* ovb_tap_script_finish(ovb_tap_script* script, void** outputs, int64_t count) {
  return guarded([&] { script->finish(dereference<at::Tensor>(outputs, count)); });
}

void ovb_tap_script_free(ovb_tap_script* script) { delete script; }

ovb_tap_error* ovb_tap_script_check(ovb_tap_script* script, const ovb_tap_trace* trace) {
  return guarded([&] { script->check(*trace); });
}

ovb_tap_error* ovb_tap_drop_gradients(ovb_tap_update* updates, int64_t count) {
  return guarded([&] { tap::drop_gradients(std::span(updates, count)); });
}

ovb_tap_error* ovb_tap_fill_gradients(ovb_tap_update* updates, int64_t count) {
  return guarded([&] { tap::fill_gradients(std::span(updates, count)); });
}

ovb_tap_error* ovb_tap_update_weights(const ovb_tap_update* updates, int64_t count, double max_norm, double* norm,
                                      int32_t* done) {
  return guarded([&] {
    const std::optional<double> found = tap::update_weights(std::span(updates, count), max_norm);
    *norm = found.value_or(0);
    *done = found ? 1 : 0;
  });
}

ovb_tap_error* ovb_tap_workers_join(const char* json, ovb_tap_workers** out) {
  return guarded([&] { *out = new ovb_tap_workers(tap::Json::parse(json)); });
}

void ovb_tap_workers_free(ovb_tap_workers* workers) { delete workers; }

ovb_tap_error* ovb_tap_workers_broadcast(ovb_tap_workers* workers, void** tensors, int64_t count) {
  return guarded([&] { workers->broadcast(dereference<at::Tensor>(tensors, count)); });
}

ovb_tap_error* ovb_tap_workers_average(ovb_tap_workers* workers, void** tensors, int64_t count) {
  return guarded([&] { workers->average(dereference<at::Tensor>(tensors, count)); });
}

ovb_tap_error* ovb_tap_workers_average_gradients(ovb_tap_workers* workers, void** weights, int64_t count) {
  return guarded([&] { workers->average_gradients(dereference<at::Tensor>(weights, count)); });
}

ovb_tap_error* ovb_tap_workers_barrier(ovb_tap_workers* workers) {
  return guarded([&] { workers->barrier(); });
}

}  // extern "C"
