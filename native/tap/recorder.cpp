// The recorder while the call runs. recorder_finish.cpp has what follows the call.
#include "tap/recorder.h"

#include <torch/csrc/autograd/function.h>

#include <array>
#include <chrono>

#include "tap/dispatch.h"

namespace ovb::tap {
namespace {

using NamedArgument = std::pair<std::string_view, std::string_view>;

// Composite ops that read an argument's values without calling an op on it.
constexpr auto kHiddenReads = std::to_array<NamedArgument>({
    {"aten::_pad_packed_sequence", "batch_sizes"},
    {"aten::gru", "batch_sizes"},
    {"aten::lstm", "batch_sizes"},
    {"aten::rnn_relu", "batch_sizes"},
    {"aten::rnn_tanh", "batch_sizes"},
    {"aten::tensor_split", "tensor_indices_or_sections"},
});

// libtorch's indexing turns a number into a tensor without the dispatcher, and hands it to one of these.
bool takes_indexing_scalar(std::string_view op) {
  return op == "aten::copy_" || op == "aten::fill_" || op == "aten::index_put_";
}

bool is_written(const c10::FunctionSchema& schema, size_t position, c10::ArrayRef<c10::IValue> arguments) {
  const c10::Argument& argument = schema.arguments()[position];
  if (arguments[position].isNone()) return false;
  if (argument.alias_info() && argument.alias_info()->isWrite()) return true;
  // This schema does not declare its writes.
  constexpr size_t kTraining = 5;
  return schema.name() == "aten::native_batch_norm" && arguments[kTraining].toBool() &&
         argument.name().starts_with("running_");
}

// Attention and recurrent ops carry the tag for the sake of a dropout that is usually off.
bool is_random(const c10::OperatorHandle& op, const Json& arguments) {
  const auto is = [&](const char* name, const Json& value) {
    return arguments.contains(name) && arguments[name] == value;
  };
  return op.hasTag(at::Tag::nondeterministic_seeded) && !is("dropout_p", 0.0) && !is("dropout", 0.0) &&
         !is("train", false) && !is("training", false);
}

}  // namespace

Recorder::Recorder(TraceHandle trace, std::shared_ptr<const State> state, int64_t context, Tensors inputs, bool trains)
    : trace_(std::move(trace)),
      state_(std::move(state)),
      context_(context),
      input_count_(inputs.size()),
      trains_(trains),
      grad_mode_(c10::GradMode::is_enabled()),
      externals_(inputs.begin(), inputs.end()),
      reads_([this](const Reads::Access& access) { on_access(access); }) {}

void Recorder::start() {
  for (const at::Tensor& input : externals_) {
    reads_.watch_external(input);
    inputs_require_grad_.push_back(input.requires_grad());
  }
  for (const at::Tensor& tensor : state_->tensors())
    if (is_describable(tensor)) reads_.watch_external(tensor);
  generators_.save_all(host_values_);
  backward_node_ = torch::autograd::get_current_node().get();
  route_ops(this);
}

void Recorder::stop() {
  route_ops(nullptr);
  attempt("data", [&] { reads_.check_all(); });
}

void Recorder::enter(Place place) {
  const Unobserved unobserved;
  attempt("data", [&] { reads_.check_all(); });
  place_ = std::move(place);
}

void Recorder::abandon(const std::string& reason_json) {
  if (!std::exchange(abandoned_, true)) check(ovb_trace_abandon(trace(), reason_json.c_str()));
}

void Recorder::give_up(const std::string& op, const std::string& cause, const std::string& remedy) {
  abandon(reason(op, place_.module, cause, remedy));
}

void Recorder::attempt(const std::string& op, const std::function<void()>& body) {
  if (abandoned_) return;
  try {
    body();
  } catch (const std::exception& error) {
    give_up(op, "it could not be recorded: " + message(error), "compile the modules around it");
  }
}

bool Recorder::admit(const std::string& op, Tensors tensors) {
  if (!std::ranges::all_of(tensors, is_describable)) {
    abandon(undescribable(op, place_.module));
    return false;
  }
  for (const at::Tensor& tensor : tensors) {
    seen_tensors_.emplace_back(tensor.getIntrusivePtr());
    seen_storages_.push_back(tensor.storage().getWeakStorageImpl());
  }
  return true;
}

void Recorder::refuse_outsider(const std::string& op) {
  give_up(op, "a tensor comes from outside the model and its arguments, such as from another thread",
          "compute it on the calling thread, or pass it as an argument");
}

// `forward` runs no hooks, but the weights that an op uses still tell which module it belongs to.
const Place& Recorder::place_of(Tensors tensors) const {
  for (const at::Tensor& tensor : tensors) {
    const Place* owner = state_->owner(storage_of(tensor));
    if (owner && !owner->class_name.empty() &&
        (place_.module.empty() || owner->module.starts_with(place_.module + '.')))
      return *owner;
  }
  return place_;
}

void Recorder::see_call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const Unobserved unobserved;
  // libtorch's own derivatives make small tensors without the dispatcher, as its composite ops do.
  const auto node = backward_ == Backward::unexpected ? nullptr : torch::autograd::get_current_node();
  if (node && !is_custom_function(*node)) return;
  const std::string& name = op.schema().name();
  attempt(name, [&] {
    for (size_t i = 0; i < arguments.size(); ++i) {
      std::vector<at::Tensor> tensors;
      collect(arguments[i], tensors);
      const NamedArgument argument(name, op.schema().arguments()[i].name());
      for (const at::Tensor& tensor : tensors) {
        if (!is_describable(tensor) || tensor.unsafeGetTensorImpl()->is_wrapped_number()) continue;
        if (!is_new(tensor)) {
          if (std::ranges::find(kHiddenReads, argument) != kHiddenReads.end()) read(name, tensor);
        } else if (!is_foreign(*storage_of(tensor)) && !(tensor.dim() == 0 && takes_indexing_scalar(name))) {
          refuse_outsider(name);
        }
      }
    }
  });
}

