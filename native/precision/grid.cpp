#include "precision/grid.h"

#include <algorithm>
#include <cmath>

#include "precision/weights.h"

namespace ovb::precision {
namespace {

// The extremes of few values fall short of those to come, so a channel's range is widened by this over their root.
constexpr double kMargin = 8;
// The pixels of an image are many, but alike.
constexpr double kLeastMarginOfPixels = 0.5;
// A feature may stay quiet until a rare token comes.
constexpr double kLeastMarginOfFeatures = 2;
// Ranges for each channel clip more often than one for all, so they must remove at least this share of the noise.
constexpr double kLeastGain = 0.2;
constexpr int64_t kSampledRows = 64;

// The values that each channel must be able to take.
struct Needs {
  std::vector<float> low;
  std::vector<float> high;
  std::vector<float> width;  // Of the grid that would hold them.
  float least = 0;           // Of all channels.
  float widest = 0;          // The width of one grid for all channels.
};

enum class Form : uint8_t { positive, symmetric, shifted };

float width_of(Form form, float low, float high) {
  if (form == Form::symmetric) return std::max(-low / 128, high / 127) * 255;
  return form == Form::positive ? high : high - low;
}

Needs needs_of(const Channels& seen, Form form, double least_margin) {
  Needs needs;
  needs.least = std::ranges::min(seen.low);
  const float greatest = std::ranges::max(seen.high);
  needs.widest = width_of(form, needs.least, greatest);
  if (needs.widest < 1e-30F) needs.widest = 1;  // Any grid holds a constant.
  const auto margin = static_cast<float>(std::max(kMargin / std::sqrt(seen.count), least_margin));
  std::vector<float> spans(seen.low.size());
  std::ranges::transform(seen.high, seen.low, spans.begin(), std::minus());
  std::ranges::sort(spans);
  const float lively = spans[(spans.size() - 1) * 9 / 10];  // A channel that calibration found quiet may not stay so.
  for (size_t c = 0; c < seen.low.size(); ++c) {
    const float room = margin * std::max(seen.high[c] - seen.low[c], lively) / 2;
    needs.low.push_back(std::max(seen.low[c] - room, needs.least));
    needs.high.push_back(std::min(seen.high[c] + room, greatest));
    needs.width.push_back(std::max(width_of(form, needs.low[c], needs.high[c]), needs.widest / 256));
  }
  return needs;
}

// Calls `visit` with evenly spaced rows of each reader, the first channel of each, and how many rows each stands for.
template <class Visit>
void each_sampled_row(std::span<const Site* const> readers, const Visit& visit) {
  for (const Site* site : readers) {
    const int64_t stride = std::max<int64_t>(site->rows / site->groups / kSampledRows, 1);
    for (int64_t row = 0; row < site->rows; row += stride)
      visit(*site, site->row(row), static_cast<size_t>(site->first_channel(row)), static_cast<double>(stride));
  }
}

std::vector<float> largest_weights(std::span<const Site* const> readers, size_t channels) {
  std::vector<float> largest(channels);
  each_sampled_row(readers, [&](const Site& site, std::span<const float> row, size_t first, double /*rows*/) {
    for (size_t i = 0; i < row.size(); ++i) {
      float& most = largest[first + i / static_cast<size_t>(site.taps)];
      most = std::max(most, std::abs(row[i]));
    }
  });
  const float least = std::max(std::ranges::max(largest) / 100, 1e-30F);
  for (float& most : largest) most = std::max(most, least);
  return largest;
}

// As SmoothQuant does, this moves a share of the spread between the channels from the activations to the weights.
std::vector<float> smoothed(const Needs& needs, const std::vector<float>& largest, float strength) {
  std::vector<float> widths;
  float stretch = 0;
  for (size_t c = 0; c < largest.size(); ++c) {
    widths.push_back(std::pow(needs.width[c], strength) / std::pow(largest[c], 1 - strength));
    stretch = std::max(stretch, needs.width[c] / widths[c]);
  }
  for (float& width : widths) width *= stretch;
  return widths;
}

// What rounding both the activations and the weights adds to the squares of the readers' results, up to a factor.
double noise(const std::vector<float>& widths, const Channels& seen, std::span<const Site* const> readers) {
  constexpr double kDeviationsInRange = 10;
  double total = 0;
  each_sampled_row(readers, [&](const Site& site, std::span<const float> row, size_t first, double rows) {
    double squares = 0;
    double largest = 0;
    double variance = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t c = first + i / static_cast<size_t>(site.taps);
      const double weight = std::abs(row[i]) * widths[c];
      const double deviation = (seen.high[c] - seen.low[c]) / kDeviationsInRange / widths[c];
      squares += weight * weight;
      largest = std::max(largest, weight);
      variance += deviation * deviation;
    }
    const double weight_step = largest / largest_int8_weight(site);
    total += rows * (squares / (255 * 255) + weight_step * weight_step * variance);
  });
  return total;
}

}  // namespace

bool Grid::has_gain() const {
  return std::ranges::any_of(gain, [](float value) { return value != 1; });
}

bool Grid::has_shift() const {
  return std::ranges::any_of(shift, [](float value) { return value != 0; });
}

Grid choose_grid(const Channels& seen, std::span<const Site* const> readers, bool keeps_values) {
  // A shift makes the tensor unsigned, which the kernels are built for, but padding would not be shifted with it.
  const bool may_shift = !keeps_values && std::ranges::none_of(readers, &Site::padded);
  const Form form = std::ranges::min(seen.low) >= 0 ? Form::positive : may_shift ? Form::shifted : Form::symmetric;
  const Needs needs =
      needs_of(seen, form, readers[0]->kind == Site::Kind::linear ? kLeastMarginOfFeatures : kLeastMarginOfPixels);
  const size_t channels = seen.low.size();

  std::vector<float> widths(channels, needs.widest);
  bool is_uniform = true;
  if (!keeps_values) {
    const std::vector<float> largest = largest_weights(readers, channels);
    double least_noise = (1 - kLeastGain) * noise(widths, seen, readers);
    for (const float strength : {0.25F, 0.5F, 0.75F, 1.0F}) {
      std::vector<float> candidate = smoothed(needs, largest, strength);
      const double found = noise(candidate, seen, readers);
      if (!(found < least_noise)) continue;
      least_noise = found;
      widths = std::move(candidate);
      is_uniform = false;
    }
  }

  Grid grid{.step = needs.widest / 255, .is_signed = form == Form::symmetric, .mean = seen.mean};
  for (size_t c = 0; c < channels; ++c) {
    grid.gain.push_back(needs.widest / widths[c]);
    const float start = is_uniform ? needs.least : (needs.low[c] + needs.high[c] - widths[c]) / 2;
    grid.shift.push_back(form == Form::shifted ? start : 0);
  }
  return grid;
}

}  // namespace ovb::precision
