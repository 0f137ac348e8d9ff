#include "rewrite/layers.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace ovb::rewrite {

Shape permuted(const Shape& shape, const Ints& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

int64_t elements_from(const Shape& shape, int64_t axis) {
  return element_count(std::span(shape).subspan(axis)).value();
}

Port reshaped(Pass& pass, Port x, const Shape& shape) {
  if (keeps_order(pass.layer(x))) x = pass.layer(x).inputs.front();
  PortType type = pass.type(x);
  if (type.shape == shape) return x;
  type.shape = shape;
  Ints sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Size::value);
  return pass.add({"Reshape", 1, {x, pass.constant(sizes)}, {{"special_zero", false}}, {type}, pass.layer(x).name});
}

bool moves_elements(const Shape& shape, Ints order) {
  std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
  return !std::ranges::is_sorted(order);
}

Port transposed(Pass& pass, Port x, const Ints& order) {
  PortType type = pass.type(x);
  if (!moves_elements(type.shape, order)) return reshaped(pass, x, permuted(type.shape, order));
  type.shape = permuted(type.shape, order);
  return pass.add({"Transpose", 1, {x, pass.constant(order)}, {}, {type}, pass.layer(x).name});
}

Port again(Pass& pass, Layer layer, Port input, const Shape& shape) {
  layer.inputs.front() = input;
  layer.outputs.front().shape = shape;
  return pass.add(std::move(layer));
}

std::vector<Attribute> Reach::attributes() const {
  return {{"strides", Ints{1, 1}},
          {"dilations", dilations},
          {"pads_begin", before},
          {"pads_end", after},
          {"auto_pad", "explicit"}};
}

Port convolved(Pass& pass, Port image, Port weights, const Reach& reach, Range range, const std::string& name) {
  const Shape& kernel = pass.type(weights).shape;
  const bool has_groups = kernel.size() == 5;
  Shape shape = pass.type(image).shape;
  shape[1] = has_groups ? kernel[0] * kernel[1] : kernel[0];
  for (size_t i = 0; i < 2; ++i) {
    const int64_t span = (kernel[kernel.size() - 2 + i].value() - 1) * reach.dilations[i];
    shape[i + 2] = shape[i + 2].value() + reach.before[i] + reach.after[i] - span;
  }
  return pass.add({has_groups ? "GroupConvolution" : "Convolution",
                   1,
                   {image, weights},
                   reach.attributes(),
                   {{DType::f32, std::move(shape), range}},
                   name});
}

Port joined(Pass& pass, const std::vector<Port>& parts, int64_t axis) {
  if (parts.size() == 1) return parts.front();
  PortType type = pass.type(parts.front());
  for (const Port part : std::span(parts).subspan(1)) {
    type.shape[axis] = type.shape[axis] + pass.type(part).shape[axis];
    type.range = type.range.join(pass.type(part).range);
  }
  return pass.add({"Concat", 1, parts, {{"axis", axis}}, {type}, pass.layer(parts.front()).name});
}

bool is_elementwise(const Layer& layer) {
  constexpr auto kUnary = std::to_array<std::string_view>(
      {"Abs",    "Ceiling", "Clamp",      "Convert", "Cos",      "Elu",  "Erf",     "Exp", "Floor", "Gelu",  "HSigmoid",
       "HSwish", "Log",     "LogicalNot", "Mish",    "Negative", "ReLU", "Sigmoid", "Sin", "Sqrt",  "Swish", "Tanh"});
  return attribute(layer, "auto_broadcast") == "numpy" || std::ranges::find(kUnary, layer.type) != kUnary.end();
}

Ints integers_in(const Layer& layer, std::string_view name) {
  Ints values;
  for (const std::string& item : strings::split(attribute(layer, name), ",")) values.push_back(std::stoll(item));
  return values;
}

}  // namespace ovb::rewrite