void Recorder::record(const c10::OperatorHandle& op, torch::jit::Stack& stack, const std::function<void()>& run) {
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = torch::jit::last(stack, schema.arguments().size());
  Call call;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(schema, i, arguments)) continue;
    const size_t before = call.written.size();
    collect(arguments[i], call.written);
    if (call.written.size() > before) call.writes.push_back(schema.arguments()[i].name());
  }
  for (const at::Tensor& tensor : call.written) keep_original(tensor);
  attempt(schema.name(), [&] { announce(op, arguments, call); });
  if (abandoned_ && backward_ == Backward::speculative) throw std::runtime_error("the trace has been abandoned");
  const auto start = std::chrono::steady_clock::now();
  try {
    run();
  } catch (const std::exception& error) {
    const char* where = backward_ == Backward::speculative ? "in the backward pass: " : "that the model caught: ";
    give_up(schema.name(), "it raised an error " + (where + message(error)), "avoid the error");
    throw;
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  attempt(schema.name(), [&] { conclude(op, call, torch::jit::last(stack, schema.returns().size()), time.count()); });
}

// This goes on after the trace is abandoned, so that the call can always be undone.
void Recorder::keep_original(const at::Tensor& written) {
  if (is_describable(written) && reads_.is_external(written)) originals_.keep(written.storage());
}

void Recorder::announce(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, Call& call) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string& name = schema.name();
  if (backward_ == Backward::unexpected && torch::autograd::get_current_node().get() != backward_node_)
    give_up(name, "the call runs a backward pass", "call backward outside the compiled code");
  if (!name.starts_with("aten::")) give_up(name, "it is not an ATen op", "compile the modules around it");

  Json encoded = Json::object();
  for (size_t i = 0; i < arguments.size(); ++i)
    encoded[schema.arguments()[i].name()] = encode(arguments[i], call.tensors, host_values_);
  if (abandoned_ || !admit(name, call.tensors)) return;

  // see_call has refused the other strangers, so these were made from an array or inside a composite op.
  std::vector<int64_t> literals;
  for (size_t i = 0; i < call.tensors.size(); ++i)
    if (is_new(call.tensors[i])) literals.push_back(static_cast<int64_t>(i));
  reads_.before_op(call.tensors, backward_ == Backward::unexpected ? call.written : call.tensors);
  if (abandoned_) return;

  const bool random = is_random(op, encoded);
  if (random) generators_.save_all(host_values_);
  drew_ |= random;
  const Place& place = place_of(call.tensors);
  const Json json{{"op", name},
                  {"overload", schema.overload_name()},
                  {"args", std::move(encoded)},
                  {"module", place.module},
                  {"class", place.class_name},
                  {"writes", call.writes},
                  {"random", random},
                  {"varies", op.hasTag(at::Tag::dynamic_output_shape)},
                  {"literals", literals}};
  const std::vector<ovb_tensor> described = describe(call.tensors);
  ovb_needs needs{};
  check(ovb_trace_call(trace(), json.dump().c_str(), described.data(), std::ssize(described), &needs));
  capture(needs, call.tensors, literals);
}

void Recorder::conclude(const c10::OperatorHandle& op, const Call& call, c10::ArrayRef<c10::IValue> returns,
                        double seconds) {
  const c10::FunctionSchema& schema = op.schema();
  reads_.after_op(call.tensors);
  std::vector<at::Tensor> results;
  for (const c10::IValue& value : returns) collect(value, results);
  if (!admit(schema.name(), results)) return;
  const std::vector<ovb_tensor> described = describe(results);
  const std::string details = trains_ ? Json{{"seconds", seconds}}.dump() : "{}";
  check(ovb_trace_return(trace(), details.c_str(), described.data(), std::ssize(described)));
  for (const at::Tensor& result : results) reads_.watch_result(result);
}

void Recorder::read(const std::string& op, const at::Tensor& tensor) {
  if (admit(op, {&tensor, 1})) read(op, describe(tensor), {&tensor, 1});
}

void Recorder::read(const std::string& op, const ovb_tensor& described, Tensors tensor) {
  const Json json{{"op", op}, {"module", place_.module}, {"class", place_.class_name}};
  ovb_needs needs{};
  check(ovb_trace_read(trace(), json.dump().c_str(), &described, &needs));
  capture(needs, tensor);
}

// A mark belongs to a storage, so all that lies in it counts as read.
void Recorder::on_access(const Reads::Access& access) {
  const std::string op = "item<T> or data<T>";
  if (access.may_have_written) {
    give_up(op, "C# code writes to a tensor's memory, or reads a large tensor's", "use tensor operations instead");
  } else if (access.externals.empty()) {
    read(op, access.result, {});
  } else {
    for (const at::Tensor& external : access.externals) read(op, external);
  }
}

void Recorder::capture(const ovb_needs& needs, Tensors tensors, const std::vector<int64_t>& literals) {
  for (const int64_t position : std::span(needs.captured, needs.captured_count)) {
    if (position >= std::ssize(tensors)) throw std::logic_error("the core does not know a result that it was given");
    const at::Tensor& tensor = tensors[position];
    const bool literal = std::ranges::find(literals, position) != literals.end();
    externals_.push_back(literal ? view_in(copy_of(tensor.storage()), tensor) : tensor);
  }
}

}  // namespace ovb::tap
