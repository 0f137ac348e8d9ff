#include "plan/plan.h"

#include <algorithm>

#include "base/log.h"
#include "base/tensor_data.h"
#include "plan/inference_failure.h"
#include "precision/region.h"
#include "runtime/model.h"

namespace ovb::plan {
namespace {

[[noreturn]] void fail(const Fallback& place, const std::string& cause) {
  throw Error(OVB_CODE_CHECK_FAILED,
              text("A check failed", place.op.empty() ? "" : " at " + place.op, ": ", cause, "."));
}

Tensor dense(DType dtype, const Shape& shape, std::span<const int64_t> sizes, void* data) {
  std::array<int64_t, OVB_MAX_RANK> values{};
  for (size_t dim = 0; dim < shape.size(); ++dim) values.at(dim) = shape[dim].evaluate(sizes);
  return row_major(dtype, std::span(values).first(shape.size()), data);
}

void expect_type(const CoreStep::End& end, const Tensor& tensor, std::span<const int64_t> sizes,
                 const Fallback& place) {
  bool same = dtype(tensor) == end.dtype && tensor.rank == std::ssize(end.shape);
  for (size_t dim = 0; same && dim < end.shape.size(); ++dim)
    same = end.shape[dim].evaluate(sizes) == tensor.sizes[dim];
  if (!same) fail(place, text("expected ", describe(end.dtype, end.shape), ", but found ", describe(tensor)));
}

Tensor in_memory_order(const CoreStep::End& end, const Tensor& tensor) {
  Tensor ordered = end.order.empty() ? tensor : permuted(tensor, end.order);
  if (end.dtype != DType::c64 || ordered.rank == OVB_MAX_RANK) return ordered;
  // A region takes and gives complex numbers as pairs of floats.
  ordered.dtype = OVB_DTYPE_FLOAT32;
  for (int64_t dim = 0; dim < ordered.rank; ++dim) ordered.strides[dim] *= 2;
  ordered.sizes[ordered.rank] = 2;
  ordered.strides[ordered.rank++] = 1;
  return ordered;
}

void infer(const runtime::Runnable& model, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           const Reporter& reporter) try {
  model.run(inputs, outputs);
} catch (const Error& error) {
  inference_failure() = error.what();
  log::warning(text("A plan of ", reporter.subject(), " has failed. ", error.what()));
  throw;
}

// Reused between calls, so that a replay allocates nothing.
struct Scratch {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

Scratch& scratch() {
  thread_local Scratch instance;
  instance.inputs.clear();
  instance.outputs.clear();
  return instance;
}

}  // namespace

Shape dense_strides(const CoreStep::End& end) {
  Shape strides(end.shape.size());
  Size stride = 1;
  for (size_t i = strides.size(); i-- > 0;) {
    const size_t dim = end.order.empty() ? i : static_cast<size_t>(end.order[i]);
    strides[dim] = stride;
    stride = stride * max(end.shape[dim], 1);
  }
  return strides;
}

Plan::Plan(Program program, trace::Signature signature, std::shared_ptr<const Reporter> reporter, bool dense_inputs)
    : program_(std::move(program)), signature_(std::move(signature)), reporter_(std::move(reporter)) {
  for (size_t i = 0; i < program_.steps.size(); ++i) {
    if (const auto* node = std::get_if<Node>(&program_.steps[i].work)) {
      for (const NamedArgument& named : node->arguments) add_sizes(named.argument);
      continue;
    }
    last_core_step_ = i;
    for (const CoreStep::End& output : std::get<CoreStep>(program_.steps[i].work).outputs) {
      for (const Size& size : output.shape) add_size(size);
      for (const Size& stride : dense_strides(output)) add_size(stride);
    }
  }
  for (const Size& size : program_.output_sizes) add_size(size);

  direct_ = program_.steps.size() == 1 && signature_.is_plain() && signature_.symbol_count() == 0 && dense_inputs;
  if (!direct_) return;
  const CoreStep& step = std::get<CoreStep>(program_.steps[0].work);
  const auto add = [&](const CoreStep::End& end) {
    const Tensor ordered = in_memory_order(end, dense(end.dtype, end.shape, {}, nullptr));
    direct_tensors_.push_back(row_major(dtype(ordered), sizes(ordered), nullptr));
  };
  std::ranges::for_each(step.inputs, add);
  std::ranges::for_each(step.outputs, add);
  direct_ = std::ranges::none_of(step.inputs, [](const auto& input) { return input.expected.has_value(); });
}

void Plan::publish() {
  for (const auto& pass : program_.backward) pass->publish();
  for (Step& step : program_.steps) {
    auto* core = std::get_if<CoreStep>(&step.work);
    if (core != nullptr && core->open && !core->open->is_rehearsal())
      core->model = std::exchange(core->open, {})->final_model();
  }
  published_ = true;
}

Lessons Plan::trial_lessons() const {
  Lessons all = trial_lessons_;
  for (const auto& pass : program_.backward) {
    all.on_host.insert(pass->trial_lessons_.on_host.begin(), pass->trial_lessons_.on_host.end());
    all.unlimited.insert(pass->trial_lessons_.unlimited.begin(), pass->trial_lessons_.unlimited.end());
  }
  return all;
}

void Plan::add_size(const Size& size) {
  if (!size.is_static() && size_indices_.try_emplace(size.str(), size_count()).second) sizes_.push_back(size);
}

void Plan::add_sizes(const Argument& argument) {
  if (const auto* size = argument.get<Size>()) add_size(*size);
  if (const auto* list = argument.get<Argument::List>()) {
    for (const Argument& item : *list) add_sizes(item);
  }
}

void Plan::compute_sizes(std::span<const Tensor> inputs, std::span<int64_t> out) const {
  const Ints symbols = signature_.symbols(inputs);
  const auto rest = std::ranges::copy(symbols, out.begin()).out;
  std::ranges::transform(sizes_, rest, [&](const Size& size) { return size.evaluate(symbols); });
}

void Plan::check_input(const CoreStep::Input& input, const Tensor& tensor) const {
  if (!input.limit || element_count(tensor) == 0 || range_of(tensor).within(*input.limit)) return;
  if (!published_) trial_lessons_.unlimited.insert(input.value);
  fail(input.place,
       text("the values of a ", describe(tensor), " leave [", input.limit->low, ", ", input.limit->high, "]"));
}

void Plan::run_region(const CoreStep& step, std::span<const int64_t> sizes, std::vector<Tensor>& inputs,
                      std::vector<Tensor>& outputs) const {
  if (!step.has_region()) return;
  std::ranges::for_each(inputs, require_data);
  std::ranges::for_each(outputs, require_data);
  for (const int64_t symbol : step.symbols) {
    inputs.push_back(row_major(DType::i64, {}, const_cast<int64_t*>(&sizes[static_cast<size_t>(symbol)])));
  }
  std::vector<Bytes> answers;
  for (const CoreStep::Probe& probe : step.probes) {
    Tensor& tensor = outputs.emplace_back(dense(probe.type.dtype, probe.type.shape, sizes, nullptr));
    tensor.data = answers.emplace_back(static_cast<size_t>(element_count(tensor) * item_size(dtype(tensor)))).data();
  }
  if (step.open != nullptr) {
    step.open->run(inputs, outputs, !published_);
  } else {
    // A fault in the plugin's reuse of memory shows only from the second run on, so a trial judges that one.
    if (!published_) infer(*step.model, inputs, outputs, *reporter_);
    infer(*step.model, inputs, outputs, *reporter_);
    if (published_ && step.model->is_profiled()) reporter_->timed(program_.summary, &step, step.model->counters());
  }
  for (size_t i = 0; i < answers.size(); ++i) {
    const CoreStep::Probe& probe = step.probes[i];
    if (probe.type.dtype == DType::boolean) {
      for (uint8_t& flag : answers[i].as<uint8_t>()) flag = flag != 0 ? 1 : 0;
    }
    if (answers[i] == probe.expected) continue;
    if (probe.node && !published_) trial_lessons_.on_host.emplace(*probe.node, probe.place);
    fail(probe.place, probe.node ? probe.place.cause : "the value differs from the one that was traced");
  }
  if (!published_ && step.rival) step.rival->race([&] { step.model->run(inputs, outputs); }, trial_lessons_);
}

void Plan::count_replay() const {
  new_replays_.fetch_add(1, std::memory_order_relaxed);
  reporter_->replayed(program_.summary);
}

void Plan::run_step(size_t index, std::span<const int64_t> sizes, std::span<const Tensor> tensors) const {
  const CoreStep* step = index < program_.steps.size() ? std::get_if<CoreStep>(&program_.steps[index].work) : nullptr;
  if (step == nullptr || tensors.size() != step->inputs.size() + step->outputs.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Step ", index, " is not a core step of ", tensors.size(), " tensors."));
  }
  auto& [inputs, outputs] = scratch();
  std::vector<Bytes> copies;
  for (const CoreStep::Input& input : step->inputs) {
    const Tensor& given = tensors[inputs.size()];
    expect_type(input, given, sizes, input.place);
    if (input.expected && copy_of(given) != *input.expected)
      fail(input.place, "the value differs from the one that was traced");
    Tensor& tensor = inputs.emplace_back(in_memory_order(input, given));
    if (step->has_region() && !is_row_major(tensor)) {
      void* copy = copies.emplace_back(copy_of(tensor)).data();
      tensor = row_major(dtype(tensor), ovb::sizes(tensor), copy);
    }
    check_input(input, tensor);
  }
  for (const CoreStep::End& output : step->outputs) {
    const Tensor& given = tensors[inputs.size() + outputs.size()];
    expect_type(output, given, sizes, {});
    if (!is_row_major(outputs.emplace_back(in_memory_order(output, given)))) {
      throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected an output with the strides that the plan gives.");
    }
  }
  run_region(*step, sizes, inputs, outputs);
  if (index == last_core_step_ && published_) count_replay();
}

void Plan::run_direct(void* const* data) const {
  if (!direct_) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a direct plan. Step through this one instead.");
  const auto& step = std::get<CoreStep>(program_.steps[0].work);
  auto& [inputs, outputs] = scratch();
  for (size_t i = 0; i < direct_tensors_.size(); ++i) {
    const bool is_input = i < step.inputs.size();
    Tensor& tensor = (is_input ? inputs : outputs).emplace_back(direct_tensors_[i]);
    tensor.data = data[i];
    if (is_input) check_input(step.inputs[i], tensor);
  }
  run_region(step, {}, inputs, outputs);
  if (published_) count_replay();
}

}  // namespace ovb::plan
