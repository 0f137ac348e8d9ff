#include "rewrite/pixels.h"

#include <algorithm>

#include "rewrite/layers.h"

namespace ovb::rewrite {
namespace {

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

}  // namespace

Port take_rows(Pass& pass, Port rows, const Ints& indices, Shape shape, const std::string& name) {
  PortType type = pass.type(rows);
  const Size channels = type.shape.back();
  const Port flat = reshaped(pass, rows, {floor_div(element_count(type.shape), channels), channels});
  const Port index = reshaped(pass, pass.constant(indices), shape);
  type.shape = std::move(shape);
  type.shape.push_back(channels);
  return pass.add({"Gather", 8, {flat, index, pass.constant(Ints{0})}, {{"batch_dims", 0}}, {type}, name});
}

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
    const Port part = take_rows(pass, rows.port, indices, {std::ssize(indices)}, pool->name);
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
  const Port ordered =
      rows.places ? take_rows(pass, rows.port, *rows.places, {std::ssize(*rows.places)}, pass.layer(rows.port).name)
                  : rows.port;
  const Port port = transposed(pass, reshaped(pass, ordered, permuted(shape, {0, 2, 3, 1})), {0, 3, 1, 2});
  known_.emplace(port, Known{rows, ordered});
  return port;
}

std::optional<Port> Pixels::follow(Pass& pass, const Layer& layer) {
  const PortType& result = layer.outputs.front();
  const auto first = std::ranges::find_if(layer.inputs, [&](Port port) { return known_.contains(port); });
  if (first == layer.inputs.end() || result.shape.size() != 4 || !is_static(result.shape)) return std::nullopt;
  Layer moved = layer;
  moved.outputs.front().shape = as_matrix(result.shape);

  if (layer.type == "Concat" && attribute(layer, "axis") == "1") {
    for (Port& input : moved.inputs) input = in_order(pass, input);

    return image_of(pass, {pass.add(std::move(moved)), nullptr}, result);
  }

  const auto is_image = [&](Port port) { return pass.type(port).shape == result.shape; };
  const auto fits = [&](Port port) {
    return is_image(port) || is_same_for_each_pixel(pass.type(port).shape, result.shape);
  };
  if (!ignores_positions(pass, layer) || !is_image(*first) || !std::ranges::all_of(layer.inputs, fits))
    return std::nullopt;
  const Rows model = known_.at(*first).rows;
  const bool alike =
      model.places && std::ranges::all_of(layer.inputs, [&](Port port) {
        const auto found = known_.find(port);
        return !is_image(port) ||
               (found != known_.end() && found->second.rows.places && *found->second.rows.places == *model.places &&
                pass.type(found->second.rows.port).shape == pass.type(model.port).shape);
      });
  for (Port& input : moved.inputs) {
    const Shape& shape = pass.type(input).shape;
    if (is_image(input)) {
      input = alike ? known_.at(input).rows.port : in_order(pass, input);
    } else if (shape.size() > 1) {
      input = reshaped(pass, input, {element_count(shape)});
    }
  }
  if (alike) moved.outputs.front().shape = pass.type(model.port).shape;
  return image_of(pass, {pass.add(std::move(moved)), alike ? model.places : nullptr}, result);
}

}  // namespace ovb::rewrite
