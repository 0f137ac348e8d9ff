#include "precision/weights.h"

#include <algorithm>
#include <cmath>

namespace ovb::precision {
namespace {

constexpr int kLargestWeight = 127;

// To the nearest integer, for values below 2^22. Unlike std::round, it vectorises.
float nearest(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

Range extremes(std::span<const float> values) {
  return range_of(row_major(DType::f32, Ints{std::ssize(values)}, const_cast<float*>(values.data())));
}

// The plugin's kernels take the reciprocals of scales, so a row of zeros must not have a tiny one.
float scale_for(double extent, int steps) { return extent > 1e-30 ? static_cast<float>(extent / steps) : 1e-8F; }

// Gives the scale.
float round_row(std::span<const float> row, int largest, int8_t* out) {
  const float scale = scale_for(extremes(row).magnitude(), largest);
  const float inverse = 1 / scale;
  std::ranges::transform(row, out, [=](float weight) { return static_cast<int8_t>(nearest(weight * inverse)); });
  return scale;
}

// Neighbouring pixels are alike, so the errors of a kernel's taps matter most through their sum. This rounds the
// closest calls the other way until that sum is within half a step.
void balance(std::span<const float> kernel, float scale, int largest, int8_t* rounded) {
  const auto error = [&](size_t i) { return static_cast<float>(rounded[i]) - kernel[i] / scale; };
  float sum = 0;
  for (size_t i = 0; i < kernel.size(); ++i) sum += error(i);
  const int direction = sum > 0 ? -1 : 1;
  for (auto flips = static_cast<int>(nearest(std::abs(sum))); flips > 0; --flips) {
    size_t worst = 0;
    for (size_t i = 1; i < kernel.size(); ++i)
      if (static_cast<float>(direction) * (error(i) - error(worst)) < 0) worst = i;
    rounded[worst] = static_cast<int8_t>(std::clamp(rounded[worst] + direction, -largest, largest));
  }
}

PackedWeights empty_int8(const Site& site) {
  return {Bytes(site.weights.size() / sizeof(float)), Bytes(static_cast<size_t>(site.rows) * sizeof(float))};
}

// A zero point would slow the plugin's kernel by a quarter. In its place, the scale has a sign, so that the largest
// weight of a group can take the one level that has no opposite.
PackedWeights pack_nibbles(const Site& site, size_t length) {
  const std::span<const float> weights = site.weights.as<const float>();
  const size_t groups = weights.size() / length;
  const PackedWeights packed{.values = Bytes(weights.size() / 2),
                             .scales = Bytes(groups * sizeof(float)),
                             .groups = site.channels / static_cast<int64_t>(length),
                             .nibbles = true};
  uint8_t* out = packed.values.as<uint8_t>().data();
  for (size_t group = 0; group < groups; ++group) {
    const std::span<const float> values = weights.subspan(group * length, length);
    const auto [low, high] = std::ranges::minmax(values);
    const float scale = packed.scales.as<float>()[group] = -low > high ? scale_for(-low, 8) : -scale_for(high, 8);
    const auto nibble = [inverse = 1 / scale](float value) {
      return std::min(static_cast<int>(nearest(value * inverse)), 7) & 15;
    };
    for (size_t i = 0; i < length; i += 2)
      *out++ = static_cast<uint8_t>(nibble(values[i]) | nibble(values[i + 1]) << 4);
  }
  return packed;
}

}  // namespace

// A depthwise kernel has no pairs of channels to add.
int largest_int8_weight(const Site& site) { return site.is_depthwise() ? kLargestWeight : kLargestSafeWeight; }

PackedWeights pack_for_int8(const Site& site, const Grid& grid) {
  PackedWeights packed = empty_int8(site);
  packed.correction = Bytes(packed.scales.size());
  const auto taps = static_cast<size_t>(site.taps);
  const size_t length = site.row(0).size();
  const int largest = largest_int8_weight(site);

  // For each element of each group's rows.
  std::vector<float> damping;
  std::vector<double> mean;
  std::vector<double> quantized_mean;
  for (size_t c = 0; c < grid.gain.size(); ++c) {
    damping.insert(damping.end(), taps, 1 / grid.gain[c]);
    mean.insert(mean.end(), taps, grid.mean[c]);
    quantized_mean.insert(quantized_mean.end(), taps, (grid.mean[c] - grid.shift[c]) * grid.gain[c]);
  }

  std::vector<float> damped(length);
  for (size_t index = 0; std::cmp_less(index, site.rows); ++index) {
    const std::span<const float> row = site.row(static_cast<int64_t>(index));
    const size_t first = static_cast<size_t>(site.first_channel(static_cast<int64_t>(index))) * taps;
    int8_t* rounded = packed.values.as<int8_t>().data() + index * length;
    std::ranges::transform(row, std::span(damping).subspan(first, length), damped.begin(), std::multiplies());
    const float scale = packed.scales.as<float>()[index] = round_row(damped, largest, rounded);
    for (size_t i = 0; taps > 1 && i < length; i += taps)
      balance(std::span(damped).subspan(i, taps), scale, largest, rounded + i);

    double correction = 0;
    for (size_t i = 0; i < length; ++i)
      correction += row[i] * mean[first + i] - rounded[i] * double{scale} * quantized_mean[first + i];
    packed.correction.as<float>()[index] = static_cast<float>(correction);
  }
  return packed;
}

PackedWeights pack_alone(const Site& site, Precision precision) {
  if (precision == Precision::int4_weights && site.kind == Site::Kind::linear) {
    for (const int64_t length : {64, 32})
      if (site.channels % length == 0) return pack_nibbles(site, static_cast<size_t>(length));
  }
  const PackedWeights packed = empty_int8(site);
  for (size_t index = 0; std::cmp_less(index, site.rows); ++index) {
    const std::span<const float> row = site.row(static_cast<int64_t>(index));
    packed.scales.as<float>()[index] =
        round_row(row, kLargestWeight, packed.values.as<int8_t>().data() + index * row.size());
  }
  return packed;
}

}  // namespace ovb::precision
