// Convolutions over one to three dimensions: plain, grouped and transposed.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"

namespace ovb::lower {
namespace {

std::vector<Attribute> window(const Ints& stride, const Ints& padding, const Ints& dilation) {
  return {{"strides", stride},
          {"dilations", dilation},
          {"pads_begin", padding},
          {"pads_end", padding},
          {"auto_pad", "explicit"}};
}

Value in_groups(const Value& weight, int64_t groups) {
  Shape shape = weight.shape();
  shape.front() = floor_div(shape.front(), groups);
  shape.insert(shape.begin(), groups);
  return reshape(weight, shape);
}

// The plugin leaves a result unwritten if its window holds only padding. Such padding moves from `padding` into `x`,
// as a Concat, because a Pad would be fused back.
Value with_wide_padding(Value x, const Value& weight, const Ints& dilation, Ints& padding) {
  for (size_t i = 0; i < padding.size(); ++i) {
    const auto dim = static_cast<int64_t>(i + 2);
    const int64_t taps = weight.size(dim).value();
    const int64_t reach = dilation[i] * (taps - 1);
    const bool middle_tap_inside = taps % 2 == 1 && 2 * padding[i] <= reach;
    const bool may_straddle = static_cast<double>(dilation[i]) > std::max(x.size(dim).range().low, 1.0);
    if (padding[i] == 0 || middle_tap_inside || (padding[i] <= reach && !may_straddle)) continue;
    const Value zeros = full(x.builder(), DType::f32, spliced(x.shape(), dim, 1, {padding[i]}), 0);
    x = concat({zeros, x, zeros}, dim);
    padding[i] = 0;
  }
  return x;
}

Lowered convolution(const Call& call) {
  Value x = call.tensor("input");
  const Value weight = call.tensor("weight");
  expect_float(x);
  if (element_count(call.shape()) == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  if (!is_static(weight.shape())) throw Declined("the size of its weight varies", "keep that size fixed");

  require_finite(weight);  // Whether the padding is multiplied by it differs from kernel to kernel.

  const auto spatial = static_cast<size_t>(x.rank() - 2);
  const int64_t groups = call.integer("groups");
  std::string type = groups == 1 ? "Convolution" : "GroupConvolution";
  const Ints dilation = call.integers("dilation", spatial);
  Ints padding = call.integers("padding", spatial);
  if (!call.flag("transposed")) x = with_wide_padding(x, weight, dilation, padding);
  std::vector<Attribute> attributes = window(call.integers("stride", spatial), padding, dilation);
  if (call.flag("transposed")) {
    type += "BackpropData";
    attributes.emplace_back("output_padding", call.integers("output_padding", spatial));
  }
  const Value y = call.builder().emit(type, 1, {x, groups == 1 ? weight : in_groups(weight, groups)}, attributes,
                                      {DType::f32, call.shape(), product_range(x, weight)});
  return affine(y, {}, per_channel(call.optional_tensor("bias"), y.rank()));
}

// The input is [time, batch, channels], and the weight [time, input channels, output channels].
Lowered conv_tbc(const Call& call) {
  const Value weight = permute(call.tensor("weight"), {2, 1, 0});
  expect_float(weight);
  require_finite(weight);
  Ints padding{call.integer("pad")};
  const Value x = with_wide_padding(permute(call.tensor("self"), {1, 2, 0}), weight, {1}, padding);
  const Shape& shape = call.shape();
  const Value y = call.builder().emit("Convolution", 1, {x, weight}, window({1}, padding, {1}),
                                      {DType::f32, {shape[1], shape[2], shape[0]}, product_range(x, weight)});
  return permute(affine(y, {}, per_channel(call.tensor("bias"), 3)), {2, 0, 1});
}

const Family kConvolution{
    {"aten::_convolution", convolution},
    {"aten::conv_tbc", conv_tbc},
    {"aten::convolution", convolution},
};

}  // namespace
}  // namespace ovb::lower
