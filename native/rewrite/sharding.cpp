#include "rewrite/sharding.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "rewrite/layers.h"
#include "rewrite/rules.h"
#include "rewrite/stripes.h"
#include "write/survey.h"

namespace ovb::rewrite {
namespace {

// Costs are in multiplications, like write::estimate_work. They were fitted on two cores.
constexpr double kCostOfSharedElement = 5;   // What it adds to a layer that all cores work on.
constexpr double kCostOfHandedElement = 12;  // From a shard to the rest.
constexpr double kCostOfWaking = 5e6;
constexpr double kLeastGain = 1.02;
constexpr int64_t kMostStreams = 8;  // Each has its own kernels to compile, and its own gradients to add.
constexpr int64_t kCachedElements = 1 << 21;
constexpr int64_t kLeastSamples = 4;  // Of a shard that takes turns. Each turn reads all the weights.
constexpr int64_t kMostTurns = 32;

Port append(Network& network, Layer layer) {
  network.layers.push_back(std::move(layer));
  return {static_cast<int32_t>(network.layers.size() - 1), 0};
}

Port append_sizes(Network& network, const Shape& sizes) {
  const Bytes data(sizes.size() * sizeof(int64_t));
  std::ranges::transform(sizes, data.as<int64_t>().begin(), &Size::value);
  return append(network, {.type = "Const", .outputs = {{DType::i64, {std::ssize(sizes)}}}, .data = data});
}

Port append_reshape(Network& network, Port x, const Shape& shape) {
  PortType type = network.type(x);
  type.shape = shape;
  const std::string name = network.layers[x.layer].name;
  return append(network, {"Reshape", 1, {x, append_sizes(network, shape)}, {{"special_zero", false}}, {type}, name});
}

// Sorts each layer into those that every shard runs on its stripes, and the rest. A layer that reads nothing of the
// batch goes into both networks, where it is dropped if nothing needs it.
class Sharder {
 public:
  Sharder(const Network& network, const BatchAxes& batched, int64_t count)
      : network_(&network), count_(count), places_(network.layers.size()) {
    number_ = append(each_, {.type = "Parameter", .outputs = {{DType::i32, {1}}}, .name = "shard"});
    std::map<size_t, int64_t> axes;  // By layer.
    for (const auto& [input, axis] : batched) axes[network.inputs.at(input).port.layer] = axis;
    const std::vector<bool> live = write::live_layers(network);
    for (size_t i = 0; i < live.size(); ++i) {
      if (live[i] || network.layers[i].type == "Parameter") place(i);
      if (!axes.contains(i)) continue;
      const Port seed{static_cast<int32_t>(i), 0};
      const Stripes stripes{axes[i], network.type(seed).shape.at(axes[i]).value() / count};
      places_[i] = {cut(seed, stripes).layer, places_[i].rest, stripes};
    }
    for (const Network::End& output : network.outputs) rest_.outputs.push_back({output.name, in_rest(output.port)});
  }

  // The time that a run should take, as a share of the time without shards.
  double cost(int64_t threads) const {
    const auto cores = static_cast<double>(threads);
    const double sharded = (write::estimate_work(each_) * static_cast<double>(count_) + write::estimate_work(rest_));
    return (sharded / cores + kCostOfHandedElement * handed_ + kCostOfWaking) /
           ((write::estimate_work(*network_) + kCostOfSharedElement * striped_) / cores);
  }

  Shards finish(int64_t streams) && {
    Shards shards{count_, streams, with_inputs(std::move(each_), &Place::each),
                  with_inputs(std::move(rest_), &Place::rest)};
    shards.each.network.inputs.push_back({"shard", number_});
    for (int64_t shard = 0; shard < count_; ++shard) {
      for (const std::vector<Port>& copies : received_)
        shards.rest.network.inputs.push_back({text("part_", shards.rest.network.inputs.size()), copies[shard]});
    }
    for (Network* part : {&shards.each.network, &shards.rest.network}) {
      part->arithmetic = network_->arithmetic;
      Pass::run(*part, std::array{separate_kernels()});
    }
    return shards;
  }

 private:
  // Where a layer of the original went.
  struct Place {
    int32_t each = -1;
    int32_t rest = -1;
    std::optional<Stripes> stripes = {};
    std::string_view join = {};

