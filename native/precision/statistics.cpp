#include "precision/statistics.h"

#include <algorithm>
#include <cmath>

#include "lower/ops/arithmetic.h"

namespace ovb::precision {
namespace {

constexpr size_t kGroups = 32;
constexpr size_t kGroupsPerCall = 8;
// A group is an outlier if it reaches this many times as far as three groups in four do.
constexpr float kFence = 3;

float reach(const Channels& values) { return std::max(-std::ranges::min(values.low), std::ranges::max(values.high)); }

template <class Mean>
void merge(Channels& into, std::span<const float> lows, std::span<const float> highs, std::span<const Mean> means,
           double count) {
  if (into.count == 0) {
    into = {{lows.begin(), lows.end()}, {highs.begin(), highs.end()}, {means.begin(), means.end()}, count};
    return;
  }
  into.count += count;
  const double share = count / into.count;
  for (size_t c = 0; c < lows.size(); ++c) {
    into.low[c] = std::min(into.low[c], lows[c]);
    into.high[c] = std::max(into.high[c], highs[c]);
    into.mean[c] += (means[c] - into.mean[c]) * share;
  }
}

}  // namespace

void Channels::add(std::span<const float> lows, std::span<const float> highs, std::span<const float> means,
                   double values) {
  merge(*this, lows, highs, means, values);
}

void Channels::add(const Channels& other) { merge<double>(*this, other.low, other.high, other.mean, other.count); }

void History::add(Channels samples) {
  if (added_ < kGroups)
    groups_.push_back(std::move(samples));
  else
    groups_[added_ % kGroups].add(samples);
  ++added_;
}

Channels History::without_outliers() const {
  std::vector<float> reaches(groups_.size());
  std::ranges::transform(groups_, reaches.begin(), reach);
  std::ranges::sort(reaches);
  const float usual = reaches.at((reaches.size() - 1) * 3 / 4);
  Channels all;
  for (const Channels& group : groups_)
    if (usual == 0 || reach(group) <= kFence * usual) all.add(group);
  return all;
}

Observer::Observer(const Survey& survey) {
  lower::Builder builder;
  Network& network = builder.network() = survey.network;
  builder.begin_node(0, "calibration");
  const Shape first = network.inputs.empty() ? Shape() : network.type(network.inputs[0].port).shape;
  std::map<std::pair<Port, int64_t>, size_t> positions;
  const auto watch = [&](Key key, Port port, int64_t channel_axis, int64_t channels) {
    const lower::Value x(builder, port);
    const int64_t axis = x.axis(channel_axis);
    const auto [position, is_new] = positions.try_emplace({x.port(), axis}, watched_.size());
    if (is_new) {
      // The samples of a batch stay apart. Rows that are tokens do not: a rare token with large values is no outlier.
      const bool is_batched = !first.empty() && x.size(0) == first[0];
      Ints dims;
      double count = 1;
      for (int64_t dim = is_batched ? 1 : 0; dim < x.rank(); ++dim) {
        if (dim == axis) continue;
        dims.push_back(dim);
        count *= static_cast<double>(x.size(dim).hint());
      }
      for (const auto reduce : {lower::amin, lower::amax, lower::mean}) {
        const Port reduced = reduce(x, dims, false).port();
        network.outputs.push_back({"observed", reduced});
      }
      watched_.push_back({{}, static_cast<size_t>(channels), count});
    }
    watched_[position->second].keys.push_back(key);
  };
  for (const Site& site : survey.sites) {
    const Port input = network.layers[static_cast<size_t>(site.layer)].inputs[0];
    if (site.has_activations()) watch(site.key, input, site.channel_axis(), site.groups * site.channels);
  }
  for (const Tail& tail : survey.tails) {
    const int64_t axis = survey.sites[tail.site].channel_axis();
    watch(tail.key, tail.port, axis, lower::Value(builder, tail.port).size(axis).value());
  }
  network_ = std::move(network);
}

void Observer::record(std::span<const runtime::Result> added_outputs, Statistics& statistics) const {
  for (size_t i = 0; i < watched_.size(); ++i) {
    const auto& [keys, channels, count] = watched_[i];
    const std::span<const runtime::Result> reduced = added_outputs.subspan(3 * i, 3);
    const size_t samples = static_cast<size_t>(element_count(reduced[0].tensor)) / channels;
    std::vector<Channels> groups(std::min(samples, kGroupsPerCall));
    for (size_t sample = 0; sample < samples; ++sample) {
      const auto part = [&](size_t which) {
        return reduced[which].memory.as<const float>().subspan(sample * channels, channels);
      };
      if (std::ranges::all_of(part(2), [](float mean) { return std::isfinite(mean); }))
        groups[sample * groups.size() / samples].add(part(0), part(1), part(2), count);
    }
    for (const Channels& group : groups)
      if (group.count > 0)
        for (const Key key : keys) statistics[key].add(group);
  }
}

}  // namespace ovb::precision
