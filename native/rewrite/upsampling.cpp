// Along each axis, the outputs 2j - 1 and 2j both read the small image at j - 1 and j. So position j of the merged
// convolution gives both, as two phases, and there are four for the two axes.
#include "rewrite/upsampling.h"

#include <algorithm>

#include "rewrite/combination.h"
#include "rewrite/layers.h"

namespace ovb::rewrite {
namespace {

constexpr int64_t kPhases = 4;
constexpr int64_t kTaps = 9;
// Padding hides the bias from the border, so it enters as a channel of ones. More keep the rows whole vectors.
constexpr int64_t kBiasChannels = 8;
constexpr double kLeastGain = 1.07;

// A transposed convolution whose 2x2 windows touch, and which nothing else reads.
struct Doubling {
  Port image;
  std::span<const float> weights;  // [channels in, channels out, 2, 2]
  std::span<const float> bias;
  int64_t channels_in = 0;
  int64_t channels_out = 0;

  int64_t channels_read() const { return channels_in + (bias.empty() ? 0 : kBiasChannels); }
};

std::optional<Doubling> doubling_at(const Pass& pass, Port port) {
  const Size channels = pass.type(port).shape[1];
  std::span<const float> bias;
  if (const Layer* add = pass.match_sole(port, "Add")) {
    bias = pass.floats(add->inputs[1]);
    if (bias.empty() || pass.type(add->inputs[1]).shape != Shape{1, channels, 1, 1}) return std::nullopt;
    if (pass.type(add->inputs.front()).shape != pass.type(port).shape) return std::nullopt;
    port = add->inputs.front();
  }
  const Layer* layer = pass.match_sole(port, "ConvolutionBackpropData");
  if (layer == nullptr || pass.floats(layer->inputs[1]).empty()) return std::nullopt;
  const Size channels_in = pass.type(layer->inputs.front()).shape[1];
  const auto is_zero = [&](const char* name) { return attribute(*layer, name) == "0,0"; };
  const bool doubles = pass.type(layer->inputs[1]).shape == Shape{channels_in, channels, 2, 2} &&
                       attribute(*layer, "strides") == "2,2" && attribute(*layer, "dilations") == "1,1" &&
                       is_zero("pads_begin") && is_zero("pads_end") && is_zero("output_padding");
  if (!doubles) return std::nullopt;
  return Doubling{layer->inputs.front(), pass.floats(layer->inputs[1]), bias, channels_in.value(), channels.value()};
}

bool pays(const Tiling& convolution, const Doubling& doubling, const Machine& machine) {
  const auto of_small_image = [&](int64_t in, int64_t out, int64_t kernel) {
    Tiling result{convolution.batch, in, kPhases * out, {}};
    std::ranges::transform(convolution.axes, result.axes.begin(), [&](const Axis& axis) {
      return Axis{axis.input / 2, (axis.input / 2) + kernel - 1, kernel, 1, kernel - 1};
    });
    return least_cost(result, machine);
  };
  Tiling rest = convolution;
  rest.channels_in -= doubling.channels_out;
  const auto results = static_cast<double>(rest.batch * rest.channels_out * rest.axes[0].output * rest.axes[1].output);
  const double merged = of_small_image(doubling.channels_read(), convolution.channels_out, 2) +
                        (rest.channels_in > 0 ? least_cost(rest, machine) : 0) + moving_cost(results, machine);
  return merged * kLeastGain <
         of_small_image(doubling.channels_in, doubling.channels_out, 1) + least_cost(convolution, machine);
}

// [phases, channels out, channels read]
std::vector<float> by_phase(const Doubling& doubling) {
  const int64_t length = doubling.channels_read();
  std::vector<float> result(kPhases * doubling.channels_out * length);
  for (int64_t phase = 0; phase < kPhases; ++phase) {
    for (int64_t out = 0; out < doubling.channels_out; ++out) {
      float* row = &result[((phase * doubling.channels_out) + out) * length];
      for (int64_t in = 0; in < doubling.channels_in; ++in)
        row[in] = doubling.weights[(((in * doubling.channels_out) + out) * kPhases) + phase];
      if (!doubling.bias.empty()) row[doubling.channels_in] = doubling.bias[out];
    }
  }
  return result;
}

// [phases * filters, channels read, 2, 2]. The doubled image's channels start at `first` in the kernel.
Port merged_weights(Pass& pass, Port kernel, int64_t first, const Doubling& doubling) {
  const int64_t filters = pass.type(kernel).shape[0].value();
  const int64_t channels = pass.type(kernel).shape[1].value();
  const int64_t length = doubling.channels_read();
  const std::span<const float> weights = pass.floats(kernel);
  const std::vector<float> phases = by_phase(doubling);
  const Bytes data(kPhases * filters * length * 4 * sizeof(float));
  std::ranges::fill(data.as<float>(), 0.0F);
  std::vector<float> factors(doubling.channels_out);
  std::vector<float> row(length);
  for (int64_t phase = 0; phase < kPhases; ++phase) {
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      const int64_t y = (phase / 2) + (tap / 3);  // In the 4x4 pixels that the small 2x2 become.
      const int64_t x = (phase % 2) + (tap % 3);
      const auto rows = std::span(phases).subspan(((y % 2 * 2) + (x % 2)) * doubling.channels_out * length);
      for (int64_t filter = 0; filter < filters; ++filter) {
        for (int64_t i = 0; i < doubling.channels_out; ++i)
          factors[i] = weights[(((filter * channels) + first + i) * kTaps) + tap];
        weigh_rows(factors, rows, row);
        float* target = &data.as<float>()[(((phase * filters) + filter) * length * 4) + (y / 2 * 2) + (x / 2)];
        for (int64_t i = 0; i < length; ++i) target[i * 4] += row[i];
      }
    }
  }
  return pass.constant({DType::f32, {kPhases * filters, length, 2, 2}}, data, pass.layer(kernel).name);
}

Port without_channels(Pass& pass, Port kernel, int64_t first, int64_t count) {
  PortType type = pass.type(kernel);
  const int64_t length = type.shape[1].value() * kTaps;
  type.shape[1] = type.shape[1] - count;
  const Bytes data(element_count(type.shape).value() * sizeof(float));
  float* target = data.as<float>().data();
  for (auto rest = pass.floats(kernel); !rest.empty(); rest = rest.subspan(length)) {
    target = std::ranges::copy(rest.first(first * kTaps), target).out;
    target = std::ranges::copy(rest.first(length).subspan((first + count) * kTaps), target).out;
  }
  return pass.constant(std::move(type), data, pass.layer(kernel).name);
}

Port with_ones(Pass& pass, Port image) {
  Shape shape = pass.type(image).shape;
  shape[1] = kBiasChannels;
  const Bytes data(element_count(shape).value() * sizeof(float));
  std::ranges::fill(data.as<float>(), 1.0F);
  return joined(pass, {image, pass.constant({DType::f32, shape, {1, 1}}, data, "ones")}, 1);
}

// Each row of phases is four rows of the large image, so no element moves.
Port interleaved(Pass& pass, Pixels& pixels, Port phases, const PortType& result) {
  const Rows rows = pixels.rows_of(pass, phases);
  const int64_t height = result.shape[2].value();
  const int64_t width = result.shape[3].value();
  Ints places;
  for (int64_t image = 0; image < result.shape[0].value(); ++image) {
    for (int64_t y = 1; y <= height; ++y) {
      for (int64_t x = 1; x <= width; ++x) {
        const int64_t pixel = (((image * ((height / 2) + 1)) + (y / 2)) * ((width / 2) + 1)) + (x / 2);
        places.push_back((rows.row_of(pixel) * kPhases) + (y % 2 * 2) + (x % 2));
      }
    }
  }
  const Shape shape{floor_div(element_count(pass.type(rows.port).shape), result.shape[1]), result.shape[1]};
  return pixels.image_of(pass, {reshaped(pass, rows.port, shape), std::make_shared<const Ints>(std::move(places))},
                         result);
}

}  // namespace

