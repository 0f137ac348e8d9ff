// Winograd's convolution in plain layers: gather each tile's pixels, transform them, multiply by the transformed
// weights with one convolution for each point, and transform back. It takes up to four times fewer multiplications.
#include <algorithm>
#include <array>
#include <set>

#include "rewrite/combination.h"
#include "rewrite/layers.h"
#include "rewrite/pixels.h"
#include "rewrite/rules.h"
#include "rewrite/tiling.h"
#include "rewrite/upsampling.h"
#include "write/survey.h"

namespace ovb::rewrite {
namespace {

// Whether the layer can turn a difference in the last bits of this input into a large one.
bool tells_ties_apart(const Layer& layer, size_t input) {
  constexpr auto kTypes = std::to_array<std::string_view>({"Ceiling", "Equal", "Floor", "FloorMod", "Greater",
                                                           "GreaterEqual", "Less", "LessEqual", "Log", "Mod",
                                                           "NotEqual", "Power", "Round", "Sign", "Sqrt", "TopK"});
  if (layer.type == "Divide") return input == 1;
  if (layer.type == "Convert") return !is_float(layer.outputs.front().dtype);
  return std::ranges::find(kTypes, layer.type) != kTypes.end();
}

// Whether each of its results depends on the whole image, as in the head of a classifier.
bool mixes_all_positions(const Layer& layer) {
  const Shape& shape = layer.outputs.front().shape;
  if (layer.type == "MatMul") return shape.size() <= 2;
  return layer.type == "ReduceMean" && shape.size() == 4 && shape[2] == 1 && shape[3] == 1;
}

// A plain convolution gives equal results for equal windows, and zero for zeros. Tiles round each position in their own
// way, so they stay away from images that such a layer reads, as in `heat == max_pool(heat)` or `conv(mask) > 0`.
std::set<const std::byte*> weights_before_ties(const Network& network) {
  const std::vector<bool> live = write::live_layers(network);
  std::vector<bool> sensitive(live.size());
  const auto read = [&](Port port, bool closely) {
    const bool is_position = port.index > 0 && !is_float(network.type(port).dtype);  // Of a maximum.
    if (closely || is_position) sensitive[port.layer] = true;
  };
  for (const Network::End& output : network.outputs) read(output.port, false);

  std::set<const std::byte*> weights;
  for (size_t i = live.size(); i-- > 0;) {
    const Layer& layer = network.layers[i];
    if (!live[i]) continue;
    if (sensitive[i] && layer.type == "Convolution") weights.insert(network.layers[layer.inputs[1].layer].data.data());
    for (size_t input = 0; input < layer.inputs.size(); ++input)
      read(layer.inputs[input], tells_ties_apart(layer, input) || (sensitive[i] && !mixes_all_positions(layer)));
  }
  return weights;
}

std::optional<Tiling> describe(const Pass& pass, const Layer& layer) {
  const PortType& x = pass.type(layer.inputs[0]);
  const Shape& kernel = pass.type(layer.inputs[1]).shape;
  const PortType& y = layer.outputs.front();
  // A tile would spread one NaN over all of its outputs.
  if (x.shape.size() != 4 || !is_static(x.shape) || !x.range.tame() || !y.range.tame()) return std::nullopt;
  if (pass.floats(layer.inputs[1]).empty() || attribute(layer, "strides") != "1,1") return std::nullopt;
  const Ints dilations = integers_in(layer, "dilations");
  const Ints padding = integers_in(layer, "pads_begin");
  Tiling tiling{x.shape[0].value(), x.shape[1].value(), y.shape[1].value(), {}};
  for (size_t i = 0; i < 2; ++i)
    tiling.axes.at(i) = {x.shape[i + 2].value(), y.shape[i + 2].value(), kernel[i + 2].value(), dilations[i],
                         padding[i]};
  return tiling;
}

// [points, channels out, channels in, 1, taps that the plugin applies]
Port transformed_weights(Pass& pass, Port weights, const Tiling& tiling) {
  const Matrix transform = tiling.weight_transform();
  const std::vector<float> factors(transform.values.begin(), transform.values.end());
  const int64_t out = tiling.channels_out;
  const int64_t taps = transform.columns;
  const int64_t kept = tiling.kept_taps();
  const int64_t length = tiling.channels_in * kept;
  const Bytes data(transform.rows * out * length * sizeof(float));
  std::vector<float> by_tap(taps * length);
  const float* weight = pass.floats(weights).data();
  for (int64_t filter = 0; filter < out; ++filter) {
    for (int64_t first = 0; first < length; first += kept) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t i = 0; i < kept; ++i) by_tap[(tap * length) + first + i] = *weight++;
      }
    }
    for (int64_t point = 0; point < transform.rows; ++point) {
      weigh_rows(std::span(factors).subspan(point * taps, taps), by_tap,
                 data.as<float>().subspan(((point * out) + filter) * length, length));
    }
  }
  return pass.constant({DType::f32, {transform.rows, out, tiling.channels_in, 1, kept}}, data,
                       pass.layer(weights).name);
}