    bool needs_all_shards() const { return each < 0 || !join.empty(); }
  };

  Shards::Part with_inputs(Network part, int32_t Place::* side) const {
    const std::vector<bool> live = write::live_layers(part);
    std::vector<size_t> used;
    for (size_t i = 0; i < network_->inputs.size(); ++i) {
      const Network::End& input = network_->inputs[i];
      const int32_t layer = parameters_.at(input.port.layer).*side;
      if (!live[layer]) continue;
      part.inputs.push_back({input.name, {layer, 0}});
      used.push_back(i);
    }
    return {std::move(part), used};
  }

  void place(size_t index) {
    const Layer& layer = network_->layers[index];
    Place& place = places_[index];
    const auto source = [&](Port port) -> const Place& { return places_[port.layer]; };
    const auto lead = std::ranges::find_if(layer.inputs, [&](Port port) { return source(port).stripes.has_value(); });
    const bool is_late = std::ranges::any_of(layer.inputs, [&](Port port) { return source(port).needs_all_shards(); });
    if (!is_late && lead != layer.inputs.end()) {
      const auto division = divide(*network_, layer, lead - layer.inputs.begin(), *source(*lead).stripes, count_);
      const auto suits = [&](Port port, const std::optional<Stripes>& wanted) {
        return !source(port).stripes || source(port).stripes == wanted;
      };
      if (division && std::ranges::equal(layer.inputs, division->inputs, suits)) {
        place = {add_divided(layer, *division).layer, -1, division->results, division->join};
        return;
      }
    }
    Layer copy = layer;
    if (!is_late && lead == layer.inputs.end()) {
      std::ranges::transform(layer.inputs, copy.inputs.begin(), [&](Port port) { return in_each(port); });
      place.each = append(each_, copy).layer;
    }
    std::ranges::transform(layer.inputs, copy.inputs.begin(), [&](Port port) { return in_rest(port); });
    place.rest = append(rest_, std::move(copy)).layer;
    if (layer.type == "Parameter") parameters_[static_cast<int32_t>(index)] = place;
  }

  Port add_divided(Layer layer, const Division& division) {
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      Port& port = layer.inputs[i];
      port = division.inputs[i] && !places_[port.layer].stripes ? cut(port, *division.inputs[i]) : in_each(port);
    }
    if (!division.results) return append(each_, std::move(layer));
    for (PortType& type : layer.outputs) {
      striped_ += static_cast<double>(elements_from(type.shape, 0));
      type = share_of(type, *division.results);
    }
    if (layer.type == "Reshape" || layer.type == "Broadcast")
      layer.inputs[1] = append_sizes(each_, layer.outputs.front().shape);
    return append(each_, std::move(layer));
  }

  PortType share_of(PortType type, Stripes stripes) const {
    type.shape[stripes.axis] = type.shape[stripes.axis].value() / count_;
    return type;
  }

  // [turns, shards, the elements of one stripe]
  static Shape by_stripe(const Shape& shape, Stripes stripes, int64_t shards) {
    const int64_t run = stripes.width * elements_from(shape, stripes.axis + 1);
    return {elements_from(shape, 0) / run / shards, shards, run};
  }

  Port in_each(Port port) const { return {places_[port.layer].each, port.index}; }

  // A shard's stripes of a value that it has whole.
  Port cut(Port port, Stripes stripes) {
    const Layer& source = network_->layers[port.layer];
    const PortType share = share_of(network_->type(port), stripes);
    if (source.type == "Broadcast" && source.inputs.size() == 2) {
      const Shape& small = network_->type(source.inputs[0]).shape;
      const int64_t axis = stripes.axis - std::ssize(share.shape) + std::ssize(small);
      if (axis < 0 || small[axis] == 1) {
        const std::vector inputs{in_each(source.inputs[0]), append_sizes(each_, share.shape)};
        return append(each_, {source.type, source.opset, inputs, source.attributes, {share}, source.name});
      }
    }
    const Port all = append_reshape(each_, in_each(port), by_stripe(network_->type(port).shape, stripes, count_));
    const PortType own{share.dtype, by_stripe(share.shape, stripes, 1), share.range};
    const Layer gather{"Gather", 8, {all, number_, append_sizes(each_, {1})}, {{"batch_dims", 0}}, {own}, source.name};
    return append_reshape(each_, append(each_, gather), share.shape);
  }

