// Layers that move elements. Lowering keeps every index in range, where OpenVINO would give zero and ONNX an error.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "write/onnx/table.h"

namespace ovb::write::onnx {
namespace {

Results constant(const Source& from) {
  if (from.layer.nibbles) throw Declined("opset 18 has no weights of 4 bits");
  const PortType& type = from.layer.outputs.front();
  Ints dims;
  for (const Size& size : type.shape) dims.push_back(size.value());
  // OpenVINO's front end takes an empty constant for a scalar, unless an op needs it to be a list of sizes.
  const bool is_list = type.dtype == DType::i64 && dims.size() == 1;
  if (from.layer.data.size() == 0 && !is_list)
    return from.graph.op("ConstantOfShape", {from.graph.ints(dims)}, {}, DType::f32);
  return from.graph.constant(type.dtype, dims, from.layer.data);
}

Results reshape(const Source& from) {
  return from.graph.op("Reshape", from.inputs, {{"allowzero", 1 - from.flag("special_zero")}});
}

// OpenVINO also takes a single axis as a scalar.
Translation with_axes(const char* type) {
  return [type](const Source& from) {
    Values inputs = from.inputs;
    if (inputs.size() > 1) inputs[1] = from.graph.ints(from.constant(1));
    return from.graph.op(type, inputs);
  };
}

Results expand(const Source& from) { return from.graph.op("Expand", {from.wide(0), from.inputs[1]}); }

Results slice(const Source& from) {
  const Values& in = from.inputs;
  return from.graph.op("Slice", {in[0], in[1], in[2], in[4], in[3]});
}

Results concat(const Source& from) { return from.graph.op("Concat", from.inputs, {{"axis", from.integer("axis")}}); }

// One length may be -1, for what the others leave.
Results split(const Source& from) {
  Graph& graph = from.graph;
  const Value x = from.inputs[0];
  const int64_t axis = from.constant(1).at(0);
  Value lengths = from.inputs[2];
  if (!from.is_constant(2) || std::ranges::count(from.constant(2), -1) > 0) {
    const Value missing = graph.op("Sub", {graph.size(x, axis), graph.op("ReduceSum", {lengths})});
    const Value is_open = graph.op("Less", {lengths, graph.integer(0)}, {}, DType::boolean);
    lengths = graph.op("Where", {is_open, graph.op("Add", {lengths, missing}), lengths}, {}, DType::i64);
  }
  return graph.op_many("Split", {x, lengths}, {{"axis", axis}}, std::vector(from.layer.outputs.size(), x.dtype));
}

Results pad(const Source& from) {
  Graph& graph = from.graph;
  Values inputs = {from.wide(0), graph.op("Concat", {from.inputs[1], from.inputs[2]}, {{"axis", 0}})};
  if (from.is_constant(1) && from.is_constant(2)) {
    Ints both = from.constant(1);
    std::ranges::copy(from.constant(2), std::back_inserter(both));
    inputs[1] = graph.ints(both);
  }
  if (from.inputs.size() > 3) inputs.push_back(from.wide(3));
  return graph.op("Pad", inputs, {{"mode", from.word("pad_mode")}});
}

Results gather(const Source& from) {
  return from.graph.op("Gather", {from.inputs[0], from.wide(1)}, {{"axis", from.constant(2).at(0)}});
}

Results gather_elements(const Source& from) {
  return from.graph.op("GatherElements", {from.inputs[0], from.wide(1)}, {{"axis", from.integer("axis")}});
}

Results scatter_elements(const Source& from) {
  static const std::map<std::string_view, std::string_view> kReductions = {
      {"none", "none"}, {"sum", "add"}, {"prod", "mul"}, {"min", "min"}, {"max", "max"}};
  return from.graph.op("ScatterElements", {from.wide(0), from.wide(1), from.wide(2)},
                       {{"axis", from.constant(3).at(0)}, {"reduction", kReductions.at(from.word("reduction"))}});
}

// Replaces whole slices, at a vector of positions.
Results scatter_slices(const Source& from) {
  Graph& graph = from.graph;
  const int64_t axis = from.constant(3).at(0);
  Ints dims(from.shape(0).size(), 1);
  dims.at(static_cast<size_t>(axis)) = -1;
  const Value positions = graph.op("Expand", {graph.reshape(from.wide(1), dims), graph.shape(from.inputs[2])});
  return graph.op("ScatterElements", {from.inputs[0], positions, from.inputs[2]}, {{"axis", axis}});
}

const Family kMovement{
    {"Broadcast", expand},
    {"Concat", concat},
    {"Const", constant},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"Pad", pad},
    {"Range", same("Range")},
    {"Reshape", reshape},
    {"ScatterElementsUpdate", scatter_elements},
    {"ScatterUpdate", scatter_slices},
    {"ShapeOf", [](const Source& from) { return from.graph.shape(from.inputs[0]); }},
    {"Slice", slice},
    {"Squeeze", with_axes("Squeeze")},
    {"Tile", [](const Source& from) { return from.graph.op("Tile", {from.wide(0), from.inputs[1]}); }},
    {"Transpose", [](const Source& from) { return from.graph.transpose(from.inputs[0], from.constant(1)); }},
    {"Unsqueeze", with_axes("Unsqueeze")},
    {"VariadicSplit", split},
};

}  // namespace
}  // namespace ovb::write::onnx
