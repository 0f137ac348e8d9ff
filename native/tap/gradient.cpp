#include "tap/gradient.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace ovb::tap {
namespace {

namespace autograd = torch::autograd;
using autograd::variable_list;

// Joins a recomputation to the graph of an input, for second derivatives. While it is closed, the first derivative
// stops here: the outer backward pass carries it further, and would otherwise count shared weights twice.
struct Gate : autograd::Node {
  using Node::Node;
  variable_list apply(variable_list&& gradients) override { return open ? std::move(gradients) : variable_list(1); }
  bool open = false;
};

size_t first_position(Tensors tensors, const at::Tensor& tensor) {
  return std::ranges::find_if(tensors, [&](const at::Tensor& other) { return other.is_same(tensor); }) -
         tensors.begin();
}

int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

// Its edges lead to the inputs and then to the captured tensors.
class ReplayBackward : public autograd::Node {
 public:
  ReplayBackward(const Program::Traced& traced, Tensors inputs)
      : state_(traced.state), captured_(traced.captured), output_count_(traced.differentiable.size()) {
    const c10::AutoGradMode no_grad(false);
    for (const at::Tensor& input : inputs) {
      const size_t first = first_position(inputs, input);
      const bool repeated = first < inputs_.size();
      // Eager may not need an input again, so the caller is free to overwrite it.
      inputs_.push_back(repeated ? inputs_[first] : input.clone());
      add_next_edge(repeated ? autograd::Edge() : autograd::impl::gradient_edge(input));
    }
    for (const at::Tensor& tensor : captured_) {
      versions_.push_back(version_of(tensor));
      add_next_edge(autograd::impl::gradient_edge(tensor));
    }
  }

  void add_output(size_t position, const at::Tensor& output) {
    positions_.push_back(position);
    autograd::set_history(output, shared_from_this());
  }

  void bind(void* target, Recompute recompute, Release release) {
    target_ = {target, release};
    recompute_ = recompute;
  }

  std::string name() const override { return "OvBridgeBackward"; }

  void release_variables() override {
    inputs_.clear();
    captured_.clear();
    target_.reset();
  }

  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(target_, autograd::ERR_BACKWARD_TWICE);
    TORCH_CHECK(std::ranges::equal(captured_, versions_, {}, version_of),
                "one of the variables needed for gradient computation has been modified by an inplace operation");
    const bool create_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode with_grad(true);

    variable_list sources;
    std::vector<std::shared_ptr<Gate>> gates;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const size_t first = first_position(inputs_, inputs_[i]);
      sources.push_back(first < i ? sources[first] : inputs_[i].variable_data());
      if (!next_edge(i).is_valid()) continue;
      gates.push_back(
          std::make_shared<Gate>(create_graph ? autograd::edge_list{next_edge(i)} : autograd::edge_list(1)));
      autograd::set_history(sources.back(), gates.back());
    }
    const variable_list outputs = recompute(sources);
    sources.insert(sources.end(), captured_.begin(), captured_.end());

    variable_list results = differentiate(outputs, gradients, sources, create_graph);
    for (const auto& gate : gates) gate->open = true;
    return results;
  }

 private:
  variable_list recompute(const variable_list& inputs) const {
    std::vector<void*> given;
    for (const at::Tensor& input : inputs) given.push_back(new at::Tensor(input));
    std::vector<void*> made(output_count_);
    Owned<char, std::free> failure;
    state_->in_modes([&] { failure.reset(recompute_(target_.get(), given.data(), made.data())); });
    variable_list outputs;
    for (void* handle : made) {
      const std::unique_ptr<at::Tensor> output(static_cast<at::Tensor*>(handle));
      outputs.push_back(output ? *output : at::Tensor());
    }
    TORCH_CHECK(!failure, "Cannot run the compiled call again for its gradients: ", failure.get());
    return outputs;
  }

  variable_list differentiate(const variable_list& outputs, const variable_list& gradients,
                              const variable_list& sources, bool create_graph) const {
    variable_list roots;
    variable_list seeds;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      roots.push_back(outputs[positions_[i]]);
      seeds.push_back(gradients[i]);
    }
    std::vector<size_t> edges;
    variable_list wanted;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!task_should_compute_output(i)) continue;
      edges.push_back(i);
      wanted.push_back(sources[i]);
    }
    variable_list results(sources.size());
    if (roots.empty() || wanted.empty()) return results;
    variable_list found = autograd::grad(roots, wanted, seeds, create_graph, create_graph, /*allow_unused=*/true);
    for (size_t i = 0; i < edges.size(); ++i) results[edges[i]] = std::move(found[i]);
    return results;
  }

  std::shared_ptr<const State> state_;
  variable_list inputs_;
  variable_list captured_;
  std::vector<int64_t> versions_;
  size_t output_count_;
  std::vector<size_t> positions_;  // Of the differentiable outputs.
  std::unique_ptr<void, Release> target_{nullptr, nullptr};
  Recompute recompute_ = nullptr;
};

}  // namespace

void* attach_gradient(const Program::Traced& traced, Tensors inputs, std::span<at::Tensor> outputs) {
  std::shared_ptr<ReplayBackward> node;
  const variable_list plain(outputs.begin(), outputs.end());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!traced.differentiable[i] || plain[i].requires_grad()) continue;  // An external has its own history.
    if (const size_t first = first_position(plain, plain[i]); first < i) {
      outputs[i] = outputs[first];
      continue;
    }
    if (!node) node = {new ReplayBackward(traced, inputs), autograd::deleteNode};
    outputs[i] = plain[i].variable_data();
    node->add_output(i, outputs[i]);
  }
  return node.get();
}

void bind_gradient(void* gradient, void* target, Recompute recompute, Release release) {
  static_cast<ReplayBackward*>(gradient)->bind(target, recompute, release);
}

}  // namespace ovb::tap
