// Convolutions over one to three dimensions: plain, grouped and transposed.
#include "lower/call.h"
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

Lowered convolution(const Call& call) {
  const Value x = call.tensor("input");
  const Value weight = call.tensor("weight");
  expect_float(x);
  if (element_count(call.shape()) == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  if (!is_static(weight.shape())) throw Declined("the size of its weight varies", "keep that size fixed");

  require_finite(weight);  // Whether the padding is multiplied by it differs from kernel to kernel.

  const auto spatial = static_cast<size_t>(x.rank() - 2);
  const int64_t groups = call.integer("groups");
  std::string type = groups == 1 ? "Convolution" : "GroupConvolution";
  std::vector<Attribute> attributes =
      window(call.integers("stride", spatial), call.integers("padding", spatial), call.integers("dilation", spatial));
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
  const Value x = permute(call.tensor("self"), {1, 2, 0});
  const Value weight = permute(call.tensor("weight"), {2, 1, 0});
  expect_float(x);
  const Shape& shape = call.shape();
  const Value y = call.builder().emit("Convolution", 1, {x, weight}, window({1}, {call.integer("pad")}, {1}),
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
