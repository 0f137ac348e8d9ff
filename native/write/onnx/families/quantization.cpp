// Quantizers and int8 weights, as QuantizeLinear and DequantizeLinear.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "write/onnx/table.h"

namespace ovb::write::onnx {
namespace {

bool is_quantized(const Graph& graph, Value x) {
  return (x.dtype == DType::i8 || x.dtype == DType::u8) &&
         (graph.is_constant(x) || !graph.operands(x, "QuantizeLinear").empty());
}

// The integers that `x` is a conversion of. PT2E's pass through float32 twice.
std::optional<Value> integers_behind(const Graph& graph, Value x) {
  for (Values from = graph.operands(x, "Cast"); !from.empty(); from = graph.operands(from[0], "Cast"))
    if (is_quantized(graph, from[0])) return from[0];
  return std::nullopt;
}

// It gives the levels' own numbers, or the values that they stand for.
Results fake_quantize(const Source& from) {
  Graph& graph = from.graph;
  const std::optional<float> low = from.scalar(1);
  const std::optional<float> high = from.scalar(2);
  const std::optional<float> first = from.scalar(3);
  if (!low || !high || !first || from.integer("levels") != 256)
    throw Declined("ONNX quantizes an activation to all 256 values of 8 bits, with one scale");
  const bool gives_values = first == low && from.scalar(4) == high;
  const double step = (double{*high} - *low) / 255;
  // Unsigned levels are what the kernels of x86 take.
  const bool is_signed = !gives_values && *first < 0;
  const Bytes zero(1);
  zero.as<uint8_t>()[0] = static_cast<uint8_t>(std::lround(-*low / step) - (is_signed ? 128 : 0));
  const Value scale = graph.real(step);
  const Value point = graph.constant(is_signed ? DType::i8 : DType::u8, {}, zero);
  const Value levels = graph.op("QuantizeLinear", {from.inputs[0], scale, point}, {}, point.dtype);
  return gives_values ? graph.op("DequantizeLinear", {levels, scale, point}, {}, DType::f32) : levels;
}

// (integers - zero) * scale, with one scale or one for each position in the first dimensions.
std::optional<Value> dequantize(const Source& from) {
  Graph& graph = from.graph;
  const Values difference = graph.operands(from.inputs[0], "Sub");
  const std::optional<Value> integers = integers_behind(graph, difference.empty() ? from.inputs[0] : difference[0]);
  const std::optional<Value> zero = difference.empty() ? std::nullopt : integers_behind(graph, difference[1]);
  if (!integers || !from.is_constant(1) || from.inputs[1].dtype != DType::f32) return std::nullopt;
  // Without them, ONNX Runtime takes the levels for unsigned ones when it moves this op.
  const auto zeros = [&](const Ints& dims) {
    const Bytes data(dims.empty() ? 1 : static_cast<size_t>(dims[0]));
    std::ranges::fill(data.as<uint8_t>(), 0);
    return graph.constant(integers->dtype, dims, data);
  };
  if (from.shape(1).empty() && (difference.empty() || (zero && zero->dtype == integers->dtype))) {
    return graph.op("DequantizeLinear", {*integers, from.inputs[1], zero ? *zero : zeros({})}, {}, DType::f32);
  }
  if (!difference.empty() || !graph.is_constant(*integers) || from.shape(1).size() != from.shape(0).size())
    return std::nullopt;

  Ints dims;
  for (const Size& size : from.shape(0)) dims.push_back(size.value());
  const auto rest = std::ranges::mismatch(from.shape(0), from.shape(1));
  const int64_t rows = element_count(from.shape(1)).value();
  if (element_count(std::span(rest.in2, from.shape(1).end())) != 1) return std::nullopt;
  // A grouped convolution has its rows in two dimensions.
  const bool is_grouped = dims.at(0) != rows;
  if (is_grouped && (dims.size() < 2 || dims[0] * dims[1] != rows)) return std::nullopt;
  Ints merged = dims;
  if (is_grouped) *merged.erase(merged.begin()) = rows;
  const Value matrix = graph.reshape(*integers, merged);
  const Value weights = graph.op("DequantizeLinear", {matrix, graph.reshape(from.inputs[1], {rows}), zeros({rows})},
                                 {{"axis", 0}}, DType::f32);
  return is_grouped ? graph.reshape(weights, dims) : weights;
}

Results multiply(const Source& from) {
  if (const std::optional<Value> weights = dequantize(from)) return *weights;
  return from.graph.op("Mul", {from.wide(0), from.wide(1)});
}

const Family kQuantization{
    {"FakeQuantize", fake_quantize},
    {"Multiply", multiply},
};

}  // namespace
}  // namespace ovb::write::onnx
