// How a call's results and writes leave the graph.
#include <algorithm>
#include <map>

#include "trace/discarded.h"
#include "trace/draws.h"
#include "trace/pooled_relu.h"
#include "trace/recorder.h"
#include "trace/signature.h"
#include "trace/view_steps.h"

namespace ovb::trace {
namespace {

// A float that changes with the inputs would fail its check on every call.
std::optional<Fallback> find_float_read(const Trace& trace) {
  std::vector<bool> varies(trace.graph.values.size());
  for (const External& input : trace.inputs()) varies[static_cast<size_t>(input.value)] = true;
  for (const Node& node : trace.graph.nodes) {
    const bool moved = node.random || std::ranges::any_of(node.inputs(), [&](ValueId id) -> bool {
                         return varies[static_cast<size_t>(id)];
                       });
    for (const ValueId id : node.results) varies[static_cast<size_t>(id)] = moved;
  }
  for (const Check& check : trace.checks) {
    const DType type = trace.graph[check.value].dtype;
    if (!varies[static_cast<size_t>(check.value)] || is_integer(type) || type == DType::boolean) continue;
    Fallback reason = check.place;
    reason.cause = "the host's code reads a float that depends on the inputs";
    reason.remedy = "keep it in a tensor, or compare before reading: (x.sum() > 0).item()";
    return reason;
  }
  return std::nullopt;
}

// A tensor of the root's geometry, at the address that one of its views has now.
Tensor located(const Tensor& root, const Tensor& view) {
  Tensor out = root;
  if (view.data == nullptr) return out;
  out.data =
      static_cast<std::byte*>(view.data) - view.offset * item_size(dtype(view)) + root.offset * item_size(dtype(root));
  return out;
}

// As the results of expand and unfold may. A copy of one would be larger, and writes to it would not spread.
bool repeats_elements(const Tensor& tensor) {
  std::multimap<int64_t, int64_t> sizes_by_stride;
  for (int64_t dim = 0; dim < tensor.rank; ++dim) sizes_by_stride.emplace(tensor.strides[dim], tensor.sizes[dim]);
  int64_t extent = 1;
  for (const auto& [stride, size] : sizes_by_stride) {
    if (size > 1 && stride < extent) return true;
    extent += (size - 1) * stride;
  }
  return false;
}

}  // namespace

// A write through a view leaves the root's value in whatever layout the inverse steps gave it.
ValueId Recorder::in_own_layout(Alias& root) {
  if (!root.written) return root.value;
  const Ints order = memory_order(root.tensor);
  Shape shape;
  for (const int64_t dim : order) shape.push_back(root.shape[static_cast<size_t>(dim)]);
  const auto apply = [&](Node step, ValueId value, const Tensor& like, const Shape& sizes) {
    step.arguments[0].argument = {TensorRef{value}};
    step.view = step.op != "aten::clone";
    return emit(std::move(step), like, sizes);
  };
  const Tensor in_memory = permuted(root.tensor, order);
  const bool reordered = !std::ranges::is_sorted(order);
  ValueId value = reordered ? apply(permute_step(order), root.value, in_memory, shape) : root.value;
  value = apply(make_node("aten::clone", "", {{"self", {}}, {"memory_format", {Size(0)}}}), value, in_memory, shape);
  return reordered ? apply(permute_step(inverse_order(order)), value, root.tensor, root.shape) : value;
}

ValueId Recorder::epilogue_view(Alias& alias, std::unordered_map<const Alias*, ValueId>& known) {
  std::vector<Alias*> chain;
  for (Alias* view = &alias; !known.contains(view); view = view->parent) chain.push_back(view);
  for (; !chain.empty(); chain.pop_back()) {
    const Alias& view = *chain.back();
    Node node = view.step;
    node.arguments[0].argument = {TensorRef{known.at(view.parent)}};
    node.results = {known[&view] = add_value(view.tensor, view.shape)};
    trace_.epilogue.push_back(std::move(node));
  }
  return known.at(&alias);
}

const Needs& Recorder::outputs(std::span<const Tensor> tensors) {
  needs_ = {};
  depth_ = 0;
  if (!frames_.empty()) {
    const Node& open = frames_.front().node;
    abandon(
        {open.source_op, open.module, open.module_class, "", "it raised an error, which the code around it handled"});
  }
  if (trace_.abandoned) return needs_;

  attempt({}, [&] {
    std::vector<Alias*> aliases;
    std::unordered_map<const Alias*, std::set<const Alias*>> outputs_of_root;
    for (size_t i = 0; i < tensors.size(); ++i) {
      Alias& alias = resolve(tensors[i], i, false);
      aliases.push_back(&alias);
      outputs_of_root[&alias.root()].insert(&alias);
      trace_.pure_outputs.push_back({memory_.read(alias), tensors[i]});
    }

    std::unordered_map<const Alias*, ValueId> known;
    for (const Alias* root : external_roots_) {
      if (root == nullptr) continue;
      External& external = trace_.externals[static_cast<size_t>(root->external)];
      external.changes = root->storage->version > 0;
      known[root] = external.value;
      if (!root->written) continue;
      Node copy =
          make_node("aten::copy_", "", {{"self", {TensorRef{external.value}}}, {"src", {TensorRef{root->value}}}});
      copy.results = {add_value(root->tensor, root->shape)};
      trace_.epilogue.push_back(std::move(copy));
    }

    for (size_t i = 0; i < tensors.size(); ++i) {
      Alias& root = aliases[i]->root();
      if (!known.contains(aliases[i]) && !known.contains(&root)) {
        // Nobody can tell that a lone view shares memory with a temporary, so only the view itself is computed.
        const bool lone = outputs_of_root[&root].size() == 1 && aliases[i] != &root && !repeats_elements(tensors[i]);
        Alias& computed = lone ? *aliases[i] : root;
        known[&computed] = lone ? computed.value : in_own_layout(root);
        trace_.results.push_back({known[&computed], lone ? tensors[i] : located(root.tensor, tensors[i])});
      }
      trace_.outputs.push_back(epilogue_view(*aliases[i], known));
    }
  });
  return needs_;
}

Trace Recorder::finish(Ending ending, std::span<const Tensor> externals) {
  if (trace_.abandoned) return std::move(trace_);
  if (externals.size() != trace_.externals.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected ", trace_.externals.size(), " externals, but found ", externals.size(), "."));
  }
  for (size_t i = 0; i < externals.size(); ++i) {
    const Alias* root = external_roots_[i];
    if (root == nullptr) continue;
    if (!same_geometry(root->tensor, externals[i])) {
      abandon({.cause = "the call points a tensor that outlives it at other memory", .remedy = "use copy_() instead"});
    }
    trace_.externals[i].tensor = externals[i];
    if (root->written) trace_.results.push_back({root->value, externals[i]});
  }
  mark_gradients(ending.gradients);
  for (const int64_t index : ending.watched) trace_.externals.at(static_cast<size_t>(index)).watched = true;
  trace_.output_names = std::move(ending.names);
  trace_.structure = std::move(ending.structure);
  trace_.guards = std::move(ending.guards);
  trace_.output_sizes = std::move(ending.sizes);
  if (const std::optional<Fallback> reason = find_float_read(trace_)) abandon(*reason);
  if (writes_to_shared_memory(trace_)) {
    abandon({.cause = "the call writes to memory that two storages share", .remedy = "pass a clone of one of them"});
  }
  mask_discarded_casts(trace_);
  detach_draws(trace_.graph);
  pool_before_relu(trace_);
  return std::move(trace_);
}

}  // namespace ovb::trace