  // The whole value, which is joined from what the shards hand over if it is theirs.
  Port in_rest(Port port) {
    const Place& place = places_[port.layer];
    if (place.rest >= 0) return {place.rest, port.index};
    if (const auto known = joined_.find(port); known != joined_.end()) return known->second;

    const PortType& whole = network_->type(port);
    const std::string& name = network_->layers[port.layer].name;
    PortType share = each_.type(in_each(port));
    share.range = {};
    each_.outputs.push_back({text("part_", each_.outputs.size()), in_each(port)});
    handed_ += static_cast<double>(elements_from(share.shape, 0) * count_);
    std::vector<Port> parts(count_);
    for (Port& part : parts) part = append(rest_, {.type = "Parameter", .outputs = {share}, .name = name});
    received_.push_back(parts);

    Port all = parts.front();
    if (place.stripes) {
      for (Port& part : parts) part = append_reshape(rest_, part, by_stripe(share.shape, *place.stripes, 1));
      const PortType stacked{whole.dtype, by_stripe(whole.shape, *place.stripes, count_), whole.range};
      all = append_reshape(rest_, append(rest_, {"Concat", 1, parts, {{"axis", 1}}, {stacked}, name}), whole.shape);
    } else {
      for (const Port part : std::span(parts).subspan(1))
        all = append(rest_, {std::string(place.join), 1, {all, part}, {{"auto_broadcast", "numpy"}}, {whole}, name});
    }
    return joined_[port] = all;
  }

  const Network* network_;
  int64_t count_;
  std::vector<Place> places_;
  std::map<int32_t, Place> parameters_;  // Before the batch is cut.
  std::map<Port, Port> joined_;
  std::vector<std::vector<Port>> received_;  // For each output of a shard, the inputs of the rest that take it.
  Network each_;
  Network rest_;
  Port number_;
  double striped_ = 0;  // Elements that the shards write.
  double handed_ = 0;
};

int64_t largest_image(const Network& network) {
  int64_t largest = 0;
  for (const Layer& layer : network.layers) {
    if (layer.type == "Convolution") largest = std::max(largest, elements_from(layer.outputs.front().shape, 0));
  }
  return largest;
}

int64_t turns_for(int64_t samples) {
  int64_t turns = std::clamp<int64_t>(samples / kLeastSamples, 1, kMostTurns);
  while (samples % turns != 0) --turns;
  return turns;
}

}  // namespace

std::optional<Shards> shard(const Network& network, const BatchAxes& batched, int64_t threads) {
  const auto is_fixed = [](const Layer& layer) {
    return std::ranges::all_of(layer.outputs, [](const PortType& type) { return is_static(type.shape); });
  };
  if (batched.empty() || !std::ranges::all_of(network.layers, is_fixed)) return {};
  const auto& [input, axis] = *batched.begin();
  const int64_t batch = network.type(network.inputs.at(input).port).shape.at(axis).value();
  // Convolutions by constants, and all that the plugin fuses into them, already give each core its own samples. They
  // only gain where a few samples at a time stay in the cache.
  const auto convolves = [&](const Layer& layer) {
    return layer.type == "Convolution" && network.layers[layer.inputs[1].layer].type == "Const";
  };
  const bool takes_turns = std::ranges::any_of(network.layers, convolves);
  if (takes_turns && largest_image(network) < kCachedElements) return {};
  std::optional<Shards> best;
  double least = 1 / kLeastGain;
  for (int64_t streams = std::min(threads, kMostStreams); streams > 0; --streams) {
    if (threads % streams != 0 || batch % streams != 0) continue;
    const int64_t count = streams * (takes_turns ? turns_for(batch / streams) : 1);
    if (count == 1 || (streams == 1 && threads > 1)) continue;
    Sharder sharder(network, batched, count);
    const double cost = sharder.cost(threads);
    if (cost > least) continue;
    least = cost;
    best = std::move(sharder).finish(streams);
  }
  return best;
}

}  // namespace ovb::rewrite
