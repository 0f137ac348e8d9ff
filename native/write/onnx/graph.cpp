#include "write/onnx/graph.h"

#include <algorithm>
#include <ranges>

#include "write/names.h"
#include "write/onnx/schema.h"

namespace ovb::write::onnx {
namespace {

enum AttributeType : uint8_t { kFloat = 1, kInt = 2, kString = 3, kInts = 7, kStrings = 8 };

Message attribute(std::string_view name, AttributeType type) {
  return Message().string(field::attribute::kName, name).integer(field::attribute::kType, type);
}

template <class T>
Bytes packed(const std::vector<T>& values) {
  const Bytes bytes(values.size() * sizeof(T));
  std::ranges::copy(values, bytes.as<T>().begin());
  return bytes;
}

}  // namespace

Attribute::Attribute(std::string_view name, int64_t value)
    : message(attribute(name, kInt).integer(field::attribute::kInt, value)) {}

Attribute::Attribute(std::string_view name, double value)
    : message(attribute(name, kFloat).real(field::attribute::kFloat, static_cast<float>(value))) {}

Attribute::Attribute(std::string_view name, std::string_view value)
    : message(attribute(name, kString).string(field::attribute::kString, value)) {}

Attribute::Attribute(std::string_view name, const Ints& values) : message(attribute(name, kInts)) {
  for (const int64_t value : values) message.integer(field::attribute::kInts, value);
}

Attribute::Attribute(std::string_view name, const std::vector<std::string>& values)
    : message(attribute(name, kStrings)) {
  for (const std::string& value : values) message.string(field::attribute::kStrings, value);
}

Value Graph::add(Tensor tensor) {
  tensors_.push_back(std::move(tensor));
  return {static_cast<int32_t>(tensors_.size() - 1), tensors_.back().dtype};
}

Value Graph::op(std::string type, Values inputs, Attributes attributes, std::optional<DType> dtype) {
  const DType result = dtype.value_or(inputs.at(0).dtype);
  return op_many(std::move(type), std::move(inputs), std::move(attributes), {result})[0];
}

Values Graph::op_many(std::string type, Values inputs, Attributes attributes, const std::vector<DType>& dtypes) {
  Values outputs;
  for (const DType dtype : dtypes)
    outputs.push_back(add({.name = name_ + "/" + type, .is_computed = true, .dtype = dtype}));
  nodes_.push_back({std::move(type), name_, std::move(inputs), outputs, std::move(attributes)});
  return outputs;
}

Value Graph::constant(DType dtype, Ints dims, Bytes data) {
  return add({.name = name_ + "/Constant", .dtype = dtype, .dims = std::move(dims), .data = std::move(data)});
}

Value Graph::real(double value) { return constant(DType::f32, {}, packed(std::vector{static_cast<float>(value)})); }
Value Graph::integer(int64_t value) { return constant(DType::i64, {}, packed(Ints{value})); }
Value Graph::ints(const Ints& values) { return constant(DType::i64, {std::ssize(values)}, packed(values)); }

Values Graph::operands(Value x, std::string_view type) const {
  // Nodes are in the order of their outputs.
  const auto node = std::ranges::lower_bound(nodes_, x.id, {}, [](const Node& each) { return each.outputs.at(0).id; });
  return node != nodes_.end() && node->outputs[0].id == x.id && node->type == type ? node->inputs : Values();
}

Value Graph::cast(Value x, DType dtype) {
  return x.dtype == dtype ? x : op("Cast", {x}, {{"to", element_type(dtype)}}, dtype);
}

Value Graph::reshape(Value x, const Ints& dims) {
  const std::optional<Bytes> data = tensor(x).data;
  if (data && std::ranges::count(dims, -1) == 0) return constant(x.dtype, dims, *data);
  return op("Reshape", {x, ints(dims)});
}

Value Graph::add_input(const std::string& name, const PortType& type) {
  inputs_.push_back(value_info(name, type.dtype, type.shape));
  return add({.name = name, .is_kept = true, .dtype = type.dtype});
}

void Graph::add_output(Value x, const std::string& name, const PortType& type) {
  keep(x, name);
  outputs_.push_back(value_info(name, type.dtype, type.shape));
}

Value Graph::keep(Value x, const std::string& name) {
  if (tensor(x).is_kept || !tensor(x).is_computed) x = op("Identity", {x});
  tensor(x).name = name;
  tensor(x).is_kept = true;
  return x;
}

Message Graph::to_message(const Store& store) const {
  std::vector<bool> needed(tensors_.size());
  Names taken;
  std::vector<std::string> names(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    needed[i] = tensors_[i].is_kept;
    if (needed[i]) names[i] = taken.unique(tensors_[i].name);
  }
  const auto is_needed = [&](Value x) -> bool { return needed[static_cast<size_t>(x.id)]; };
  for (const Node& node : std::views::reverse(nodes_)) {
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    for (const Values* values : {&node.inputs, &node.outputs})
      for (const Value x : *values)
        if (x.id >= 0) needed[static_cast<size_t>(x.id)] = true;
  }
  for (size_t i = 0; i < tensors_.size(); ++i)
    if (needed[i] && !tensors_[i].is_kept) names[i] = taken.unique(tensors_[i].name);

  Message graph;
  Names node_names;
  for (const Node& node : nodes_) {
    if (!is_needed(node.outputs.front())) continue;
    Message message;
    for (const Value x : node.inputs)
      message.string(field::node::kInput, x.id < 0 ? "" : names[static_cast<size_t>(x.id)]);
    for (const Value x : node.outputs) message.string(field::node::kOutput, names[static_cast<size_t>(x.id)]);
    message.string(field::node::kName, node_names.unique(node.name)).string(field::node::kType, node.type);
    for (const Attribute& attribute : node.attributes) message.message(field::node::kAttribute, attribute.message);
    graph.message(field::graph::kNode, message);
  }
  graph.string(field::graph::kName, "ovbridge");
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    if (!needed[i] || !tensor.data) continue;
    Message message;
    for (const int64_t dim : tensor.dims) message.integer(field::tensor::kDims, dim);
    store(message.integer(field::tensor::kType, element_type(tensor.dtype)).string(field::tensor::kName, names[i]),
          *tensor.data);
    graph.message(field::graph::kInitializer, message);
  }
  for (const Message& input : inputs_) graph.message(field::graph::kInput, input);
  for (const Message& output : outputs_) graph.message(field::graph::kOutput, output);
  return graph;
}

}  // namespace ovb::write::onnx
