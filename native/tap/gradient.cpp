#include "tap/gradient.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace ovb::tap {
namespace {

namespace autograd = torch::autograd;
using autograd::variable_list;

size_t first_position(Tensors tensors, const at::Tensor& tensor) {
  return std::ranges::find_if(tensors, [&](const at::Tensor& other) { return other.is_same(tensor); }) -
         tensors.begin();
}

// Tensors that must not be written to before a backward pass reads them.
class Kept {
 public:
  void add(const at::Tensor& tensor) {
    tensors_.push_back(tensor);
    versions_.push_back(version_of(tensor));
  }

  Tensors checked() const {
    TORCH_CHECK(std::ranges::equal(tensors_, versions_, {}, version_of),
                "one of the variables needed for gradient computation has been modified by an inplace operation");
    return tensors_;
  }

 private:
  static int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

  variable_list tensors_;
  std::vector<int64_t> versions_;
};

// What the stages of one replay share.
class Replayed {
 public:
  Replayed(const Program& program, Tensors inputs, Program::Result& result)
      : traced_(program.shared_traced()),
        passes_(program.steps().passes()),
        output_count_(result.outputs.size()),
        earlier_(std::move(result.earlier)),
        generators_(std::move(result.generators)) {
    // Eager may not need an input again, so the caller is free to overwrite it. The copies keep their history.
    for (const at::Tensor& input : inputs) {
      const size_t first = first_position(inputs, input);
      inputs_.push_back(first < inputs_.size() ? inputs_[first] : input.clone());
    }
    for (const at::Tensor& tensor : result.saved) saved_.add(tensor);
    const auto is_written = [&](const at::Tensor& tensor) {
      return std::ranges::any_of(traced_->written,
                                 [&](const auto& each) { return each.is_alias_of(tensor.storage()); });
    };
    for (const at::Tensor& tensor : traced_->captured)
      if (!is_written(tensor)) weights_.add(tensor);
  }

  void bind(void* target, Recompute recompute, Release release) {
    target_ = {target, release};
    recompute_ = recompute;
  }

  variable_list gradients(autograd::Node& node, size_t stage, const variable_list& seeds) const {
    if (passes_.empty()) return eagerly(stage, seeds, nullptr);
    if (c10::GradMode::is_enabled()) {
      return eagerly(stage, seeds,
                     "a backward pass with create_graph, as for a second derivative, needs eager's graph");
    }
    std::optional<variable_list> found = from_pass(node, stage, seeds);
    return found ? std::move(*found)
                 : eagerly(stage, seeds, "the values in a backward pass failed a check that OpenVINO needs");
  }

 private:
  // An output that has no gradient is seeded with zeros. What only it reaches must still get none, as in eager.
  std::optional<variable_list> from_pass(autograd::Node& node, size_t index, variable_list seeds) const {
    const Stage& stage = traced_->stages[index];
    const Tensors saved = saved_.checked();
    std::vector<bool> reached(stage.sources.size());
    bool partial = false;
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (seeds[i].defined()) {
        if (!is_describable(seeds[i])) return std::nullopt;
        for (size_t source = 0; source < reached.size(); ++source)
          reached[source] = reached[source] || stage.reaches[i][source];
      } else {
        seeds[i] = node.input_metadata(i).zeros_like();
        partial = true;
      }
    }
    variable_list found;
    try {
      Steps::Run run(*passes_[index], saved, seeds, traced_->host_values, inputs_);
      run.prepare(false);
      found = run.commit();
    } catch (const std::exception&) {
      return std::nullopt;  // An op's error is for eager to raise.
    }
    variable_list results(stage.sources.size());
    for (size_t i = 0; i < found.size(); ++i) {
      if (!reached[stage.served[i]]) continue;
      if (partial && found[i].isnan().any().item<bool>()) return std::nullopt;  // Perhaps zero times infinity.
      results[stage.served[i]] = std::move(found[i]);
    }
    return results;
  }

