// Rules that take layers which only move data out of the way of those that compute.
#include <algorithm>
#include <numeric>

#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

// Whether the Reshape would give its shape to an input of any other shape too.
bool names_its_shape(const Pass& pass, const Layer& layer) {
  const std::span<const int64_t> sizes = pass.integers(layer.inputs[1]);
  return attribute(layer, "special_zero") != "true" || (!sizes.empty() && std::ranges::count(sizes, 0) == 0);
}

Port before_reshape(const Pass& pass, Port port) {
  return keeps_order(pass.layer(port)) ? pass.layer(port).inputs.front() : port;
}

Port reshape(Pass& pass, Port x, Port sizes, Shape shape, std::vector<Attribute> attributes) {
  const PortType& type = pass.type(x);
  return pass.add({"Reshape",
                   1,
                   {x, sizes},
                   std::move(attributes),
                   {{type.dtype, std::move(shape), type.range}},
                   pass.layer(x).name});
}

// `x`, or what it was reshaped from, in this shape, if that takes no sizes from the run.
std::optional<Port> in_shape(Pass& pass, Port x, const Shape& shape) {
  const Port source = before_reshape(pass, x);
  if (pass.type(source).shape == shape) return source;
  if (!is_static(shape)) return std::nullopt;
  Ints sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Size::value);
  return reshape(pass, source, pass.constant(sizes), shape, {{"special_zero", false}});
}

bool is_constant(const Pass& pass, Port weights) {
  constexpr int kMostSteps = 6;  // Weights may be converted, scaled and transposed first.
  for (int step = 0; step < kMostSteps && !pass.layer(weights).inputs.empty(); ++step)
    weights = pass.layer(weights).inputs.front();
  return pass.layer(weights).type == "Const";
}

Shape with_last(Shape shape, const Size& last) {
  shape.back() = last;
  return shape;
}

bool swaps_last_two(std::span<const int64_t> order) {
  if (order.size() < 2) return false;
  Ints swapped(order.size());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped.back(), swapped[swapped.size() - 2]);
  return std::ranges::equal(order, swapped);
}

// The input of a linear layer, with the leading sizes that `unflatten` gives to its result.
Port unflattened_input(Pass& pass, Port x, const Layer& unflatten) {
  const Size features = pass.type(x).shape.back();
  const Shape shape = with_last(unflatten.outputs.front().shape, features);
  if (const std::optional<Port> known = in_shape(pass, x, shape)) return *known;
  Ints leading(shape.size() - 1);
  std::iota(leading.begin(), leading.end(), 0);
  const Port head = pass.add({"Gather",
                              8,
                              {unflatten.inputs[1], pass.constant(leading), pass.constant(Ints{0})},
                              {{"batch_dims", 0}},
                              {{DType::i64, {std::ssize(leading)}}},
                              unflatten.name});
  const Port sizes = pass.add({"Concat",
                               1,
                               {head, pass.constant(Ints{features.value()})},
                               {{"axis", 0}},
                               {{DType::i64, {std::ssize(shape)}}},
                               unflatten.name});
  return reshape(pass, x, sizes, shape, unflatten.attributes);
}

}  // namespace

std::optional<Port> absorb_transpose(Pass& pass, const Layer& layer) {
  if (layer.type != "MatMul") return std::nullopt;
  for (size_t i = 0; i < 2; ++i) {
    const Layer* transpose = pass.match(layer.inputs[i], "Transpose");
    if (transpose == nullptr || !swaps_last_two(pass.integers(transpose->inputs[1]))) continue;
    const char* flag = i == 0 ? "transpose_a" : "transpose_b";
    Layer product = layer;
    product.inputs[i] = transpose->inputs.front();
    set_attribute(product, {flag, attribute(layer, flag) != "true"});
    return pass.add(std::move(product));
  }
  return std::nullopt;
}

std::optional<Port> unflatten_linear(Pass& pass, const Layer& layer) {
  if (layer.type != "Reshape" || layer.outputs.front().shape.size() < 3) return std::nullopt;
  const Layer* bias = pass.match_sole(layer.inputs.front(), "Add");
  const Layer* product = pass.match_sole((bias != nullptr ? *bias : layer).inputs.front(), "MatMul");
  if (product == nullptr || attribute(*product, "transpose_a") == "true") return std::nullopt;
  const Shape& flat = product->outputs.front().shape;
  const Port x = product->inputs.front();
  const Size features = pass.type(x).shape.back();
  if (flat.size() != 2 || !features.is_static() || !flat.back().is_static()) return std::nullopt;
  if (bias != nullptr && pass.type(bias->inputs[1]).shape != Shape{flat.back()}) return std::nullopt;

  const auto linear = [&](Port input) {
    const Shape shape = with_last(pass.type(input).shape, flat.back());
    const Port y = again(pass, *product, input, shape);
    return bias != nullptr ? again(pass, *bias, y, shape) : y;
  };
  const Shape& shape = layer.outputs.front().shape;
  // By a matrix that varies, the plugin would multiply each row on its own.
  const auto has_single_rows = [&](const Shape& rows) {
    return rows[rows.size() - 2] == 1 && flat.front() != 1 && !is_constant(pass, product->inputs[1]);
  };
  if (shape.back() == flat.back())
    return has_single_rows(shape) ? std::nullopt : std::optional(linear(unflattened_input(pass, x, layer)));
  // The result is split further, as into heads: that reshape stays, and the one before the product goes.
  const Port source = before_reshape(pass, x);
  const Shape& whole = pass.type(source).shape;
  if (whole.size() < 3 || whole.back() != features || has_single_rows(whole) || !names_its_shape(pass, layer))
    return std::nullopt;
  return again(pass, layer, linear(source), shape);
}

std::optional<Port> unflatten_batches(Pass& pass, const Layer& layer) {
  if (layer.type != "Reshape") return std::nullopt;
  const Layer* product = pass.match_sole(layer.inputs.front(), "MatMul");
  const Shape& shape = layer.outputs.front().shape;
  if (product == nullptr || shape.size() < 4) return std::nullopt;
  const Shape& flat = product->outputs.front().shape;
  if (flat.size() != 3 || !std::equal(flat.begin() + 1, flat.end(), shape.end() - 2)) return std::nullopt;

  Layer whole = *product;
  whole.outputs.front().shape = shape;
  for (Port& operand : whole.inputs) {
    const Shape& matrices = pass.type(operand).shape;
    if (matrices.size() != 3 || matrices.front() != flat.front()) return std::nullopt;
    Shape wanted = shape;
    std::copy(matrices.begin() + 1, matrices.end(), wanted.end() - 2);
    const std::optional<Port> unflattened = in_shape(pass, operand, wanted);
    if (!unflattened) return std::nullopt;
    operand = *unflattened;
  }
  return pass.add(std::move(whole));
}

}  // namespace ovb::rewrite
