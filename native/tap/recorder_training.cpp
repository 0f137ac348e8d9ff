// Recording backward passes: those that a call may later be asked for, and the one that ends a step.
#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include "tap/dispatch.h"
#include "tap/recorder.h"

namespace ovb::tap {

void Recorder::record_passes(const Differentiation& found) {
  // Nobody has asked for these passes, and C# code could leave a mark, or throw across libtorch.
  if (found.has_custom_function) {
    give_up("autograd", "it is trained through a custom autograd function", "use CompileStep, which can trace it");
  }
  for (Stage& stage : stages_) {
    attempt("autograd", [&] { record_pass(stage); });
  }
}

void Recorder::record_pass(Stage& stage) {
  const std::vector<at::Tensor> roots = picked(outputs_, stage.members);
  const std::vector<at::Tensor> sources = picked(joined(outputs_, externals_), stage.sources);
  const at::Generator generator = at::detail::createCPUGenerator(seeds_.size());
  std::vector<at::Tensor> copies;
  std::vector<at::Tensor>& seeds = seeds_.emplace_back();
  for (const at::Tensor& root : roots) {
    seeds.push_back(at::empty_like(root).normal_(0, 1, generator));
    copies.push_back(seeds.back().clone());
    reads_.watch_result(copies.back());
  }
  if (!admit("autograd", copies)) return;
  std::vector<ovb_tensor> described = describe(copies);
  check(ovb_trace_backward(trace(), described.data(), std::ssize(described)));

  std::vector<at::Tensor> found;
  {
    backward_ = Backward::speculative;
    route_ops(this);
    const auto stop = c10::make_scope_exit([&] {
      route_ops(nullptr);
      backward_ = Backward::unexpected;
    });
    found = differentiate(roots, copies, sources, /*keep_graph=*/true, /*create_graph=*/false);
  }
  for (size_t i = 0; i < found.size(); ++i)
    if (found[i].defined()) stage.served.push_back(i);
  found = picked(found, stage.served);
  if (abandoned_ || !admit("autograd", found)) return;
  described = describe(found);
  ovb_needs needs{};
  check(ovb_trace_gradients(trace(), described.data(), std::ssize(described), &needs));
  capture(needs, found);
  pass_gradients_ = joined(pass_gradients_, found);
}

// The captured tensors that the loss depends on, unless autograd has to hand over the gradients itself.
std::optional<std::vector<size_t>> Recorder::weights_behind(const at::Tensor& loss) {
  const Differentiation found = find_stages({&loss, 1}, externals_);
  const auto refuse = [&](const char* cause) {
    give_up("autograd", cause, "none is needed: the model is compiled apart from the step");
    return std::nullopt;
  };
  if (found.stages.empty() || loss.numel() != 1) return refuse("the loss is not one number computed from weights");
  if (found.has_strangers) return refuse("the step makes a new tensor that requires gradients");
  std::vector<size_t> weights;
  for (const size_t source : found.stages.front().sources) {
    const size_t external = source - 1;
    if (external < input_count_) return refuse("an input of the step requires gradients");
    if (!externals_[external].is_leaf()) return refuse("the step uses a tensor of an earlier computation");
    weights.push_back(external);
  }
  return weights;
}

void Recorder::backward(const at::Tensor& loss) {
  const auto weights = abandoned_ ? std::nullopt : weights_behind(loss);
  if (!weights) {
    const Unobserved unobserved;
    loss.backward();
    return;
  }
  backward_ = Backward::real;
  const auto stop = c10::make_scope_exit([&] { backward_ = Backward::unexpected; });
  const c10::AutoGradMode no_grad(false);
  const at::Tensor seed = at::ones_like(loss);
  const std::vector<at::Tensor> found =
      differentiate({&loss, 1}, {&seed, 1}, picked(externals_, *weights), /*keep_graph=*/false, /*create_graph=*/false);
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) continue;
    const at::Tensor weight = externals_[(*weights)[i]];
    // Autograd may give one tensor to two weights, or an expanded one. On OpenVINO the copy costs nothing.
    step_gradients_.push_back(found[i].is_sparse() ? found[i] : at::empty_like(weight).copy_(found[i]));
    trained_.push_back((*weights)[i] - input_count_);
    const Unobserved unobserved;
    accumulate(weight, step_gradients_.back());
  }
}

}  // namespace ovb::tap
