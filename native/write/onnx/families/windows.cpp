// Convolutions, pooling and resampling.
#include <algorithm>

#include "write/onnx/table.h"

namespace ovb::write::onnx {
namespace {

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Ints pads_of(const Source& from) { return joined(from.integers("pads_begin"), from.integers("pads_end")); }

// Runtimes look for DequantizeLinear right before a convolution. Its scales are already for the merged dimension.
Value with_groups_merged(Graph& graph, Value weight, const Ints& dims) {
  const Values reshaped = graph.operands(weight, "Reshape");
  Values quantized = graph.operands(reshaped.empty() ? weight : reshaped[0], "DequantizeLinear");
  if (quantized.empty() || !graph.is_constant(quantized[0])) return graph.reshape(weight, dims);
  quantized[0] = graph.reshape(quantized[0], dims);
  return graph.op("DequantizeLinear", quantized, {{"axis", 0}}, DType::f32);
}

Value convolve(const Source& from, const char* type, const Ints& pads) {
  Attributes attributes = {
      {"strides", from.integers("strides")}, {"dilations", from.integers("dilations")}, {"pads", pads}};
  Value weight = from.inputs[1];
  Ints dims;
  for (const Size& size : from.shape(1)) dims.push_back(size.value());
  if (dims.size() > from.shape(0).size()) {  // OpenVINO gives the groups a dimension of their own.
    attributes.emplace_back("group", dims[0]);
    dims[1] *= dims[0];
    dims.erase(dims.begin());
    weight = with_groups_merged(from.graph, weight, dims);
  }
  attributes.emplace_back("kernel_shape", Ints(dims.begin() + 2, dims.end()));
  return from.graph.op(type, {from.inputs[0], weight}, attributes);
}

Results convolution(const Source& from) { return convolve(from, "Conv", pads_of(from)); }

// ONNX Runtime misplaces an output_padding of a stride or more. It is the same as cutting less off, and then zeros.
Results transposed_convolution(const Source& from) {
  Ints cut = from.integers("pads_end");
  Ints zeros = from.integers("output_padding");
  for (size_t i = 0; i < zeros.size(); ++i) {
    const int64_t kept = std::min(cut[i], zeros[i]);
    cut[i] -= kept;
    zeros[i] -= kept;
  }
  const Value y = convolve(from, "ConvTranspose", joined(from.integers("pads_begin"), cut));
  if (std::ranges::count(zeros, 0) == std::ssize(zeros)) return y;
  return from.graph.op("Pad", {y, from.graph.ints(joined(Ints(from.shape(0).size() + 2, 0), zeros))});
}

Attributes window_of(const Source& from, const Ints& pads) {
  return {{"kernel_shape", from.integers("kernel")}, {"strides", from.integers("strides")}, {"pads", pads}};
}

Results average_pool(const Source& from) {
  Attributes attributes = window_of(from, pads_of(from));
  attributes.emplace_back("count_include_pad", 1 - from.flag("exclude-pad"));
  return from.graph.op("AveragePool", from.inputs, attributes);
}

// The padding that gives as many windows as rounding up does, if ONNX allows it. Runtimes disagree on whether
// ceil_mode counts a window that starts in the padding.
std::optional<Ints> pads_for_ceiling(const Source& from) {
  const Shape& result = from.layer.outputs.front().shape;
  const Ints kernel = from.integers("kernel");
  Ints pads = from.integers("pads_begin");
  for (size_t i = 0; i < kernel.size(); ++i) {
    const Size end =
        (result[i + 2] - 1) * from.integers("strides")[i] + (kernel[i] - 1) * from.integers("dilations")[i] + 1;
    const Size overhang = end - pads[i] - from.shape(0)[i + 2];
    if (!overhang.is_static() || overhang.value() >= kernel[i]) return std::nullopt;
    pads.push_back(std::max<int64_t>(overhang.value(), 0));
  }
  return pads;
}

Value plane_sizes(Graph& graph, Value x) { return graph.op("Shape", {x}, {{"start", 2}}, DType::i64); }
Value plane_size(Graph& graph, Value x) { return graph.op("ReduceProd", {plane_sizes(graph, x)}, {{"keepdims", 0}}); }

Results max_pool(const Source& from) {
  Graph& graph = from.graph;
  const std::optional<Ints> pads = from.word("rounding_type") == "floor" ? pads_of(from) : pads_for_ceiling(from);
  Attributes attributes = window_of(from, pads.value_or(pads_of(from)));
  attributes.insert(attributes.end(), {{"dilations", from.integers("dilations")}, {"ceil_mode", pads ? 0 : 1}});
  // Indices slow the op down, so they have a node of their own. ONNX counts them across planes.
  const Value indices = graph.op_many("MaxPool", from.inputs, attributes, {DType::f32, DType::i64})[1];
  return Values{graph.op("MaxPool", from.inputs, attributes),
                graph.op("Mod", {indices, plane_size(graph, from.inputs[0])})};
}

// The bins of an adaptive pooling along one axis, each filled up to one width by repeating its last position.
struct Bins {
  Bins(const Source& from, int64_t axis) {
    Graph& graph = from.graph;
    const Value one = graph.integer(1);
    const Value length = graph.size(from.inputs[0], axis);
    const Value count = graph.op("Gather", {from.inputs[1], graph.integer(axis - 2)});
    const auto divided = [&](Value x) { return graph.op("Div", {x, count}); };
    const Value scaled = graph.op("Mul", {graph.unsqueeze(graph.iota(count), {1}), length});
    const Value last = divided(graph.op("Sub", {graph.op("Add", {scaled, length}), one}));
    const Value width = graph.op("Add", {divided(length), graph.integer(2)});
    const Value reached = graph.op("Add", {divided(scaled), graph.iota(width)});
    positions = graph.op("Min", {reached, last});
    const Ints later(from.shape(0).size() - static_cast<size_t>(axis) - 1, 1);
    const Value sizes = graph.ints(joined({0, 0}, later));
    is_own = graph.op("Reshape", {graph.op("LessOrEqual", {reached, last}, {}, DType::boolean), sizes});
  }

