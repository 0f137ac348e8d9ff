#include "trace/view_steps.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace ovb::trace {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

const Argument& argument_of(const Node& node, std::string_view name) {
  const Argument* found = node.find(name);
  if (found == nullptr) throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected ", node.op, " to have `", name, "`."));
  return *found;
}

int64_t axis(const Argument& dim, size_t rank) {
  const int64_t value = std::get<Size>(dim.value).value();
  return value < 0 ? value + static_cast<int64_t>(rank) : value;
}

Node applied(Node step, ValueId value) {
  step.arguments[0].argument = {TensorRef{value}};
  return step;
}

}  // namespace

Argument list_of(std::span<const Size> sizes) {
  Argument::List list;
  for (const Size& size : sizes) list.push_back({size});
  return {std::move(list)};
}

Argument list_of(std::span<const int64_t> values) { return list_of(Shape(values.begin(), values.end())); }

Node make_node(std::string op, std::string overload, std::vector<NamedArgument> arguments) {
  return {.op = std::move(op), .overload = std::move(overload), .arguments = std::move(arguments)};
}

Node reshape_step(const Shape& shape) {
  return make_node("aten::reshape", "", {{"self", {}}, {"shape", list_of(shape)}});
}

Node permute_step(const Ints& order) {
  return make_node("aten::permute", "", {{"self", {}}, {"dims", list_of(order)}});
}

Node slice_step(int64_t dim, const Size& start, const Size& end) {
  return make_node("aten::slice", "Tensor",
                   {{"self", {}}, {"dim", {Size(dim)}}, {"start", {start}}, {"end", {end}}, {"step", {Size(1)}}});
}

Node as_strided_step(const Tensor& view, Argument offset) {
  return make_node("aten::as_strided", "",
                   {{"self", {}},
                    {"size", list_of(sizes(view))},
                    {"stride", list_of(strides(view))},
                    {"storage_offset", std::move(offset)}});
}

Ints inverse_order(const Ints& order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse.at(static_cast<size_t>(order[i])) = static_cast<int64_t>(i);
  return inverse;
}

void normalise_view(Node& node, const Shape& result) {
  if (!is_one_of(node, {"aten::view", "aten::_unsafe_view", "aten::_reshape_alias"}) || node.overload == "dtype")
    return;
  const Node reshape = applied(reshape_step(result), node.inputs().at(0));
  node.op = reshape.op;
  node.overload = reshape.overload;
  node.arguments = reshape.arguments;
}

std::vector<Node> steps_of(const Node& node, std::span<const Shape> shapes) {
  std::vector<Node> steps;
  if (is_one_of(node,
                {"aten::split", "aten::split_with_sizes", "aten::unsafe_split", "aten::unsafe_split_with_sizes"})) {
    const int64_t dim = axis(argument_of(node, "dim"), shapes[0].size());
    Size start;
    for (const Shape& shape : shapes) {
      const Size end = start + shape.at(static_cast<size_t>(dim));
      steps.push_back(slice_step(dim, std::exchange(start, end), end));
    }
  } else if (node.op == "aten::unbind") {
    for (int64_t index = 0; index < std::ssize(shapes); ++index) {
      steps.push_back(make_node("aten::select", "int",
                                {{"self", {}}, {"dim", argument_of(node, "dim")}, {"index", {Size(index)}}}));
    }
  } else if (node.op.starts_with("aten::") && node.op != "aten::as_strided" && shapes.size() == 1 &&
             node.inputs().size() == 1 && node.arguments[0].argument.get<TensorRef>() != nullptr) {
    steps.push_back(make_node(node.op, node.overload, node.arguments));
  }
  return steps;
}

std::optional<Node> inverse_of(const Node& step, const Graph& graph, ValueId parent, ValueId view) {
  const Shape& shape = graph[parent].shape;
  if (graph[parent].dtype != graph[view].dtype) return std::nullopt;
  if (is_one_of(step, {"aten::reshape", "aten::squeeze", "aten::unsqueeze", "aten::alias", "aten::detach",
                       "aten::lift_fresh", "aten::expand"})) {
    if (element_count(shape) != element_count(graph[view].shape)) return std::nullopt;
    return applied(reshape_step(shape), view);
  }
  if (is_one_of(step, {"aten::t", "aten::transpose"})) return applied(step, view);
  if (step.op == "aten::permute") {
    Ints order;
    for (const Argument& dim : std::get<Argument::List>(argument_of(step, "dims").value))
      order.push_back(axis(dim, shape.size()));
    return applied(permute_step(inverse_order(order)), view);
  }
  if (is_one_of(step, {"aten::slice", "aten::select", "aten::diagonal", "aten::as_strided"})) {
    Node scatter = applied(make_node(step.op + "_scatter", "", step.arguments), parent);
    scatter.arguments.insert(scatter.arguments.begin() + 1, {"src", {TensorRef{view}}});
    return scatter;
  }
  return std::nullopt;
}

}  // namespace ovb::trace
