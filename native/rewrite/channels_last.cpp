// The plugin keeps images with their channels last, as a linear layer's rows are. So such a layer can be a 1x1
// convolution for free, whose kernel is the faster one with an activation, and needs no transposes beside other ones.
#include <algorithm>
#include <array>
#include <ranges>

#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

// Smaller products are as fast as they are, but those of an image still save its transposes.
constexpr int64_t kLeastRows = 128;
constexpr int64_t kLeastPixels = 48;
constexpr int64_t kLeastWeights = 1 << 15;

Ints to_last() { return {0, 2, 3, 1}; }
Ints to_first() { return {0, 3, 1, 2}; }

bool is_activation(const Layer& layer) {
  constexpr auto kTypes =
      std::to_array<std::string_view>({"Clamp", "Elu", "Gelu", "HSwish", "Mish", "ReLU", "Sigmoid", "Swish", "Tanh"});
  return layer.inputs.size() == 1 && std::ranges::find(kTypes, layer.type) != kTypes.end();
}

// Whether it adds a constant to each row of its first input, or multiplies by one.
bool is_affine(const Pass& pass, const Layer& layer) {
  if (layer.type != "Add" && layer.type != "Multiply") return false;
  const Shape& shape = layer.outputs.front().shape;
  return !shape.empty() && pass.type(layer.inputs.front()).shape == shape && !pass.floats(layer.inputs[1]).empty() &&
         pass.type(layer.inputs[1]).shape == Shape{shape.back()};
}

bool normalises_rows(const Pass& pass, const Layer& layer) {
  const int64_t last = std::ssize(layer.outputs.front().shape) - 1;
  return layer.type == "MVN" && std::ranges::equal(pass.integers(layer.inputs[1]), std::array{last});
}

const Layer* sole(const Pass& pass, Port port) { return pass.match_sole(port, pass.layer(port).type); }

// The image whose pixels these rows are, if nothing else reads them.
std::optional<Port> image_under(const Pass& pass, Port rows) {
  const Layer* layer = sole(pass, rows);
  if (layer != nullptr && keeps_order(*layer)) layer = sole(pass, layer->inputs.front());
  if (layer == nullptr || layer->type != "Transpose" || !std::ranges::equal(pass.integers(layer->inputs[1]), to_last()))
    return std::nullopt;
  const Shape& image = pass.type(layer->inputs.front()).shape;
  const Shape& shape = pass.type(rows).shape;
  if (!is_static(image) || !is_static(shape) || shape.empty() || shape.back() != image[1]) return std::nullopt;
  return layer->inputs.front();
}

// An image's pixels after layers that treat each on its own, as a layer norm does.
struct Excursion {
  Port image;
  Port pixels;
  std::vector<const Layer*> layers;  // The last comes first.
};

std::optional<Excursion> excursion_to(const Pass& pass, Port rows) {
  std::vector<const Layer*> layers;
  for (const Layer* step = sole(pass, rows);
       step != nullptr && (is_affine(pass, *step) || normalises_rows(pass, *step)); step = sole(pass, rows))
    rows = layers.emplace_back(step)->inputs.front();
  const std::optional<Port> image = image_under(pass, rows);
  if (!image || permuted(pass.type(*image).shape, to_last()) != pass.type(rows).shape) return std::nullopt;
  return Excursion{*image, rows, std::move(layers)};
}

bool is_large_linear(const Pass& pass, const Layer& layer) {
  if (layer.type != "MatMul" || attribute(layer, "transpose_a") == "true") return false;
  const Shape& x = pass.type(layer.inputs.front()).shape;
  if (!is_static(x) || pass.type(layer.inputs[1]).shape.size() != 2) return false;
  const int64_t least = excursion_to(pass, layer.inputs.front()) ? kLeastPixels : kLeastRows;
  return std::ssize(pass.floats(layer.inputs[1])) >= kLeastWeights &&
         element_count(x).value() >= least * x.back().value();
}

