// The algebra of views: the node that reads one from its parent, and the node that writes it back.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace ovb::trace {

inline Shape shape_of(const Tensor& tensor) { return {sizes(tensor).begin(), sizes(tensor).end()}; }

Argument list_of(std::span<const Size> sizes);
Argument list_of(std::span<const int64_t> values);

// Calls `visit` on each TensorRef in an argument, which it may change.
template <class Visit>
void each_tensor(Argument& argument, const Visit& visit) {
  if (auto* tensor = std::get_if<TensorRef>(&argument.value)) visit(*tensor);
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (Argument& item : *list) each_tensor(item, visit);
  }
}

// A node that the recorder adds. A step is one whose first argument is left for the parent's value.
Node make_node(std::string op, std::string overload, std::vector<NamedArgument> arguments);
Node reshape_step(const Shape& shape);
Node permute_step(const Ints& order);
Node slice_step(int64_t dim, const Size& start, const Size& end);
Node as_strided_step(const Tensor& view, Argument offset = {});
Ints inverse_order(const Ints& order);

// Gives ops that differ only in when they copy the one form that works on any strides.
void normalise_view(Node& node, const Shape& result);

// The step that makes each result of a view op, or none at all.
std::vector<Node> steps_of(const Node& node, std::span<const Shape> shapes);

// The node that gives a parent's new value from its view's, if the step has an inverse.
std::optional<Node> inverse_of(const Node& step, const Graph& graph, ValueId parent, ValueId view);

}  // namespace ovb::trace