  Value positions;  // [bins, width]
  Value is_own;     // Likewise, with a 1 for each later axis. False for the repeats.
};

Results adaptive_average_pool(const Source& from) {
  Graph& graph = from.graph;
  Value x = from.inputs[0];
  for (int64_t axis = std::ssize(from.shape(0)) - 1; axis >= 2; --axis) {
    const Bins bins(from, axis);
    const auto total = [&](Value terms, int64_t along) {
      return graph.op("ReduceSum", {terms, graph.ints({along})}, {{"keepdims", 0}});
    };
    const Value gathered = graph.op("Gather", {x, bins.positions}, {{"axis", axis}});
    const Value terms = graph.op("Where", {bins.is_own, gathered, graph.real(0)}, {}, DType::f32);
    x = graph.op("Div", {total(terms, axis + 1), total(graph.cast(bins.is_own, DType::f32), 1)});
  }
  return x;
}

// From the last axis to the first, so that the first of equal elements wins.
Results adaptive_max_pool(const Source& from) {
  Graph& graph = from.graph;
  Value x = from.inputs[0];
  const Value plane = graph.op("Reshape", {graph.iota(plane_size(graph, x)), plane_sizes(graph, x)});
  Value indices = graph.op("Expand", {plane, graph.shape(x)});
  for (int64_t axis = std::ssize(from.shape(0)) - 1; axis >= 2; --axis) {
    const Bins bins(from, axis);
    for (Value* each : {&x, &indices}) *each = graph.op("Gather", {*each, bins.positions}, {{"axis", axis}});
    const Value best = graph.op("ArgMax", {x}, {{"axis", axis + 1}}, DType::i64);
    for (Value* each : {&x, &indices})
      *each = graph.op("Squeeze",
                       {graph.op("GatherElements", {*each, best}, {{"axis", axis + 1}}), graph.ints({axis + 1})});
  }
  return Values{x, indices};
}

Results interpolate(const Source& from) {
  Graph& graph = from.graph;
  const Value x = from.inputs[0];
  const Value sizes =
      graph.op("Concat", {graph.op("Shape", {x}, {{"end", 2}}, DType::i64), from.inputs[1]}, {{"axis", 0}});
  return graph.op("Resize", {x, {}, {}, sizes},
                  {{"mode", from.word("mode") == "linear_onnx" ? "linear" : from.word("mode")},
                   {"coordinate_transformation_mode", from.word("coordinate_transformation_mode")},
                   {"nearest_mode", from.word("nearest_mode")},
                   {"cubic_coeff_a", from.number("cube_coeff")}});
}

Results grid_sample(const Source& from) {
  return from.graph.op("GridSample", from.inputs,
                       {{"mode", from.word("mode")},
                        {"padding_mode", from.word("padding_mode")},
                        {"align_corners", from.flag("align_corners")}});
}

Results roi_align(const Source& from) {
  const bool aligned = from.word("aligned_mode") == "half_pixel_for_nn";
  return from.graph.op("RoiAlign", from.inputs,
                       {{"output_height", from.integer("pooled_h")},
                        {"output_width", from.integer("pooled_w")},
                        {"sampling_ratio", from.integer("sampling_ratio")},
                        {"spatial_scale", from.number("spatial_scale")},
                        {"mode", from.word("mode")},
                        {"coordinate_transformation_mode", aligned ? "half_pixel" : "output_half_pixel"}});
}

const Family kWindows{
    {"AdaptiveAvgPool", adaptive_average_pool},
    {"AdaptiveMaxPool", adaptive_max_pool},
    {"AvgPool", average_pool},
    {"Convolution", convolution},
    {"ConvolutionBackpropData", transposed_convolution},
    {"GridSample", grid_sample},
    {"GroupConvolution", convolution},
    {"GroupConvolutionBackpropData", transposed_convolution},
    {"Interpolate", interpolate},
    {"MaxPool", max_pool},
    {"ROIAlign", roi_align},
};

}  // namespace
}  // namespace ovb::write::onnx
