#include "rewrite/pixels.h"

#include <algorithm>

#include "rewrite/layers.h"

namespace ovb::rewrite {
namespace {

constexpr int64_t kLeastPiece = 32;  // Channels: a gather of shorter rows is slow.
constexpr int64_t kMostHeads = 16;   // Channels of a 1x1 convolution that takes no longer than reading its input.

bool ignores_positions(const Pass& pass, const Layer& layer) {
  // A PReLU with more slopes takes the second dimension for the channels.
  if (layer.type == "PReLU") return element_count(pass.type(layer.inputs[1]).shape) == 1;
  // A quantizer must stay next to the layer that reads it, for the plugin to run that on integers.
  return is_elementwise(layer) && layer.type != "FakeQuantize" && layer.outputs.front().dtype == DType::f32;
}

// With more dimensions, the plugin would take the second for the channels, and reorder it to the end and back.
Shape as_matrix(const Shape& image) { return {image[0] * image[2] * image[3], image[1]}; }

bool is_same_for_each_pixel(const Shape& operand, const Shape& image) {
  const Size count = element_count(operand);
  return count == 1 || (operand.size() >= 3 && count == image[1] && operand[operand.size() - 3] == image[1]);
}

int64_t row_count(const Pass& pass, Port rows) {
  const Shape& shape = pass.type(rows).shape;
  return element_count(shape).value() / shape.back().value();
}

Port flattened(Pass& pass, Port rows) {
  return reshaped(pass, rows, {row_count(pass, rows), pass.type(rows).shape.back()});
}

// An index past the last row gives zeros.
Port take_rows(Pass& pass, Port rows, const Ints& indices, const std::string& name) {
  PortType type = pass.type(rows);
  type.shape = {std::ssize(indices), type.shape.back()};
  return pass.add({"Gather",
                   8,
                   {flattened(pass, rows), pass.constant(indices), pass.constant(Ints{0})},
                   {{"batch_dims", 0}},
                   {type},
                   name});
}

}  // namespace

Rows Pixels::rows_of(Pass& pass, Port image) const {
  const auto found = known_.find(image);
  if (found != known_.end()) return found->second.rows;
  const std::optional<Port> rows = pooled(pass, image);
  return {rows ? *rows : in_order(pass, image), nullptr};
}

// The plugin would transpose the image for its own pooling, and back.
std::optional<Port> Pixels::pooled(Pass& pass, Port image) const {
  const Layer* pool = pass.match(image, "MaxPool");
  if (pool == nullptr || !known_.contains(pool->inputs.front())) return std::nullopt;
  const Ints window = integers_in(*pool, "kernel");
  const Ints strides = integers_in(*pool, "strides");
  const Shape& from = pass.type(pool->inputs.front()).shape;
  const Shape& to = pass.type(image).shape;
  const bool is_plain = window == Ints{2, 2} && strides == window && attribute(*pool, "dilations") == "1,1" &&
                        attribute(*pool, "pads_begin") == "0,0" && to[2] == floor_div(from[2], 2) &&
                        to[3] == floor_div(from[3], 2);
  if (!is_plain) return std::nullopt;

  const Rows& rows = known_.at(pool->inputs.front()).rows;
  const int64_t height = to[2].value();
  const int64_t width = to[3].value();
  std::optional<Port> greatest;
  for (int64_t corner = 0; corner < 4; ++corner) {
    Ints indices(to[0].value() * height * width);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const int64_t y = (i / (height * width) * from[2].value()) + (i / width % height * 2) + (corner / 2);
      indices[i] = rows.row_of((y * from[3].value()) + (i % width * 2) + (corner % 2));
    }
    const Port part = take_rows(pass, rows.port, indices, pool->name);
    greatest =
        !greatest
            ? part
            : pass.add({"Maximum", 1, {*greatest, part}, {{"auto_broadcast", "numpy"}}, {pass.type(part)}, pool->name});
  }
  return greatest;
}

