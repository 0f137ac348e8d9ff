#include "tap/autograd_graph.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

namespace ovb::tap {
namespace {

using torch::autograd::Edge;
using torch::autograd::Node;
using torch::autograd::impl::gradient_edge;
using Ends = std::unordered_map<Edge, size_t>;

// The nodes from the roots up to the ends, which are left out.
std::vector<Node*> nodes_between(Tensors roots, const Ends& ends) {
  std::vector<Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto add = [&](Node* node) {
    if (node != nullptr && seen.insert(node).second) nodes.push_back(node);
  };
  for (const at::Tensor& root : roots) add(root.grad_fn().get());
  for (size_t i = 0; i < nodes.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    for (const Edge& edge : nodes[i]->next_edges())
      if (!ends.contains(edge)) add(edge.function.get());
  }
  return nodes;
}

std::set<size_t> sources_of(const at::Tensor& output, const Ends& ends, Differentiation& found) {
  std::set<size_t> sources;
  for (const Node* node : nodes_between({&output, 1}, ends)) {
    found.has_custom_function |= is_custom_function(*node);
    found.has_strangers |= dynamic_cast<const torch::autograd::AccumulateGrad*>(node) != nullptr;
    for (const Edge& edge : node->next_edges())
      if (const auto end = ends.find(edge); end != ends.end()) sources.insert(end->second);
  }
  return sources;
}

}  // namespace

Differentiation find_stages(Tensors outputs, Tensors externals) {
  Ends ends;
  for (size_t i = 0; i < externals.size(); ++i)
    if (externals[i].requires_grad()) ends.try_emplace(gradient_edge(externals[i]), outputs.size() + i);
  std::vector<size_t> members;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].grad_fn() && ends.try_emplace(gradient_edge(outputs[i]), i).second) members.push_back(i);
  std::ranges::stable_sort(members, {}, [&](size_t i) { return outputs[i].grad_fn()->topological_nr(); });

  Differentiation found;
  std::vector<size_t> levels(outputs.size());
  std::vector<std::set<size_t>> sources(outputs.size());
  for (const size_t member : members) {
    sources[member] = sources_of(outputs[member], ends, found);
    for (const size_t source : sources[member])
      if (source < outputs.size()) levels[member] = std::max(levels[member], levels[source] + 1);
    if (levels[member] == found.stages.size()) found.stages.emplace_back();
    found.stages[levels[member]].members.push_back(member);
  }
  for (Stage& stage : found.stages) {
    std::set<size_t> all;
    for (const size_t member : stage.members) all.insert(sources[member].begin(), sources[member].end());
    stage.sources.assign(all.begin(), all.end());
    for (const size_t member : stage.members) {
      std::vector<bool>& reaches = stage.reaches.emplace_back();
      for (const size_t source : all) reaches.push_back(sources[member].contains(source));
    }
  }
  return found;
}

std::vector<at::Tensor> joined(Tensors first, Tensors second) {
  std::vector<at::Tensor> all(first.begin(), first.end());
  all.insert(all.end(), second.begin(), second.end());
  return all;
}

std::vector<at::Tensor> picked(Tensors tensors, std::span<const size_t> positions) {
  std::vector<at::Tensor> found;
  for (const size_t position : positions) found.push_back(tensors[position]);
  return found;
}

bool is_custom_function(const Node& node) { return node.name() == "CSharpNode"; }

std::vector<at::Tensor> differentiate(Tensors roots, Tensors seeds, Tensors sources, bool keep_graph,
                                      bool create_graph) {
  // For the time of the pass, each edge to a source that has a history leads to a dead end instead.
  Ends ends;
  torch::autograd::edge_list targets;
  for (const at::Tensor& source : sources) {
    targets.push_back(gradient_edge(source));
    ends.try_emplace(targets.back(), targets.size() - 1);
    if (source.is_leaf() && source.requires_grad()) continue;
    targets.back() = {std::make_shared<torch::autograd::Identity>(), 0};
    targets.back().function->add_input_metadata(source);
  }
  std::vector<std::pair<Edge*, Edge>> diverted;
  const auto restore = c10::make_scope_exit([&] {
    for (auto& [place, edge] : diverted) *place = std::move(edge);
  });
  const auto divert = [&](Node& node) {
    for (Edge& edge : node.next_edges()) {
      const auto end = ends.find(edge);
      if (edge.is_valid() && end != ends.end()) diverted.emplace_back(&edge, std::exchange(edge, targets[end->second]));
    }
  };
  for (Node* node : nodes_between(roots, ends)) {
    divert(*node);
    // A write through a view wraps the node of the op, and insists that both have the same edges.
    if (auto* write = dynamic_cast<torch::autograd::CopySlices*>(node); write && write->fn) divert(*write->fn);
  }

  torch::autograd::edge_list starts;
  for (const at::Tensor& root : roots) starts.push_back(gradient_edge(root));
  if (starts.empty() || targets.empty()) return std::vector<at::Tensor>(sources.size());
  return torch::autograd::Engine::get_default_engine().execute(starts, {seeds.begin(), seeds.end()}, keep_graph,
                                                               create_graph, /*accumulate_grad=*/false, targets);
}

void accumulate(const at::Tensor& weight, const at::Tensor& gradient) {
  const c10::AutoGradMode no_grad(false);
  at::Tensor& total = weight.mutable_grad();
  if (!total.defined()) {
    total = gradient;
  } else if (total.is_sparse()) {
    total = gradient + total;
  } else {
    total.add_(gradient);
  }
}

}  // namespace ovb::tap
