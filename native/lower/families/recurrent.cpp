// LSTM, GRU and plain recurrent layers, each as one layer over the whole sequence.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"

namespace ovb::lower {
namespace {

enum class Cell : uint8_t { lstm, gru, tanh, relu };

// In PyTorch's order of gates. The biases may be empty.
struct Weights {
  Value input;
  Value hidden;
  Value input_bias;
  Value hidden_bias;
};

// Reorders the gates along the first dimension, and adds OpenVINO's dimension for the direction.
Value gates(Cell cell, const Value& weight) {
  if (cell != Cell::lstm && cell != Cell::gru) return unsqueeze(weight, 0);
  const int64_t count = cell == Cell::lstm ? 4 : 3;
  std::vector<Value> parts = split(weight, 0, Shape(static_cast<size_t>(count), floor_div(weight.size(0), count)));
  std::swap(parts[0], parts[1]);
  return unsqueeze(concat(parts, 0), 0);
}

Value bias_of(Cell cell, const Weights& weights) {
  const Size rows = weights.hidden.size(0);
  const Size width = weights.hidden.size(1);
  if (!weights.input_bias)
    return full(weights.input.builder(), DType::f32, {1, cell == Cell::gru ? rows + width : rows}, 0);
  if (cell != Cell::gru) return gates(cell, weights.input_bias + weights.hidden_bias);
  // The reset gate scales the candidate's hidden bias, so that one stays apart.
  const std::vector<Value> input = split(weights.input_bias, 0, {width, width, width});
  const std::vector<Value> hidden = split(weights.hidden_bias, 0, {width, width, width});
  return unsqueeze(concat({input[1] + hidden[1], input[0] + hidden[0], input[2], hidden[2]}, 0), 0);
}

// `x` is [batch, time, features] and each state [batch, width]. Gives the outputs, and then the last states.
std::vector<Value> sequence(Cell cell, const Value& x, const std::vector<Value>& states, const Weights& weights,
                            bool reverse) {
  Builder& builder = x.builder();
  const Size batch = x.size(0);
  const Size width = weights.hidden.size(1);
  if (batch == 0) throw Declined("its input is empty");

  std::vector<Value> inputs{x};
  for (const Value& state : states) inputs.push_back(unsqueeze(state, 1));
  const size_t checked = inputs.size();
  inputs.insert(inputs.end(), {expand(builder.size(x.size(1)), {batch}), gates(cell, weights.input),
                               gates(cell, weights.hidden), bias_of(cell, weights)});
  Range range = cell == Cell::relu ? product_range(x, weights.input) : Range{-1, 1};
  for (size_t i = 0; i < inputs.size(); ++i) {
    require_finite(inputs[i]);
    if (i > 0 && i < checked) range = range.join(inputs[i].range());
  }

  std::vector<Attribute> attributes{{"hidden_size", width.value()}, {"direction", reverse ? "reverse" : "forward"}};
  if (cell == Cell::gru) attributes.emplace_back("linear_before_reset", true);
  const char* type = cell == Cell::lstm ? "LSTMSequence" : cell == Cell::gru ? "GRUSequence" : "RNNSequence";
  attributes.emplace_back("activations", cell == Cell::lstm   ? "sigmoid, tanh, tanh"
                                         : cell == Cell::gru  ? "sigmoid, tanh"
                                         : cell == Cell::tanh ? "tanh"
                                                              : "relu");
  std::vector<PortType> types(states.size() + 1, {DType::f32, {batch, 1, width}, range});
  types.front().shape = {batch, 1, x.size(1), width};
  std::vector<Value> results = builder.emit_many(type, 5, inputs, attributes, types);
  for (Value& result : results) result = squeeze(result, 1);
  return results;
}

// An LSTM whose hidden state is projected is a plain one with the projection in its recurrent weights. Its first
// state has no unprojected form, so it enters as extra features of the first step.
std::vector<Value> projected_sequence(const Value& x, const std::vector<Value>& states, Weights weights,
                                      const Value& projection, bool reverse) {
  const Size rest = x.size(1) - 1;
  const Value first = pad(unsqueeze(states[0], 1), {0, reverse ? rest : 0, 0}, {0, reverse ? 0 : rest, 0}, 0);
  weights.input = concat({weights.input, weights.hidden}, 1);
  weights.hidden = matmul(weights.hidden, projection);
  const Value zeros = full(x.builder(), DType::f32, states[1].shape(), 0);
  const std::vector<Value> results = sequence(Cell::lstm, concat({x, first}, 2), {zeros, states[1]}, weights, reverse);
  return {linear(results[0], projection, {}), linear(results[1], projection, {}), results[2]};
}

// One direction of one layer of an LSTM. The input is [time, batch, features], whatever `batch_first` says.
Lowered onednn_layer(const Call& call) {
  constexpr int64_t kLstmMode = 2;
  if (call.integer("mode") != kLstmMode || !call.sizes("batch_sizes").empty()) {
    throw Declined("only an LSTM over sequences of one length has a lowering");
  }
  Weights weights{call.tensor("weight0"), call.tensor("weight1"), {}, {}};
  if (call.flag("has_biases")) {
    weights.input_bias = call.tensor("weight2");
    weights.hidden_bias = call.tensor("weight3");
  }
  std::vector<Value> results = sequence(Cell::lstm, transpose(call.tensor("input"), 0, 1),
                                        {call.tensor("hx_"), call.tensor("cx_")}, weights, call.flag("reverse"));
  results.front() = transpose(results.front(), 0, 1);
  return results;
}

// All layers and directions, for hosts that see the op before PyTorch unrolls it.
Lowering stack(Cell cell) {
  return [cell](const Call& call) -> Lowered {
    if (call.has("batch_sizes")) throw Declined("packed sequences have no lowering", "pass a padded tensor");
    const int64_t layers = call.integer("num_layers");
    if (call.flag("train") && call.number("dropout") > 0 && layers > 1) {
      throw Declined("dropout needs PyTorch's random stream", "call eval() on the model");
    }
    const int64_t directions = call.flag("bidirectional") ? 2 : 1;
    const bool biased = call.flag("has_biases");
    const std::vector<Value> parameters = call.tensors("params");
    const int64_t each = std::ssize(parameters) / (layers * directions);
    const bool projected = each % 2 == 1;
    const std::vector<Value> initial = cell == Cell::lstm ? call.tensors("hx") : std::vector{call.tensor("hx")};
    const auto turned = [&](const Value& x) { return call.flag("batch_first") ? x : transpose(x, 0, 1); };

    Value x = turned(call.tensor("input"));
    std::vector<std::vector<Value>> last(initial.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::vector<Value> outputs;
      for (int64_t direction = 0; direction < directions; ++direction) {
        const int64_t index = layer * directions + direction;
        const auto own = parameters.begin() + index * each;
        std::vector<Value> states = initial;
        for (Value& state : states) state = select(state, 0, index);
        const Weights weights{own[0], own[1], biased ? own[2] : Value(), biased ? own[3] : Value()};
        const std::vector<Value> results = projected
                                               ? projected_sequence(x, states, weights, own[each - 1], direction == 1)
                                               : sequence(cell, x, states, weights, direction == 1);
        outputs.push_back(results.front());
        for (size_t i = 0; i < last.size(); ++i) last[i].push_back(unsqueeze(results[i + 1], 0));
      }
      x = concat(outputs, 2);
    }
    std::vector<Value> results{turned(x)};
    for (const std::vector<Value>& states : last) results.push_back(concat(states, 0));
    return results;
  };
}

const Family kRecurrent{
    {"aten::gru", stack(Cell::gru)},          {"aten::lstm", stack(Cell::lstm)},
    {"aten::mkldnn_rnn_layer", onednn_layer}, {"aten::rnn_relu", stack(Cell::relu)},
    {"aten::rnn_tanh", stack(Cell::tanh)},
};

}  // namespace
}  // namespace ovb::lower