// Multiplies each tile, [points, channels], by the matrix.
Port transformed_tiles(Pass& pass, const Matrix& matrix, Port tiles, const std::string& name) {
  const Bytes data(matrix.values.size() * sizeof(float));
  std::ranges::copy(matrix.values, data.as<float>().begin());
  const Port factor = pass.constant({DType::f32, {matrix.rows, matrix.columns}}, data, name);
  PortType type = pass.type(tiles);
  type.shape[1] = matrix.rows;
  return pass.add({"MatMul", 1, {factor, tiles}, {{"transpose_a", false}, {"transpose_b", false}}, {type}, name});
}

// As a grouped convolution, whose weights the plugin packs once, and which reads the tiles as they lie.
Port multiplied(Pass& pass, Port tiles, const Layer& layer, const Tiling& tiling) {
  const Axis& across = tiling.axes[1];
  const int64_t points = tiling.points();
  const int64_t width = across.is_whole ? across.input : 1;
  const Shape shape{1, tiling.tiles_read() / width, width, points * tiling.channels_in};
  const Reach reach = across.is_whole
                          ? Reach{{0, across.padding}, {0, integers_in(layer, "pads_end")[1]}, {1, across.dilation}}
                          : Reach{};
  const Port products =
      convolved(pass, transposed(pass, reshaped(pass, tiles, shape), {0, 3, 1, 2}),
                transformed_weights(pass, layer.inputs[1], tiling), reach, layer.outputs.front().range, layer.name);
  return reshaped(pass, transposed(pass, products, {0, 2, 3, 1}),
                  {tiling.tiles_written(), points, tiling.channels_out});
}

class Tiler {
 public:
  Tiler(const Network& network, const Machine& machine) : machine_(machine), exact_(weights_before_ties(network)) {}

  std::optional<Port> operator()(Pass& pass, const Layer& layer) {
    std::optional<Tiling> tiling = layer.type == "Convolution" ? describe(pass, layer) : std::nullopt;
    if (!tiling || exact_.contains(pass.layer(layer.inputs[1]).data.data())) return pixels_.follow(pass, layer);
    if (const std::optional<Port> merged = merge_upsampling(pass, pixels_, layer, *tiling, machine_)) {
      has_tiled_ = true;
      return merged;
    }
    tiling = fastest_tiling(*tiling, machine_);
    if (!tiling) return pixels_.follow(pass, layer);

    has_tiled_ = true;
    Port tiles = pixels_.take(pass, layer.inputs.front(), tiling->sources(), layer.name);
    tiles = reshaped(pass, tiles, {tiling->tiles_read(), tiling->points(), tiling->channels_in});
    tiles = transformed_tiles(pass, tiling->input_transform(), tiles, layer.name);
    tiles = multiplied(pass, tiles, layer, *tiling);
    tiles = transformed_tiles(pass, tiling->output_transform(), tiles, layer.name);
    return pixels_.image_of(pass, {tiles, std::make_shared<const Ints>(tiling->places())}, layer.outputs.front());
  }

  bool has_tiled() const { return has_tiled_; }

 private:
  Machine machine_;
  bool has_tiled_ = false;
  std::set<const std::byte*> exact_;
  Pixels pixels_;
};

}  // namespace

bool tile_convolutions(Network& network, const Machine& machine) {
  Tiler tiler(network, machine);
  Pass::run(network, std::array{Rule(std::ref(tiler))});
  if (tiler.has_tiled()) keep_pooling_channels_last(network);
  return tiler.has_tiled();
}

}  // namespace ovb::rewrite