std::optional<Port> merge_upsampling(Pass& pass, Pixels& pixels, const Layer& layer, const Tiling& convolution,
                                     const Machine& machine) {
  const auto keeps_size = [](const Axis& axis) {
    return axis.kernel == 3 && axis.dilation == 1 && axis.padding == 1 && axis.output == axis.input;
  };
  const Port input = layer.inputs.front();
  if (!std::ranges::all_of(convolution.axes, keeps_size) || pass.match_sole(input, pass.layer(input).type) == nullptr)
    return std::nullopt;

  std::vector<Port> parts = pixels.parts_of(pass, input);
  std::optional<Doubling> doubling;
  int64_t first = 0;
  auto part = parts.begin();
  for (; part != parts.end(); first += pass.type(*part++).shape[1].value()) {
    doubling = doubling_at(pass, *part);
    if (doubling) break;
  }
  if (!doubling || !pays(convolution, *doubling, machine)) return std::nullopt;
  parts.erase(part);

  const PortType& result = layer.outputs.front();
  const Reach padded{{1, 1}, {1, 1}};
  const Port kernel = layer.inputs[1];
  const Port small = doubling->bias.empty() ? doubling->image : with_ones(pass, doubling->image);
  const Port phases =
      convolved(pass, small, merged_weights(pass, kernel, first, *doubling), padded, result.range, layer.name);
  const Port share = interleaved(pass, pixels, phases, result);
  if (parts.empty()) return share;
  const Port rest =
      convolved(pass, joined(pass, parts, 1), without_channels(pass, kernel, first, doubling->channels_out), padded,
                result.range, layer.name);
  return pass.add({"Add", 1, {rest, share}, {{"auto_broadcast", "numpy"}}, {result}, layer.name});
}

}  // namespace ovb::rewrite
