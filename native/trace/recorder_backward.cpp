// Recording backward passes after the call that they differentiate.
#include "trace/recorder.h"
#include "trace/view_steps.h"

namespace ovb::trace {

void Recorder::backward(std::span<const Tensor> seeds) {
  if (trace_.abandoned) return;
  if (trace_.passes.empty()) {
    trace_.forward_nodes = trace_.graph.nodes.size();
    forward_values_ = static_cast<ValueId>(trace_.graph.values.size());
  }
  depth_ = 0;
  Pass& pass = trace_.passes.emplace_back();
  attempt({}, [&] {
    for (const Tensor& seed : seeds) {
      // The node never runs. Through it, a seed's sizes are compared and generalised as any value's are.
      Node node = make_node("aten::zeros", "", {{"size", list_of(sizes(seed))}, {"dtype", {Size(seed.dtype)}}});
      pass.seeds.push_back(emit(std::move(node), seed, shape_of(seed)));
      memory_.add_root(seed, pass.seeds.back(), -1);
    }
  });
}

const Needs& Recorder::gradients(std::span<const Tensor> tensors) {
  needs_ = {};
  if (trace_.abandoned) return needs_;
  if (trace_.passes.empty())
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected ovb_trace_backward before ovb_trace_gradients.");
  depth_ = 0;
  attempt({}, [&] {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const ValueId value = memory_.read(resolve(tensors[i], i, false));
      trace_.passes.back().gradients.push_back(value);
      gradients_.push_back({value, tensors[i]});
      trace_.gradients.insert(value);
    }
  });
  if (!trace_.checks.empty() && trace_.checks.back().after > trace_.forward_nodes) {
    Fallback reason = trace_.checks.back().place;
    reason.cause = "the code of a backward pass reads a tensor's values";
    reason.remedy = "compute with torch.where";
    abandon(std::move(reason));
  }
  return needs_;
}

// The caller has not asked for this pass, so it must leave no mark on anything that the real one will find.
void Recorder::refuse_write_to_call(Alias& alias) const {
  if (trace_.passes.empty() || (alias.root().external < 0 && alias.root().value >= forward_values_)) return;
  throw Error(OVB_CODE_UNSUPPORTED, "a backward pass writes to a tensor that it did not make");
}

void Recorder::mark_gradients(const Ints& outputs) {
  for (const int64_t position : outputs) {
    const uint64_t storage = trace_.pure_outputs.at(static_cast<size_t>(position)).eager.storage;
    for (const Result& result : trace_.results) {
      if (result.eager.storage == storage) trace_.gradients.insert(result.value);
    }
  }
  trace_.results.insert(trace_.results.end(), gradients_.begin(), gradients_.end());
}

}  // namespace ovb::trace
