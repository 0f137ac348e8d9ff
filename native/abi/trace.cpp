#include "abi/boundary.h"
#include "abi/handles.h"
#include "lower/table.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

namespace {

trace::Recorder& recorder(ovb_trace* trace) {
  if (not_null(trace, "trace").attempt.trace != nullptr) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a trace that is being recorded, but found a finished one.");
  }
  return trace->recorder;
}

void hand_over(const trace::Needs& needs, ovb_needs* out) {
  not_null(out, "needs") = {std::ssize(needs.captured), needs.captured.data(), std::ssize(needs.written),
                            needs.written.data()};
}

}  // namespace

trace::Traces ovb::abi::finished(ovb_trace* const* traces, int64_t count) {
  trace::Traces out;
  for (int64_t i = 0; i < count; ++i) {
    not_null(traces, "traces");
    out.push_back(not_null(traces[i], "trace").attempt.trace);
    if (out.back() == nullptr) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a finished trace.");
  }
  return out;
}

ovb_error* ovb_trace_begin(ovb_function* function, int64_t context, const char* json, const ovb_tensor* inputs,
                           int64_t count, ovb_trace** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const auto& owner = not_null(function, "function").function;
    const Beginning beginning = read_beginning(utf8(json, "json"));
    const auto given = tensors(inputs, count, "inputs");
    auto trace = std::make_unique<ovb_trace>(beginning, given);
    if (beginning.for_export) {
      trace->attempt.symbolic_host = beginning.symbolic_host;
      trace->attempt.request =
          function::declared_request(owner->options(), beginning.inputs, given, beginning.symbolic_host, true);
    } else {
      auto attempt =
          owner->begin(context, beginning.inputs, given, beginning.symbolic_host, beginning.code, beginning.sideless);
      if (!attempt) return;
      trace->attempt = std::move(*attempt);
    }
    trace->function = owner;
    *out = trace.release();
  });
}

ovb_error* ovb_trace_begin_side(const char* json, const ovb_tensor* inputs, int64_t count, ovb_trace** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    Beginning beginning = read_beginning(utf8(json, "json"));
    beginning.for_export = true;  // Its writes must be undone whatever happens, as an export's are.
    *out = new ovb_trace(beginning, tensors(inputs, count, "inputs"));
  });
}

void ovb_trace_free(ovb_trace* trace) { delete trace; }

ovb_error* ovb_trace_json(const ovb_trace* trace, char** json) {
  return guarded([&] {
    const function::Attempt& attempt = not_null(trace, "trace").attempt;
    const bool races = trace->function != nullptr && trace->function->options().placement == Placement::fastest;
    not_null(json, "json") = new_text(write_request(attempt.ticket, attempt.request, attempt.symbolic_host, races));
  });
}

int32_t ovb_has_lowering(const char* op) {
  bool found = false;
  ovb_error_free(guarded([&] { found = lower::has_lowering(utf8(op, "op")); }));
  return found ? 1 : 0;
}

ovb_error* ovb_trace_call(ovb_trace* trace, const char* json, const ovb_tensor* tensors, int64_t count,
                          ovb_needs* needs) {
  return guarded([&] {
    OpCall call = read_call(utf8(json, "json"));
    hand_over(recorder(trace).call(std::move(call.node), ovb::abi::tensors(tensors, count, "tensors"), call.literals),
              needs);
  });
}

ovb_error* ovb_trace_return(ovb_trace* trace, const char* json, const ovb_tensor* tensors, int64_t count) {
  return guarded(
      [&] { recorder(trace).returned(read_return(utf8(json, "json")), ovb::abi::tensors(tensors, count, "tensors")); });
}

ovb_error* ovb_trace_read(ovb_trace* trace, const char* json, const ovb_tensor* tensor, ovb_needs* needs) {
  return guarded([&] {
    hand_over(recorder(trace).read(read_fallback(utf8(json, "json")), tensors(tensor, 1, "tensor")[0]), needs);
  });
}

ovb_error* ovb_trace_abandon(ovb_trace* trace, const char* json) {
  return guarded([&] {
    const Fallback reason = read_fallback(utf8(json, "json"));
    recorder(trace).abandon(reason);
    if (trace->for_export) trace->reasons.push_back(reason);
  });
}

ovb_error* ovb_trace_outputs(ovb_trace* trace, const ovb_tensor* outputs, int64_t count, ovb_needs* needs) {
  return guarded([&] { hand_over(recorder(trace).outputs(tensors(outputs, count, "outputs")), needs); });
}

ovb_error* ovb_trace_backward(ovb_trace* trace, const ovb_tensor* seeds, int64_t count) {
  return guarded([&] { recorder(trace).backward(tensors(seeds, count, "seeds")); });
}

ovb_error* ovb_trace_gradients(ovb_trace* trace, const ovb_tensor* gradients, int64_t count, ovb_needs* needs) {
  return guarded([&] { hand_over(recorder(trace).gradients(tensors(gradients, count, "gradients")), needs); });
}

ovb_error* ovb_trace_finish(ovb_trace* trace, const char* json, const ovb_tensor* externals, int64_t count) {
  return guarded([&] {
    auto result = recorder(trace).finish(read_ending(utf8(json, "json")), tensors(externals, count, "externals"));
    trace->attempt.trace = std::make_shared<const trace::Trace>(std::move(result));
  });
}
