// The recorder once the call has returned.
#include <ATen/ops/alias.h>
#include <c10/util/ScopeExit.h>

#include <set>

#include "tap/dispatch.h"
#include "tap/recorder.h"

namespace ovb::tap {

void Recorder::finish(Json details, Tensors outputs, bool rebinds) {
  outputs_ = joined(outputs, step_gradients_);
  for (size_t i = outputs.size(); i < outputs_.size(); ++i) details["names"].push_back("gradient");
  attempt("return", [&] {
    if (!admit("return", outputs_)) return;
    for (const at::Tensor& output : outputs_) {
      if (!is_new(output)) continue;
      // Only an op can introduce a literal, or have an outsider refused.
      route_ops(this);
      const auto stop = c10::make_scope_exit([] { route_ops(nullptr); });
      at::alias(output);
    }
  });
  if (abandoned_) outputs_.clear();

  std::vector<ovb_tensor> described = describe(outputs_);
  ovb_needs needs{};
  check(ovb_trace_outputs(trace(), described.data(), std::ssize(described), &needs));
  capture(needs, outputs_);
  if (!abandoned_) check_gradients(rebinds);
  if (!abandoned_ && needs_gradients()) {
    const Differentiation found = find_stages(outputs_, externals_);
    stages_ = found.stages;
    if (found.has_strangers)
      give_up("autograd", "the call makes a new tensor that requires gradients", "make it outside the compiled code");
    if (trains_) record_passes(found);
  }
  for (size_t i = outputs.size(); i < outputs_.size(); ++i) details["gradients"].push_back(i);

  Json& watched = details["watched"] = Json::array();
  for (size_t i = input_count_; i < externals_.size(); ++i) {
    const c10::StorageImpl* storage = storage_of(externals_[i]);
    // An optimizer goes on moving a frozen weight for as long as it has a gradient.
    const bool moves = trains_ && (externals_[i].requires_grad() || externals_[i].grad().defined());
    if (!state_->owner(storage) || is_foreign(*storage) || moves) continue;
    weights_.try_emplace(static_cast<int64_t>(i), externals_[i].storage());
    watched.push_back(i);
  }
  reads_.clear();
  if (outputs_.empty()) details["names"] = Json::array();
  described = describe(externals_);
  check(ovb_trace_finish(trace(), details.dump().c_str(), described.data(), std::ssize(described)));
}

bool Recorder::needs_gradients() const {
  return grad_mode_ && std::ranges::any_of(outputs_, &at::Tensor::requires_grad);
}

// A replay's gradients may have to come from running the call again. In training, the buffers that it writes and the
// generators are kept for that. Otherwise the call has to be a pure function.
void Recorder::check_gradients(bool rebinds) {
  const auto refuse = [&](const std::string& what) {
    give_up("autograd", "gradients are on, and the call " + what, "call it under torch.no_grad()");
  };
  const Tensors inputs = std::span(externals_).first(input_count_);
  const Tensors captured = std::span(externals_).subspan(input_count_);
  const auto is_written = [&](const at::Tensor& tensor) { return originals_.find(tensor.storage()) != nullptr; };
  const auto is_written_weight = [&](const at::Tensor& tensor) { return tensor.requires_grad() && is_written(tensor); };
  const bool writes =
      trains_ ? std::ranges::any_of(externals_, is_written_weight) ||
                    (needs_gradients() && std::ranges::any_of(inputs, is_written))
              : !originals_.storages().empty() && std::ranges::any_of(externals_, &at::Tensor::requires_grad);
  if (grad_mode_ && writes) refuse("writes to a tensor that outlives it");

  const auto starts_a_graph = [&](const at::Tensor& output) {
    const bool is_old = reads_.is_external(output);
    return output.requires_grad() && !is_old && (!grad_mode_ || output.is_leaf());
  };
  if (std::ranges::any_of(outputs_, starts_a_graph) ||
      !std::ranges::equal(inputs, inputs_require_grad_, {}, &at::Tensor::requires_grad))
    give_up("autograd", "the call itself turns gradients on or off", "do that outside the compiled code");
  if (!needs_gradients()) return;

  if (rebinds) refuse("stores a tensor");
  if (drew_ && !trains_) refuse("draws random numbers");
  if (!std::ranges::all_of(captured, &at::Tensor::is_leaf)) refuse("uses a tensor of an earlier computation");
  std::map<const c10::StorageImpl*, std::set<const c10::TensorImpl*>> sharers;
  for (const Tensors tensors : {Tensors(outputs_), inputs, captured})
    for (const at::Tensor& tensor : tensors) sharers[storage_of(tensor)].insert(tensor.unsafeGetTensorImpl());
  for (const at::Tensor& output : outputs_)
    if (output.requires_grad() && sharers[storage_of(output)].size() > 1) refuse("returns a view of another tensor");
}

void Recorder::undo() {
  originals_.restore();
  if (drew_) generators_.restore();
}

std::vector<at::Tensor> Recorder::externals_before() const {
  std::vector<at::Tensor> before = externals_;
  for (at::Tensor& external : before) {
    if (const c10::Storage* original = originals_.find(external.storage())) external = view_in(*original, external);
  }
  return before;
}

ovb_decision Recorder::verify(ovb_function* function, int64_t ticket) {
  const std::vector<at::Tensor> before = externals_before();
  std::vector<at::Tensor> results;
  std::optional<std::string> failure;
  Generators now;
  try {
    const Steps steps(function, ticket);
    if (steps.random()) {
      now.save_all(host_values_);
      generators_.restore();
    }
    const Tensors inputs = std::span(before).first(input_count_);
    Steps::Run run(steps, inputs, std::span(before).subspan(input_count_), host_values_, inputs);
    run.prepare(false);
    results = run.verified();
    const std::vector<at::Tensor> saved = run.saved();
    const c10::AutoGradMode no_grad(false);
    for (size_t i = 0; i < steps.passes().size(); ++i) {
      Steps::Run pass(*steps.passes()[i], saved, seeds_.at(i), host_values_, inputs);
      pass.prepare(false);
      results = joined(results, pass.verified());
    }
  } catch (const std::exception& error) {
    failure = message(error);
  }
  now.restore();
  const std::vector<ovb_tensor> described = describe(results);
  ovb_decision decision{};
  check(ovb_function_verify(function, trace(), described.data(), std::ssize(described),
                            failure ? failure->c_str() : nullptr, &decision));
  return decision;
}

ovb_action Recorder::submit(std::vector<ovb_trace*> side_traces, ovb_function* function, Programs& programs) {
  ovb_decision decision{};
  check(ovb_function_submit(function, trace(), side_traces.data(), std::ssize(side_traces), &decision));
  while (decision.action == OVB_ACTION_VERIFY) decision = verify(function, decision.ticket);
  if (!abandoned_) {
    char* json = nullptr;
    check(ovb_trace_json(trace(), &json));
    const int64_t ticket = Json::parse(Owned<char, ovb_text_free>(json).get()).at("ticket");
    Program::Traced traced{.ticket = ticket,
                           .context = context_,
                           .state = state_,
                           .captured = {externals_.begin() + static_cast<ptrdiff_t>(input_count_), externals_.end()},
                           .host_values = std::move(host_values_),
                           .stages = std::move(stages_),
                           .written = originals_.storages(),
                           .trained = std::move(trained_)};
    for (const at::Tensor& output : outputs_) traced.differentiable.push_back(output.requires_grad());
    programs.add(std::make_shared<Program>(std::move(traced), std::move(weights_)), input_count_, function);
  }
  return static_cast<ovb_action>(decision.action);
}

std::vector<at::Tensor> Recorder::inputs_before() const {
  std::vector<at::Tensor> before = externals_before();
  before.resize(input_count_);
  return before;
}

std::vector<at::Tensor> Recorder::used_state() const {
  std::set<const c10::StorageImpl*> read;
  for (const at::Tensor& external : externals_) read.insert(storage_of(external));
  std::vector<at::Tensor> used;
  std::ranges::copy_if(state_->tensors(), std::back_inserter(used),
                       [&](const at::Tensor& tensor) { return read.contains(storage_of(tensor)); });
  return used;
}

ovb_draft* Recorder::draft(std::vector<ovb_trace*> side_traces, const char* path) {
  const std::vector<at::Tensor> before = inputs_before();
  const std::vector<ovb_tensor> inputs = describe(before);
  ovb_draft* draft = nullptr;
  check(ovb_trace_export(trace(), side_traces.data(), std::ssize(side_traces), inputs.data(), std::ssize(inputs), path,
                         &draft));
  return draft;
}

}  // namespace ovb::tap
