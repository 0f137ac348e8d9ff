// Elementwise layers, reductions and scans. Both formats broadcast as NumPy does.
#include <algorithm>
#include <numbers>

#include "write/onnx/table.h"

namespace ovb::write::onnx {
namespace {

Translation arithmetic(const char* type, std::optional<DType> result = {}) {
  return [type, result](const Source& from) { return from.graph.op(type, {from.wide(0), from.wide(1)}, {}, result); };
}

Translation comparison(const char* type) { return arithmetic(type, DType::boolean); }

Results not_equal(const Source& from) { return from.graph.op("Not", comparison("Equal")(from).values); }

Results select(const Source& from) {
  const Value chosen = from.wide(1);
  return from.graph.op("Where", {from.inputs[0], chosen, from.wide(2)}, {}, chosen.dtype);
}

Results clamp(const Source& from) {
  return from.graph.op("Clip",
                       {from.inputs[0], from.graph.real(from.number("min")), from.graph.real(from.number("max"))});
}

// ONNX Runtime's Sigmoid is off by 1e-7, which only matters for small probabilities that the caller gets to see.
Value sigmoid(const Source& from) {
  Graph& graph = from.graph;
  const auto is_this = [&](const Network::End& end) {
    return &from.network.layers[static_cast<size_t>(end.port.layer)] == &from.layer;
  };
  if (std::ranges::none_of(from.network.outputs, is_this)) return graph.op("Sigmoid", from.inputs);
  return graph.op("Reciprocal", {graph.op("Add", {graph.op("Exp", {graph.op("Neg", from.inputs)}), graph.real(1)})});
}

Results swish(const Source& from) { return from.graph.op("Mul", {from.inputs[0], sigmoid(from)}); }

Results prelu(const Source& from) {
  if (const auto slope = from.scalar(1)) return from.graph.op("LeakyRelu", {from.inputs[0]}, {{"alpha", *slope}});
  return from.graph.op("PRelu", from.inputs);
}

// Gelu arrives in opset 20. Runtimes fuse this form.
Results gelu(const Source& from) {
  Graph& graph = from.graph;
  const Value x = from.inputs[0];
  Value gate;
  if (from.word("approximation_mode") == "TANH") {
    const Value cubic = graph.op("Mul", {graph.op("Pow", {x, graph.real(3)}), graph.real(0.044715)});
    const double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    gate = graph.op("Tanh", {graph.op("Mul", {graph.op("Add", {x, cubic}), graph.real(scale)})});
  } else {
    gate = graph.op("Erf", {graph.op("Div", {x, graph.real(std::numbers::sqrt2)})});
  }
  return graph.op("Mul", {graph.op("Mul", {x, graph.real(0.5)}), graph.op("Add", {gate, graph.real(1)})});
}

Translation reduction(const char* type) {
  return [type](const Source& from) {
    return from.graph.op(type, {from.wide(0), from.inputs[1]}, {{"keepdims", from.flag("keep_dims")}});
  };
}

Translation along_axis(const char* type) {
  return [type](const Source& from) { return from.graph.op(type, from.inputs, {{"axis", from.integer("axis")}}); };
}

// Runtimes fuse this form, with the scale and the shift that follow it.
Results standardize(const Source& from) {
  Graph& graph = from.graph;
  const auto mean = [&](Value x) { return graph.op("ReduceMean", {x, from.inputs[1]}); };
  const Value centred = graph.op("Sub", {from.inputs[0], mean(from.inputs[0])});
  const Value variance = mean(graph.op("Pow", {centred, graph.real(2)}));
  return graph.op("Div", {centred, graph.op("Sqrt", {graph.op("Add", {variance, graph.real(from.number("eps"))})})});
}

Results cumulative_sum(const Source& from) {
  return from.graph.op("CumSum", {from.wide(0), from.inputs[1]},
                       {{"exclusive", from.flag("exclusive")}, {"reverse", from.flag("reverse")}});
}

// ONNX's is always stable.
Results top_k(const Source& from) {
  const Value x = from.wide(0);
  return from.graph.op_many("TopK", {x, from.graph.reshape(from.inputs[1], {1})},
                            {{"axis", from.integer("axis")}, {"largest", from.word("mode") == "max" ? 1 : 0}},
                            {x.dtype, DType::i64});
}

const Family kFunctions{
    {"Abs", same("Abs")},
    {"Acos", same("Acos")},
    {"Acosh", same("Acosh")},
    {"Asin", same("Asin")},
    {"Asinh", same("Asinh")},
    {"Atan", same("Atan")},
    {"Atanh", same("Atanh")},
    {"Ceiling", same("Ceil")},
    {"Clamp", clamp},
    {"Convert", [](const Source& from) { return from.inputs[0]; }},
    {"Cos", same("Cos")},
    {"Cosh", same("Cosh")},
    {"Elu", [](const Source& from) { return from.graph.op("Elu", from.inputs, {{"alpha", from.number("alpha")}}); }},
    {"Erf", same("Erf")},
    {"Exp", same("Exp")},
    {"Floor", same("Floor")},
    {"Gelu", gelu},
    {"HSigmoid", [](const Source& from) { return from.graph.op("HardSigmoid", from.inputs, {{"alpha", 1. / 6}}); }},
    {"HSwish", same("HardSwish")},
    {"Log", same("Log")},
    {"LogicalNot", same("Not")},
    {"Mish", same("Mish")},
    {"PReLU", prelu},
    {"ReLU", same("Relu")},
    {"Round", same("Round")},  // Half to even, the only mode that lowering uses.
    {"Sigmoid", sigmoid},
    {"Sin", same("Sin")},
    {"Sinh", same("Sinh")},
    {"Sqrt", same("Sqrt")},
    {"Swish", swish},
    {"Tan", same("Tan")},
    {"Tanh", same("Tanh")},
};

// Lowering divides integers only where nothing remains, and takes FloorMod only of sizes, so no rounding differs.
const Family kOperators{
    {"Add", arithmetic("Add")},
    {"BitwiseAnd", arithmetic("BitwiseAnd")},
    {"BitwiseOr", arithmetic("BitwiseOr")},
    {"BitwiseXor", arithmetic("BitwiseXor")},
    {"Divide", arithmetic("Div")},
    {"Equal", comparison("Equal")},
    {"FloorMod", arithmetic("Mod")},
    {"Less", comparison("Less")},
    {"LessEqual", comparison("LessOrEqual")},
    {"LogicalAnd", same("And")},
    {"LogicalOr", same("Or")},
    {"Maximum", arithmetic("Max")},
    {"Minimum", arithmetic("Min")},
    {"NotEqual", not_equal},
    {"Power", arithmetic("Pow")},
    {"Select", select},
    {"Subtract", arithmetic("Sub")},
};

const Family kReductions{
    {"CumSum", cumulative_sum},
    {"LogSoftmax", along_axis("LogSoftmax")},
    {"MVN", standardize},
    {"ReduceLogicalAnd", reduction("ReduceMin")},
    {"ReduceLogicalOr", reduction("ReduceMax")},
    {"ReduceMax", reduction("ReduceMax")},
    {"ReduceMean", reduction("ReduceMean")},
    {"ReduceMin", reduction("ReduceMin")},
    {"ReduceProd", reduction("ReduceProd")},
    {"ReduceSum", reduction("ReduceSum")},
    {"SoftMax", along_axis("Softmax")},
    {"TopK", top_k},
};

}  // namespace
}  // namespace ovb::write::onnx
