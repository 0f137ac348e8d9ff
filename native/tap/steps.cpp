#include "tap/steps.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>

namespace ovb::tap {

namespace {

ovb_plan* plan_of(ovb_function* function, int64_t ticket) {
  ovb_plan* plan = nullptr;
  check(ovb_function_plan(function, ticket, &plan));
  return plan;
}

}  // namespace

Steps::Steps(ovb_function* function, int64_t ticket) : Steps(plan_of(function, ticket)) {}

Steps::Steps(ovb_plan* plan) : plan_(plan) {
  if (!plan) return;
  char* text = nullptr;
  check(ovb_plan_json(plan, &text));
  const Json json = Json::parse(Owned<char, ovb_text_free>(text).get());
  for (const Json& step : json.at("steps")) steps_.push_back(parse(step));
  json.at("folded").get_to(folded_);
  json.at("outputs").get_to(outputs_);
  json.at("verify").get_to(verify_);
  json.at("slot_count").get_to(slot_count_);
  json.at("size_count").get_to(size_count_);
  json.at("commit").get_to(commit_);
  json.at("direct").get_to(direct_);
  json.at("random").get_to(random_);
  json.at("saved").get_to(saved_);
  for (int64_t i = 0; i < json.at("passes").get<int64_t>(); ++i) {
    ovb_plan* pass = nullptr;
    check(ovb_plan_backward(plan, i, &pass));
    passes_.push_back(std::make_shared<const Steps>(pass));
  }
}

Steps::Step Steps::parse(const Json& json) {
  Step step{.release = json.value("release", std::vector<int64_t>())};
  if (json.at("kind") == "op") {
    const std::string name = json.at("op");
    const std::string overload = json.at("overload");
    step.op =
        c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload == "default" ? "" : overload.c_str());
    step.arguments = json.at("args");
    json.at("results").get_to(step.results);
    return step;
  }
  const auto extents = [](const Json& list) {
    std::vector<Extent> parsed;
    for (const Json& item : list) parsed.push_back({item.is_object() ? item.at("size") : item, item.is_object()});
    return parsed;
  };
  json.at("inputs").get_to(step.inputs);
  for (const Json& output : json.at("outputs")) {
    step.outputs.push_back({output.at("slot"), static_cast<c10::ScalarType>(output.at("dtype").get<int8_t>()),
                            extents(output.at("sizes")), extents(output.at("strides"))});
  }
  return step;
}

Steps::Run::Run(const Steps& steps, Tensors inputs, Tensors captured, const HostValues& host_values,
                Tensors call_inputs)
    : steps_(steps), inputs_(inputs), captured_(captured), host_values_(host_values), sizes_(steps.size_count_) {
  if (steps.empty()) throw std::logic_error("the plan has been dropped");
  locals_.resize(steps.slot_count_ - inputs.size() - captured.size());
  if (sizes_.empty()) return;
  const std::vector<ovb_tensor> described = describe(call_inputs);
  check(ovb_plan_sizes(steps.plan_.get(), described.data(), std::ssize(described), sizes_.data()));
}

const at::Tensor& Steps::Run::slot(int64_t index) const {
  auto position = static_cast<size_t>(index);
  if (position < inputs_.size()) return inputs_[position];
  position -= inputs_.size();
  return position < captured_.size() ? captured_[position] : locals_[position - captured_.size()];
}

void Steps::Run::fill(int64_t index, at::Tensor tensor) {
  const int64_t local = index - std::ssize(inputs_) - std::ssize(captured_);
  if (local >= 0) locals_[local] = std::move(tensor);
}

std::vector<at::Tensor> Steps::Run::gather(const std::vector<int64_t>& slots) const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(slots.size());
  for (const int64_t index : slots) tensors.push_back(slot(index));
  return tensors;
}

void Steps::Run::prepare(bool by_address) {
  const at::AutoDispatchBelowADInplaceOrView without_autograd;
  for (size_t i = 0; i < steps_.commit_; ++i) run(i, by_address);
}

// Autograd sees these steps, so that writes move versions and views know their bases.
std::vector<at::Tensor> Steps::Run::commit() {
  for (size_t i = steps_.commit_; i < steps_.steps_.size(); ++i) run(i, false);
  return gather(steps_.outputs_);
}

void Steps::Run::run(size_t index, bool by_address) {
  const Step& step = steps_.steps_[index];
  if (step.op) {
    run_op(step);
  } else {
    run_core(index, by_address);
  }
  for (const int64_t released : step.release) fill(released, {});
}

void Steps::Run::run_core(size_t index, bool by_address) {
  const Step& step = steps_.steps_[index];
  const auto evaluate = [&](const std::vector<Extent>& extents) {
    c10::DimVector values;
    for (const auto& [value, symbolic] : extents) values.push_back(symbolic ? sizes_[value] : value);
    return values;
  };
  c10::SmallVector<const at::Tensor*, 8> tensors;
  for (const int64_t input : step.inputs) tensors.push_back(&slot(input));
  for (const Allocation& output : step.outputs) {
    fill(output.slot, at::detail::empty_strided_cpu(evaluate(output.sizes), evaluate(output.strides), output.dtype));
    tensors.push_back(&slot(output.slot));
  }
  if (by_address) {
    c10::SmallVector<void*, 8> addresses;
    for (const at::Tensor* tensor : tensors) addresses.push_back(address(*tensor));
    check(ovb_plan_run(steps_.plan_.get(), addresses.data()));
    return;
  }
  c10::SmallVector<ovb_tensor, 4> described;
  for (const at::Tensor* tensor : tensors) described.push_back(describe(*tensor));
  check(ovb_plan_step(steps_.plan_.get(), static_cast<int64_t>(index), sizes_.data(), described.data(),
                      std::ssize(described)));
}

void Steps::Run::run_op(const Step& step) {
  const Decoder decoder{[this](int64_t index) -> const at::Tensor& { return slot(index); }, sizes_, host_values_};
  torch::jit::Stack stack;
  for (const c10::Argument& argument : step.op->schema().arguments()) {
    const auto given = step.arguments.find(argument.name());
    stack.push_back(given == step.arguments.end() ? argument.default_value().value_or(c10::IValue())
                                                  : decoder.decode(*given, argument.type()));
  }
  const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
  step.op->callBoxed(stack);
  std::vector<at::Tensor> results;
  for (const c10::IValue& value : stack) collect(value, results);
  if (results.size() < step.results.size())
    throw std::runtime_error("an op returned fewer tensors than when it was traced");
  for (size_t i = 0; i < step.results.size(); ++i) fill(step.results[i], std::move(results[i]));
}

}  // namespace ovb::tap