Port Pixels::in_order(Pass& pass, Port image) const {
  const auto found = known_.find(image);
  if (found != known_.end()) return found->second.ordered;
  return reshaped(pass, transposed(pass, image, {0, 2, 3, 1}), as_matrix(pass.type(image).shape));
}

Port Pixels::image_of(Pass& pass, const Rows& rows, const PortType& image) {
  const Shape& shape = image.shape;
  const Port ordered = rows.places ? take_rows(pass, rows.port, *rows.places, pass.layer(rows.port).name) : rows.port;
  const Port port = transposed(pass, reshaped(pass, ordered, permuted(shape, {0, 2, 3, 1})), {0, 3, 1, 2});
  known_.emplace(port, Known{rows, ordered});
  return port;
}

std::vector<Port> Pixels::parts_of(const Pass& pass, Port image) const {
  const auto found = known_.find(image);
  if (found != known_.end() && !found->second.parts.empty()) return found->second.parts;
  const Layer* join = pass.match(image, "Concat");
  return join != nullptr && attribute(*join, "axis") == "1" ? join->inputs : std::vector{image};
}

// Parts of one width are never joined side by side. One below the other, their makers write them in place.
Port Pixels::take(Pass& pass, Port image, const Ints& pixels, const std::string& name) const {
  std::vector<Port> parts = parts_of(pass, image);
  const Size width = pass.type(parts.front()).shape[1];
  const auto is_as_wide = [&](Port part) { return pass.type(part).shape[1] == width; };
  if (!known_.contains(image) || width.value() < kLeastPiece || !std::ranges::all_of(parts, is_as_wide))
    parts = {image};

  Ints indices(pixels.size() * parts.size(), -1);
  int64_t total = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    const Rows rows = rows_of(pass, parts[part]);
    for (size_t i = 0; i < pixels.size(); ++i) {
      if (pixels[i] >= 0) indices[(i * parts.size()) + part] = total + rows.row_of(pixels[i]);
    }
    parts[part] = flattened(pass, rows.port);
    total += row_count(pass, rows.port);
  }
  std::ranges::replace(indices, -1, total);
  return reshaped(pass, take_rows(pass, joined(pass, parts, 0), indices, name),
                  {std::ssize(pixels), pass.type(image).shape[1]});
}

std::optional<Port> Pixels::follow(Pass& pass, const Layer& layer) {
  const PortType& result = layer.outputs.front();
  const auto first = std::ranges::find_if(layer.inputs, [&](Port port) { return known_.contains(port); });
  if (first == layer.inputs.end() || result.shape.size() != 4 || !is_static(result.shape)) return std::nullopt;
  if (layer.type == "Convolution") return follow_head(pass, layer);
  if (layer.type != "Concat" || attribute(layer, "axis") != "1") return follow_elementwise(pass, layer, *first);

  std::vector<Port> columns = layer.inputs;
  for (Port& part : columns) part = in_order(pass, part);
  const Port image = image_of(pass, {joined(pass, columns, 1), nullptr}, result);
  known_.at(image).parts = layer.inputs;
  return image;
}

std::optional<Port> Pixels::follow_head(Pass& pass, const Layer& layer) {
  const PortType& result = layer.outputs.front();
  const Port weights = layer.inputs[1];
  const Shape& kernel = pass.type(weights).shape;
  const bool is_pointwise = kernel[2] == 1 && kernel[3] == 1 && attribute(layer, "strides") == "1,1" &&
                            attribute(layer, "pads_begin") == "0,0" && attribute(layer, "pads_end") == "0,0";
  if (!is_pointwise || pass.floats(weights).empty() || kernel[0].value() > kMostHeads) return std::nullopt;
  const Rows rows = known_.at(layer.inputs.front()).rows;
  if (!rows.places) return std::nullopt;
  const Port product = pass.add({"MatMul",
                                 1,
                                 {flattened(pass, rows.port), reshaped(pass, weights, {kernel[0], kernel[1]})},
                                 {{"transpose_a", false}, {"transpose_b", true}},
                                 {{DType::f32, {row_count(pass, rows.port), kernel[0]}, result.range}},
                                 layer.name});
  return image_of(pass, {product, rows.places}, result);
}

