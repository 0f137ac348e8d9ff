#include "tap/script_graph.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <algorithm>

namespace ovb::tap {
namespace {

namespace jit = torch::jit;

bool is_one_of(const jit::Node* node, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, std::string_view(node->kind().toQualString())) != 0;
}

bool is_tensor(const jit::Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

// The integer that a tensor of the graph stands for, or null.
jit::Value* integer_in(jit::Graph& graph, jit::Value* value) {
  if (jit::Node* node = value->node(); node->kind() == jit::prim::NumToTensor)
    return node->input()->type()->kind() == c10::TypeKind::IntType ? node->input() : nullptr;
  const c10::IValue constant = jit::toIValue(value).value_or(c10::IValue());
  if (!constant.isTensor()) return constant.isInt() ? value : nullptr;
  const at::Tensor& tensor = constant.toTensor();
  const bool is_integer = tensor.defined() && tensor.scalar_type() == at::kLong && tensor.dim() == 0;
  return is_integer ? graph.insertConstant(tensor.item()) : nullptr;
}

// Whether it cannot be negative.
bool is_natural(const jit::Value* integer) {
  const jit::Node* node = integer->node();
  if (is_one_of(node, {"aten::add", "aten::mul", "aten::floordiv"}))
    return std::ranges::all_of(node->inputs(), is_natural);
  return node->kind() == jit::aten::size || jit::constant_as<int64_t>(integer).value_or(-1) >= 0;
}

// The op that computes on these integers what the node computes on their tensors.
std::optional<c10::Symbol> integer_op(const jit::Node* node, const jit::Value* first, const jit::Value* second) {
  if (node->inputs().size() == 2) {
    if (is_one_of(node, {"aten::mul", "aten::remainder"})) return node->kind();
    return node->kind() == jit::aten::floor_divide ? std::optional(jit::aten::floordiv) : std::nullopt;
  }
  const c10::IValue setting = jit::toIValue(node->inputs().back()).value_or(c10::IValue());
  if (is_one_of(node, {"aten::add", "aten::sub"}) && setting.isInt() && setting.toInt() == 1) return node->kind();
  if (node->kind() != jit::aten::div || !setting.isString()) return std::nullopt;
  const bool floors = setting.toStringRef() == "floor" || (is_natural(first) && is_natural(second));
  return floors ? std::optional(jit::aten::floordiv) : std::nullopt;
}

void compute_on_integers(jit::Graph& graph, jit::Node* node) {
  if (node->inputs().size() < 2 || node->outputs().size() != 1 || !is_tensor(node->output())) return;
  const jit::WithInsertPoint here(node);
  jit::Value* first = integer_in(graph, node->input(0));
  jit::Value* second = integer_in(graph, node->input(1));
  if (const auto op = first != nullptr && second != nullptr ? integer_op(node, first, second) : std::nullopt)
    node->output()->replaceAllUsesWith(graph.insert(jit::prim::NumToTensor, {graph.insert(*op, {first, second})}));
}

void wrap_with_an_op(jit::Graph& graph, jit::Node* node) {
  const jit::WithInsertPoint here(node);
  const c10::TypeKind kind = node->input()->type()->kind();
  const auto other = kind == c10::TypeKind::BoolType ? at::kBool : at::kDouble;
  jit::Value* dtype = graph.insertConstant(kind == c10::TypeKind::IntType ? at::kLong : other);
  jit::Value* none = graph.insertConstant(c10::IValue());
  jit::Node* made = graph.insertNode(graph.create(jit::aten::scalar_tensor, {node->input(), dtype, none, none, none}));
  node->output()->replaceAllUsesWith(made->output());
}

}  // namespace

std::vector<jit::Node*> all_nodes(jit::Block* block) {
  std::vector<jit::Node*> nodes;
  for (jit::Node* node : block->nodes()) {
    nodes.push_back(node);
    for (jit::Block* inner : node->blocks()) std::ranges::copy(all_nodes(inner), std::back_inserter(nodes));
  }
  return nodes;
}

std::shared_ptr<jit::Graph> traceable_graph(jit::Graph& original) {
  std::shared_ptr<jit::Graph> graph = original.copy();
  jit::Inline(*graph);
  jit::ConstantPropagation(graph);
  for (jit::Node* node : all_nodes(graph->block())) compute_on_integers(*graph, node);
  jit::PeepholeOptimize(graph, /*disable_shape_peepholes=*/true);
  for (jit::Node* node : all_nodes(graph->block()))
    if (node->kind() == jit::prim::NumToTensor) wrap_with_an_op(*graph, node);
  jit::EliminateDeadCode(graph);
  return graph;
}

// The recorder notices for itself when other ops take the address of a tensor.
bool is_unseen(const jit::Node* node) {
  return is_one_of(node, {"prim::Print", "prim::fork", "prim::CallMethod", "prim::CallFunction", "prim::SetAttr",
                          "prim::tolist", "aten::manual_seed", "aten::tensor", "aten::as_tensor"});
}

}  // namespace ovb::tap