  variable_list eagerly(size_t index, const variable_list& given, const char* cause) const {
    const Stage& stage = traced_->stages[index];
    weights_.checked();
    const bool create_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode with_grad(true);

    Originals now;
    const Generators generators_now = generators_.renewed();
    for (const c10::Storage& storage : traced_->written) now.keep(storage);
    const auto restore = c10::make_scope_exit([&] {
      now.restore();
      generators_now.restore();
    });
    earlier_.restore();
    generators_.restore();

    const variable_list all = joined(joined(recompute(cause), inputs_), traced_->captured);
    variable_list roots;
    variable_list seeds;
    for (size_t i = 0; i < given.size(); ++i) {
      if (!given[i].defined() || !all[stage.members[i]].requires_grad()) continue;
      roots.push_back(all[stage.members[i]]);
      seeds.push_back(given[i]);
    }
    return differentiate(roots, seeds, picked(all, stage.sources), create_graph, create_graph);
  }

  variable_list recompute(const char* cause) const {
    std::vector<void*> given;
    for (const at::Tensor& input : inputs_) given.push_back(new at::Tensor(input));
    std::vector<void*> made(output_count_);
    Owned<char, std::free> failure;
    traced_->state->in_modes([&] { failure.reset(recompute_(target_.get(), cause, given.data(), made.data())); });
    variable_list outputs;
    for (void* handle : made) {
      const std::unique_ptr<at::Tensor> output(static_cast<at::Tensor*>(handle));
      outputs.push_back(output ? *output : at::Tensor());
    }
    TORCH_CHECK(!failure, "Cannot run the compiled call again for its gradients: ", failure.get());
    return outputs;
  }

  std::shared_ptr<const Program::Traced> traced_;
  std::vector<std::shared_ptr<const Steps>> passes_;
  size_t output_count_;
  variable_list inputs_;
  Kept saved_;
  Kept weights_;
  Originals earlier_;
  Generators generators_;
  std::unique_ptr<void, Release> target_{nullptr, nullptr};
  Recompute recompute_ = nullptr;
};

// Its edges lead to the sources of its stage.
class ReplayBackward : public autograd::Node {
 public:
  ReplayBackward(std::shared_ptr<const Replayed> replayed, size_t stage)
      : replayed_(std::move(replayed)), stage_(stage) {}

  std::string name() const override { return "OvBridgeBackward"; }
  void release_variables() override { replayed_.reset(); }

  variable_list apply(variable_list&& seeds) override {
    if (std::ranges::none_of(seeds, &at::Tensor::defined)) return variable_list(num_outputs());
    TORCH_CHECK(replayed_, autograd::ERR_BACKWARD_TWICE);
    return replayed_->gradients(*this, stage_, seeds);
  }

 private:
  std::shared_ptr<const Replayed> replayed_;
  size_t stage_;
};

}  // namespace

void* attach_gradient(const Program& program, Tensors inputs, Program::Result& result) {
  const Program::Traced& traced = program.traced();
  if (traced.stages.empty()) return nullptr;
  const auto replayed = std::make_shared<Replayed>(program, inputs, result);
  variable_list& outputs = result.outputs;
  const variable_list plain = outputs;
  const auto source_at = [&](size_t position) -> const at::Tensor& {
    if (position < outputs.size()) return outputs[position];
    position -= outputs.size();
    return position < inputs.size() ? inputs[position] : traced.captured[position - inputs.size()];
  };
  for (size_t index = 0; index < traced.stages.size(); ++index) {
    const Stage& stage = traced.stages[index];
    const std::shared_ptr<autograd::Node> node(new ReplayBackward(replayed, index), autograd::deleteNode);
    for (const size_t source : stage.sources) node->add_next_edge(autograd::impl::gradient_edge(source_at(source)));
    for (const size_t member : stage.members) {
      // It shares the version of the plain tensor, which the passes may have saved.
      outputs[member] = plain[member].tensor_data();
      autograd::set_history(outputs[member], node);
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (traced.differentiable[i] && !outputs[i].requires_grad()) outputs[i] = outputs[first_position(plain, plain[i])];
  }
  return replayed.get();
}

void bind_gradient(void* gradient, void* target, Recompute recompute, Release release) {
  static_cast<Replayed*>(gradient)->bind(target, recompute, release);
}

}  // namespace ovb::tap