std::optional<Port> Pixels::follow_elementwise(Pass& pass, Layer layer, Port first) {
  const PortType result = layer.outputs.front();
  const auto is_image = [&](Port port) { return pass.type(port).shape == result.shape; };
  const auto fits = [&](Port port) {
    return is_image(port) || is_same_for_each_pixel(pass.type(port).shape, result.shape);
  };
  if (!ignores_positions(pass, layer) || !is_image(first) || !std::ranges::all_of(layer.inputs, fits))
    return std::nullopt;

  // If every image has an order of its own, the others take that of the first. Else all take that of the pixels.
  const Rows model = known_.at(first).rows;
  const bool keeps_places = std::ranges::all_of(layer.inputs, [&](Port port) {
    return !is_image(port) || (known_.contains(port) && known_.at(port).rows.places);
  });
  const Shape shape = keeps_places ? pass.type(model.port).shape : as_matrix(result.shape);
  const auto like_model = [&](Port image) {
    const Rows& rows = known_.at(image).rows;
    if (pass.type(rows.port).shape == shape && *rows.places == *model.places) return rows.port;
    Ints pixels(row_count(pass, model.port), -1);
    for (int64_t pixel = 0; pixel < std::ssize(*model.places); ++pixel) pixels[model.row_of(pixel)] = pixel;
    return reshaped(pass, take(pass, image, pixels, layer.name), shape);
  };
  for (Port& input : layer.inputs) {
    if (is_image(input)) {
      input = keeps_places ? like_model(input) : in_order(pass, input);
    } else if (pass.type(input).shape.size() > 1) {
      input = reshaped(pass, input, {element_count(pass.type(input).shape)});
    }
  }
  layer.outputs.front().shape = shape;
  return image_of(pass, {pass.add(std::move(layer)), keeps_places ? model.places : nullptr}, result);
}

void keep_pooling_channels_last(Network& network) {
  std::vector<Layer> layers;
  std::vector<int32_t> moved;
  const auto add = [&](Layer layer) {
    layers.push_back(std::move(layer));
    return Port{static_cast<int32_t>(layers.size() - 1), 0};
  };
  const auto is_from_rows = [&](Port image) {
    const Layer& maker = layers[image.layer];
    const PortType& type = maker.outputs.front();
    return maker.type == "Transpose" && type.dtype == DType::f32 && type.shape.size() == 4 && is_static(type.shape) &&
           layers[maker.inputs.front().layer].type == "Reshape";
  };
  for (Layer& layer : network.layers) {
    for (Port& input : layer.inputs) input.layer = moved[input.layer];
    if ((layer.type == "MaxPool" || layer.type == "AvgPool") && is_from_rows(layer.inputs.front())) {
      const PortType image = layers[layer.inputs.front().layer].outputs.front();
      const Bytes data(image.shape[1].value() * sizeof(float));
      std::ranges::fill(data.as<float>(), 1.0F);
      const Port ones =
          add({.type = "Const", .outputs = {{DType::f32, {image.shape[1], 1, 1, 1, 1}}}, .name = "ones", .data = data});
      layer.inputs.front() =
          add({"GroupConvolution", 1, {layer.inputs.front(), ones}, Reach().attributes(), {image}, layer.name});
    }
    moved.push_back(add(std::move(layer)).layer);
  }
  for (auto* ends : {&network.inputs, &network.outputs}) {
    for (Network::End& end : *ends) end.port.layer = moved[end.port.layer];
  }
  network.layers = std::move(layers);
}

}  // namespace ovb::rewrite
