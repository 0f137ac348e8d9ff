#include "tap/script_writer.h"

#include <ATen/ops/clone.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/normalize_ops.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

namespace ovb::tap {

namespace jit = torch::jit;

ScriptWriter::ScriptWriter(ovb_draft* draft, const Recorder& recorded, const Json& names, Tensors weights,
                           Tensors inputs)
    : draft_(draft) {
  char* json = nullptr;
  tap::check(ovb_draft_json(draft, &json));
  description_ = Json::parse(Owned<char, ovb_text_free>(json).get());
  state_->warn = false;
  state_->graph->addInput("self")->setType(module_.type());
  module_.register_attribute("training", c10::BoolType::get(), false);
  for (size_t i = 0; i < weights.size(); ++i) add_weight(names.at(i), weights[i]);
  // The tracer makes a constant of any other tensor, unless it needs a gradient.
  size_t unnamed = 0;
  for (const at::Tensor& tensor : recorded.used_state())
    if (tensor.requires_grad() && !state_->hasValue(tensor))
      add_weight("unregistered_" + std::to_string(unnamed++), tensor);
  for (size_t i = 0; i < inputs.size(); ++i) add_input(description_.at("inputs").at(i), inputs[i]);
  jit::tracer::setTracingState(state_);
}

ScriptWriter::~ScriptWriter() {
  if (jit::tracer::getTracingState() == state_) jit::tracer::abandon();
}

// The submodules hold only weights, so that the keys of the state dict are the model's own.
void ScriptWriter::add_weight(const std::string& name, const at::Tensor& weight) {
  jit::Graph& graph = *state_->graph;
  jit::Module owner = module_;
  jit::Value* value = graph.inputs()[0];
  size_t start = 0;
  for (size_t dot = 0; (dot = name.find('.', start)) != std::string::npos; start = dot + 1) {
    const std::string child = name.substr(start, dot - start);
    if (!owner.hasattr(child)) {
      jit::Module made(c10::QualifiedName("__torch__.Weights"), module_._ivalue()->compilation_unit(),
                       /*shouldMangle=*/true);
      made.register_attribute("training", c10::BoolType::get(), false);
      owner.register_module(child, made);
    }
    owner = owner.attr(child).toModule();
    value = graph.insertGetAttr(value, child);
  }
  owner.register_parameter(name.substr(start), weight, /*is_buffer=*/!weight.requires_grad());
  state_->setValue(weight, graph.insertGetAttr(value, name.substr(start)));
}

void ScriptWriter::require(jit::Value* condition, const std::string& message) {
  jit::Graph& graph = *state_->graph;
  jit::Node* branch = graph.insertNode(graph.create(c10::prim::If, {condition}, 0));
  branch->addBlock();
  const jit::WithInsertPoint otherwise(branch->addBlock());
  graph.insert(c10::prim::RaiseException, {message});
}

// Sizes that C# code has read are constants in the trace, so the file refuses those that it was not checked for.
void ScriptWriter::add_input(const Json& described, const at::Tensor& input) {
  jit::Graph& graph = *state_->graph;
  const std::string name = described.at("name");
  std::string identifier = name;
  std::ranges::replace_if(identifier, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  jit::Value* value = graph.addInput(identifier)->setType(c10::TensorType::get());
  state_->setValue(input, value);

  const auto expected = "Expected the input `" + name + "` to have ";
  require(graph.insert(c10::aten::eq, {graph.insert(c10::aten::dim, {value}), input.dim()}),
          expected + std::to_string(input.dim()) + " dimensions.");
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    const auto [low, high] = described.at("sizes").at(dim).get<std::pair<int64_t, int64_t>>();
    jit::Value* size = graph.insert(c10::aten::size, {value, dim});
    jit::Value* fits = graph.insert(
        c10::aten::__and__, {graph.insert(c10::aten::ge, {size, low}), graph.insert(c10::aten::le, {size, high})});
    require(fits, expected + "a size of " + std::to_string(low) + (low < high ? " to " + std::to_string(high) : "") +
                      " in dimension " + std::to_string(dim) + ". Export with Dynamic for other sizes.");
  }
}

void ScriptWriter::finish(Tensors outputs) {
  const std::shared_ptr<jit::Graph> graph = state_->graph;
  std::vector<jit::Value*> values;
  for (const at::Tensor& output : outputs) values.push_back(state_->getValue(output));
  jit::tracer::abandon();
  graph->registerOutput(values.size() == 1 ? values[0] : graph->insertNode(graph->createTuple(values))->output());
  jit::NormalizeOps(graph);
  jit::EliminateDeadCode(graph);
  const c10::QualifiedName method(*module_.type()->name(), "forward");
  module_.type()->addMethod(module_._ivalue()->compilation_unit()->create_function(method, graph));

  std::stringstream file;  // libtorch's own writer ends the process if the disk is full.
  module_.save(file, {{"metadata.json", description_.at("metadata").dump()}});
  tap::check(ovb_draft_write(draft_, file.view().data(), std::ssize(file.view())));
  module_ = jit::load(file);
}

void ScriptWriter::check(const Recorder& call) {
  std::vector<at::Tensor> results;
  for (int run = 0; run < 2; ++run) {  // The second shows whether the first has written to a constant.
    std::vector<c10::IValue> inputs;
    for (const at::Tensor& input : call.inputs_before()) inputs.emplace_back(at::clone(input));
    const c10::IValue result = module_.forward(std::move(inputs));
    results.clear();
    for (const c10::IValue& one : result.isTuple() ? result.toTupleRef().elements().vec() : std::vector{result})
      results.push_back(one.toTensor());
  }
  const std::vector<ovb_tensor> described = describe(results);
  tap::check(ovb_draft_check(draft_, call.trace(), "TorchScript", described.data(), std::ssize(described)));
}

}  // namespace ovb::tap
