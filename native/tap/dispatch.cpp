#include "tap/dispatch.h"

#include <torch/library.h>

#include "tap/recorder.h"

namespace ovb::tap {
namespace {

thread_local Recorder* active_recorder = nullptr;

c10::DispatchKeySet below(c10::DispatchKeySet keys, c10::DispatchKey key) {
  return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key);
}

// Autograd decomposes these ops, so they only arrive where it is off, as under inference_mode.
bool is_composite(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  return op.hasKernelForDispatchKey(CompositeImplicitAutograd) && !op.hasKernelForDispatchKey(CPU) &&
         !op.hasKernelForDispatchKey(CompositeExplicitAutograd);
}

bool is_recorded_whole(const c10::OperatorHandle& op) {
  const auto& [name, overload] = op.operator_name();
  // These composites fill a tensor without calling an op.
  if (name == "aten::max_pool1d" || name == "aten::ctc_loss") return true;
  // Decomposed, a recurrent layer is a dozen ops for each time step.
  return overload == "input" &&
         (name == "aten::lstm" || name == "aten::gru" || name == "aten::rnn_tanh" || name == "aten::rnn_relu");
}

bool needs_autograd(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size()))
    collect(argument, tensors);
  return c10::GradMode::is_enabled() && std::ranges::any_of(tensors, &at::Tensor::requires_grad);
}

void on_call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto run = [&] { op.redispatchBoxed(below(keys, kCallKey), stack); };
  const c10::impl::ExcludeDispatchKeyGuard outermost_only(kCallKey);
  if (active_recorder) active_recorder->see_call(op, torch::jit::last(*stack, op.schema().arguments().size()));
  // A backward pass reads what the parts of such an op have saved, so in training they are recorded.
  if (!active_recorder || !is_recorded_whole(op) || (active_recorder->trains() && needs_autograd(op, *stack))) {
    run();
    return;
  }
  const Unobserved unobserved;
  keys = keys.remove(kOpKey);
  active_recorder->record(op, *stack, run);
}

void on_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto run = [&] { op.redispatchBoxed(below(keys, kOpKey), stack); };
  if (!active_recorder || is_composite(op)) {
    run();
    return;
  }
  const Unobserved unobserved;
  active_recorder->record(op, *stack, run);
}

// oneDNN's LSTM asks for the writable address of weights that it only reads. That would clear their marks on every
// eager call, from any thread, so it is lent their memory through storages of its own.
void on_careless_reader(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const torch::jit::Stack owners(stack->end() - std::ssize(op.schema().arguments()), stack->end());
  for (c10::IValue& argument : std::span(*stack).last(owners.size())) {
    if (!argument.isTensor() || !is_describable(argument.toTensor())) continue;
    const c10::Storage& storage = argument.toTensor().storage();
    c10::DataPtr borrowed(storage.data_ptr().get(), storage.device());
    argument = view_in({c10::Storage::use_byte_size_t{}, storage.nbytes(), std::move(borrowed)}, argument.toTensor());
  }
  op.redispatchBoxed(below(keys, c10::DispatchKey::BackendSelect), stack);
}

// So does batch norm in evaluation, on an input that is not dense.
void on_batch_norm(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  constexpr size_t kTraining = 5;
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (arguments[kTraining].toBool() || arguments[0].toTensor().is_contiguous())
    op.redispatchBoxed(below(keys, c10::DispatchKey::BackendSelect), stack);
  else
    on_careless_reader(op, keys, stack);
}

template <auto Kernel>
void lend_for(const char* name) {
  static auto* aten =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  aten->impl(name, torch::CppFunction::makeFromBoxedFunction<Kernel>());
}

// The registration is never undone, since other threads may be dispatching while the process ends.
template <auto Kernel>
void register_fallback(c10::DispatchKey key) {
  static auto* library = new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__);
  library->fallback(torch::CppFunction::makeFromBoxedFunction<Kernel>());
}

}  // namespace

Recorder* routed_recorder() { return active_recorder; }

void route_ops(Recorder* recorder) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    register_fallback<on_call>(kCallKey);
    register_fallback<on_op>(kOpKey);
    lend_for<on_careless_reader>("aten::mkldnn_rnn_layer");
    lend_for<on_batch_norm>("aten::native_batch_norm");
  });
  active_recorder = recorder;
  c10::impl::tls_set_dispatch_key_included(kCallKey, recorder != nullptr);
  c10::impl::tls_set_dispatch_key_included(kOpKey, recorder != nullptr);
}

}  // namespace ovb::tap