// Rows that were never an image become one column. OpenVINO would spread the transposes, were it not for that reshape.
Port as_image(Pass& pass, Port rows) {
  if (const std::optional<Port> image = image_under(pass, rows)) return *image;
  const Shape& shape = pass.type(rows).shape;
  if (!excursion_to(pass, rows))
    rows = reshaped(pass, rows, {1, floor_div(element_count(shape), shape.back()), 1, shape.back()});
  return transposed(pass, rows, to_first());
}

Port as_rows(Pass& pass, Port image, const Shape& shape) {
  return reshaped(pass, transposed(pass, image, to_last()), shape);
}

Port as_convolution(Pass& pass, const Layer& linear) {
  Port weights = linear.inputs[1];
  if (attribute(linear, "transpose_b") != "true") weights = transposed(pass, weights, {1, 0});
  const Shape& matrix = pass.type(weights).shape;
  const PortType& result = linear.outputs.front();
  const Port image = as_image(pass, linear.inputs.front());
  return as_rows(
      pass,
      convolved(pass, image, reshaped(pass, weights, {matrix[0], matrix[1], 1, 1}), {}, result.range, linear.name),
      result.shape);
}

std::optional<Port> convolve_linear(Pass& pass, const Layer& layer) {
  if (is_large_linear(pass, layer) && image_under(pass, layer.inputs.front())) return as_convolution(pass, layer);
  if (!is_activation(layer)) return std::nullopt;
  const Layer* bias = sole(pass, layer.inputs.front());
  if (bias != nullptr && !is_affine(pass, *bias)) bias = nullptr;
  const Layer* linear = sole(pass, (bias != nullptr ? *bias : layer).inputs.front());
  if (linear == nullptr || !is_large_linear(pass, *linear)) return std::nullopt;
  const Port product = as_convolution(pass, *linear);
  const Shape& shape = layer.outputs.front().shape;
  return again(pass, layer, bias != nullptr ? again(pass, *bias, product, shape) : product, shape);
}

// Where the convolution can take it in.
std::optional<Port> move_onto_image(Pass& pass, const Layer& layer) {
  if (!is_activation(layer) && !is_affine(pass, layer)) return std::nullopt;
  const std::optional<Port> image = image_under(pass, layer.inputs.front());
  if (!image) return std::nullopt;
  Layer moved = layer;
  if (moved.inputs.size() > 1) moved.inputs[1] = reshaped(pass, moved.inputs[1], {1, pass.type(*image).shape[1], 1, 1});
  return as_rows(pass, again(pass, std::move(moved), *image, pass.type(*image).shape), layer.outputs.front().shape);
}

// OpenVINO would move a layer norm past the transposes around it, and then has no kernel for it. It cannot move one
// past a reshape, and the transposes cost nothing there.
std::optional<Port> return_to_image(Pass& pass, const Layer& layer) {
  if (layer.type != "Transpose" || !std::ranges::equal(pass.integers(layer.inputs[1]), to_first())) return std::nullopt;
  const std::optional<Excursion> excursion = excursion_to(pass, layer.inputs.front());
  if (!excursion) return std::nullopt;
  if (excursion->layers.empty()) return excursion->image;

  const Shape shape = pass.type(excursion->pixels).shape;
  Port rows = reshaped(pass, excursion->pixels, {1, shape[0] * shape[1] * shape[2], shape[3]});
  for (const Layer* original : excursion->layers | std::views::reverse) {
    Layer step = *original;
    if (step.type == "MVN") step.inputs[1] = pass.constant(Ints{2});
    rows = again(pass, std::move(step), rows, pass.type(rows).shape);
  }
  return transposed(pass, reshaped(pass, rows, shape), to_first());
}

}  // namespace

void convolve_linear_layers(Network& network) {
  Pass::run(network, std::to_array<Rule>({convolve_linear, move_onto_image, return_to_image, fold_kernel}));
}

}  // namespace ovb::rewrite
