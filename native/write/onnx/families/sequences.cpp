// Matrix products, attention, recurrent layers and Fourier transforms.
#include <numeric>

#include "write/onnx/table.h"

namespace ovb::write::onnx {
namespace {

// A vector stays as it is.
Value transposed(const Source& from, size_t input) {
  Ints order(from.shape(input).size());
  if (order.size() < 2) return from.inputs[input];
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return from.graph.transpose(from.inputs[input], order);
}

Results matmul(const Source& from) {
  return from.graph.op("MatMul", {from.flag("transpose_a") != 0 ? transposed(from, 0) : from.inputs[0],
                                  from.flag("transpose_b") != 0 ? transposed(from, 1) : from.inputs[1]});
}

// The inputs are the query, the key, the value, a bias and the scale. A causal mask is square.
Results attention(const Source& from) {
  Graph& graph = from.graph;
  Value scores = graph.op("Mul", {graph.op("MatMul", {from.inputs[0], transposed(from, 1)}), from.inputs[4]});
  if (from.flag("causal") != 0) {
    const Value positions = graph.iota(graph.size(scores, -1));
    const Value seen = graph.op("LessOrEqual", {positions, graph.unsqueeze(positions, {1})}, {}, DType::boolean);
    scores =
        graph.op("Add", {scores, graph.op("Where", {seen, graph.real(0), graph.real(-kInfinity)}, {}, DType::f32)});
  } else if (from.scalar(3) != 0) {
    scores = graph.op("Add", {scores, from.inputs[3]});
  }
  return graph.op("MatMul", {graph.op("Softmax", {scores}, {{"axis", -1}}), from.inputs[2]});
}

constexpr int64_t kZeros = -1;

// How ONNX orders the gates of a cell, by their positions in OpenVINO's. It has two biases for each gate.
struct Cell {
  const char* type;
  Ints weights;
  Ints biases;
};

Value reordered(const Source& from, size_t input, const Ints& order) {
  Graph& graph = from.graph;
  const int64_t width = from.integer("hidden_size");
  const auto count = static_cast<size_t>(from.shape(input).at(1).value() / width);
  const Values gates = graph.op_many("Split", {from.inputs[input], graph.ints(Ints(count, width))}, {{"axis", 1}},
                                     std::vector(count, DType::f32));
  const Value zeros = graph.op("Expand", {graph.real(0), graph.ints({1, width})});
  Values chosen;
  for (const int64_t gate : order) chosen.push_back(gate == kZeros ? zeros : gates.at(static_cast<size_t>(gate)));
  return graph.op("Concat", chosen, {{"axis", 1}});
}

// The inputs are the sequence, the states, the lengths, two weights and the bias. OpenVINO puts the batch first, and
// ONNX Runtime takes only time first.
Translation recurrent(const Cell& cell) {
  return [cell](const Source& from) {
    Graph& graph = from.graph;
    const size_t states = from.layer.outputs.size() - 1;
    const auto turned = [&](Value x) { return graph.transpose(x, {1, 0, 2}); };
    Values inputs = {turned(from.inputs[0]),
                     reordered(from, states + 2, cell.weights),
                     reordered(from, states + 3, cell.weights),
                     reordered(from, states + 4, cell.biases),
                     {}};
    for (size_t i = 1; i <= states; ++i) inputs.push_back(turned(from.inputs[i]));
    Attributes attributes = {{"hidden_size", from.integer("hidden_size")}, {"direction", from.word("direction")}};
    if (from.flag("linear_before_reset") != 0) attributes.emplace_back("linear_before_reset", 1);
    if (from.layer.type == "RNNSequence")
      attributes.emplace_back("activations",
                              std::vector<std::string>{from.word("activations") == "relu" ? "Relu" : "Tanh"});
    Values results = graph.op_many(cell.type, inputs, attributes, std::vector(states + 1, DType::f32));
    results[0] = graph.transpose(results[0], {2, 1, 0, 3});
    for (size_t i = 1; i <= states; ++i) results[i] = turned(results[i]);
    return results;
  };
}

// ONNX's needs a batch dimension.
Value fourier(const Source& from, Value pairs) {
  Graph& graph = from.graph;
  const Attributes attributes = {{"axis", from.constant(1).at(0) + 1}, {"inverse", from.layer.type == "IDFT" ? 1 : 0}};
  return graph.op("Squeeze", {graph.op("DFT", {graph.unsqueeze(pairs, {0})}, attributes), graph.ints({0})});
}

Results complex_fourier(const Source& from) { return fourier(from, from.inputs[0]); }

// As a complex one, because OpenVINO's front end gives ONNX's one-sided form a dimension too many.
Results real_fourier(const Source& from) {
  Graph& graph = from.graph;
  Ints margins(2 * (from.shape(0).size() + 1), 0);
  margins.back() = 1;
  const Value whole = fourier(from, graph.op("Pad", {graph.unsqueeze(from.inputs[0], {-1}), graph.ints(margins)}));
  const int64_t half = from.layer.outputs.front().shape.at(static_cast<size_t>(from.constant(1).at(0))).value();
  return graph.op("Slice", {whole, graph.ints({0}), graph.ints({half}), from.inputs[1]});
}

const Family kSequences{
    {"DFT", complex_fourier},
    {"GRUSequence", recurrent({"GRU", {0, 1, 2}, {0, 1, 2, kZeros, kZeros, 3}})},
    {"IDFT", complex_fourier},
    {"LSTMSequence", recurrent({"LSTM", {1, 3, 0, 2}, {1, 3, 0, 2, kZeros, kZeros, kZeros, kZeros}})},
    {"MatMul", matmul},
    {"RDFT", real_fourier},
    {"RNNSequence", recurrent({"RNN", {0}, {0, kZeros}})},
    {"ScaledDotProductAttention", attention},
};

}  // namespace
}  // namespace ovb::write::onnx
