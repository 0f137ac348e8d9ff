#include "precision/quantizer.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"
#include "precision/halves.h"
#include "rewrite/rules.h"
#include "write/survey.h"

namespace ovb::precision {
namespace {

using lower::Value;

constexpr int32_t kOutput = -1;

// The plugin runs these on integers, or fuses them into a convolution that does.
bool can_share(const Layer& layer) {
  constexpr auto kTypes =
      std::to_array<std::string_view>({"Add", "Multiply", "Concat", "MaxPool", "AvgPool", "ReduceMean", "ShapeOf"});
  return std::ranges::count(kTypes, layer.type) > 0;
}

// Beside int8, the plugin merges this into the arithmetic after it, and then has no kernel for the booleans.
bool converts_given_flags(const Network& network, const Layer& layer) {
  if (layer.type != "Convert" || layer.outputs[0].dtype != DType::f32) return false;
  const Layer* maker = &layer;
  do {
    if (network.type(maker->inputs[0]).dtype != DType::boolean) return false;
    maker = &network.layers[static_cast<size_t>(maker->inputs[0].layer)];
  } while (rewrite::keeps_order(*maker) || maker->type == "Transpose");
  return maker->type == "Parameter";
}

// By layer.
std::vector<std::vector<int32_t>> readers_of(const Network& network) {
  const std::vector<bool> live = write::live_layers(network);
  std::vector<std::vector<int32_t>> readers(live.size());
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    for (const Port input : network.layers[i].inputs)
      readers[static_cast<size_t>(input.layer)].push_back(static_cast<int32_t>(i));
  }
  for (const Network::End& output : network.outputs) readers[static_cast<size_t>(output.port.layer)].push_back(kOutput);
  return readers;
}

}  // namespace

// Copies the float32 network, layer by layer.
class Quantizer::Writer {
 public:
  // With a `count` of zero, a switch of 0 means that the site has the lower precision for good.
  Writer(Quantizer& owner, Precision precision, Ints switches, int64_t count)
      : owner_(&owner),
        source_(&owner.survey_.network),
        precision_(precision),
        switches_(std::move(switches)),
        count_(count) {}

  Network write() {
    if (count_ > 0) flags_ = builder_.parameter("switches", {DType::boolean, {count_}, {0, 1}});
    if (precision_ == Precision::int8) plan_sharing();
    const std::vector<Site>& sites = owner_->survey_.sites;
    size_t site = 0;
    for (size_t i = 0; i < source_->layers.size(); ++i) {
      Layer layer = source_->layers[i];
      builder_.begin_node(0, layer.name);
      for (Port& input : layer.inputs) input = read(static_cast<int32_t>(i), input).port();
      if (precision_ == Precision::int8 && converts_given_flags(*source_, source_->layers[i])) select_instead(layer);
      const bool is_site = site < sites.size() && std::cmp_equal(sites[site].layer, i);
      moved_.push_back(is_site ? write_site(site++, std::move(layer)) : add(std::move(layer)));
    }
    Network& network = builder_.network();
    std::vector<Network::End> inputs;
    inputs.reserve(source_->inputs.size());
    for (const auto& [name, port] : source_->inputs) inputs.push_back({name, moved(port).port()});
    network.inputs.insert(network.inputs.begin(), inputs.begin(), inputs.end());
    for (const auto& [name, port] : source_->outputs) network.outputs.push_back({name, moved(port).port()});
    if (is_arithmetic())
      use_halves(network, precision_ == Precision::bf16 ? DType::bf16 : DType::f16, low_layers_, count_ == 0);
    return std::move(network);
  }

 private:
  bool is_arithmetic() const { return precision_ == Precision::bf16 || precision_ == Precision::f16; }

  Value moved(Port port) const {
    return moved_.at(static_cast<size_t>(port.layer)).at(static_cast<size_t>(port.index));
  }

  std::vector<Value> add(Layer layer) {
    std::vector<Layer>& layers = builder_.network().layers;
    std::vector<Value> values;
    for (int32_t i = 0; std::cmp_less(i, layer.outputs.size()); ++i)
      values.emplace_back(builder_, Port{static_cast<int32_t>(layers.size()), i});
    layers.push_back(std::move(layer));
    return values;
  }

  void select_instead(Layer& convert) {
    convert.type = "Select";
    convert.inputs = {convert.inputs[0], builder_.scalar(DType::f32, 1).port(), builder_.scalar(DType::f32, 0).port()};
    convert.attributes = {{"auto_broadcast", "numpy"}};
  }

  void plan_sharing() {
    // Integer attention gains less for its error than any site, so it is the first thing to be given up.
    const auto is_low = [&](const Entry& entry) {
      return std::ranges::all_of(entry.sites, [&](size_t site) { return switches_[site] >= 0; });
    };
    const bool has_integer_attention = count_ == 0 && std::ranges::all_of(owner_->entries_, is_low);
    for (Entry& entry : owner_->entries_) {
      if (!is_low(entry)) continue;
      if (entry.tail && !owner_->statistics_->contains(entry.tail->key)) continue;
      if (entry.tail && entry.tail->to_attention && !has_integer_attention) continue;
      for (const int32_t sharer : entry.sharers) quantized_reads_[{sharer, entry.port}] = &entry;
      if (count_ > 0 || entry.carriers.empty()) continue;
      for (const int32_t carrier : entry.carriers) {
        for (const Port input : source_->layers[static_cast<size_t>(carrier)].inputs)
          if (std::ranges::count(entry.carriers, input.layer) == 0) quantized_reads_[{carrier, input}] = &entry;
      }
      carried_.insert(&entry);
    }
  }

  Value read(int32_t reader, Port port) {
    const auto found = quantized_reads_.find({reader, port});
    if (found == quantized_reads_.end()) return moved(port);
    return choose(found->second->sites[0], quantized(*found->second, port), moved(port));
  }

  Value choose(size_t site, const Value& low, const Value& full) {
    if (count_ == 0) return low;
    return builder_.emit("Select", 1, {lower::select(flags_, 0, switches_[site]), low, full},
                         {{"auto_broadcast", "numpy"}}, builder_.type_of(full));
  }

  // One value for each channel of `x`.
  Value channel_constant(const Bytes& values, const Value& x, int64_t axis) {
    Shape shape(static_cast<size_t>(x.rank()), 1);
    shape[static_cast<size_t>(x.axis(axis))] = std::ssize(values.as<float>());
    return builder_.constant({DType::f32, shape}, values);
  }

  Value apply(const char* type, const Value& x, const std::vector<float>& values, int64_t axis) {
    const Bytes bytes(values.size() * sizeof(float));
    std::ranges::copy(values, bytes.as<float>().begin());
    return lower::binary_layer(type, x, channel_constant(bytes, x, axis), DType::f32, x.range());
  }

  // The plugin folds the gain and the shift into the quantizer, and that into the layer before it.
  Value quantized(Entry& entry, Port port) {
    if (port == entry.port && carried_.contains(&entry)) return moved(port);
    Value& known = quantized_[{&entry, port}];
    if (known) return known;
    const Grid& grid = owner_->grid(entry);
    const int64_t axis = owner_->survey_.sites[entry.sites[0]].channel_axis();
    Value x = moved(port);
    if (grid.has_gain()) x = apply("Multiply", x, grid.gain, axis);
    if (grid.has_shift()) {
      std::vector<float> offsets(grid.shift.size());
      std::ranges::transform(grid.shift, grid.gain, offsets.begin(), [](float by, float gain) { return -by * gain; });
      x = apply("Add", x, offsets, axis);
    }
    const Value low = builder_.scalar(DType::f32, grid.step * (grid.is_signed ? -128.0F : 0.0F));
    const Value high = builder_.scalar(DType::f32, grid.step * (grid.is_signed ? 127.0F : 255.0F));
    return known = builder_.emit("FakeQuantize", 1, {x, low, high, low, high},
                                 {{"levels", 256}, {"auto_broadcast", "numpy"}}, builder_.type_of(x));
  }

  Value unpacked(const Site& site, const PackedWeights& packed, const Shape& shape) {
    const Shape stored = packed.groups > 1 ? Shape{site.rows, packed.groups, site.channels / packed.groups} : shape;
    Shape of_scales = stored;
    std::fill(of_scales.begin() + (site.groups > 1 || packed.groups > 1 ? 2 : 1), of_scales.end(), 1);
    const Value levels = builder_.constant({packed.nibbles ? DType::u8 : DType::i8, stored}, packed.values);
    builder_.network().layers.back().nibbles = packed.nibbles;
    const Value weights =
        builder_.emit("Convert", 1, {levels}, {{"destination_type", DType::f32}}, {DType::f32, stored});
    const Value scales = builder_.constant({DType::f32, of_scales}, packed.scales);
    return lower::reshape(lower::binary_layer("Multiply", weights, scales, DType::f32, {}), shape);
  }

  std::vector<Value> write_low(size_t index, Layer layer) {
    if (is_arithmetic()) {
      low_layers_.insert(builder_.network().layers.size());
      return add(std::move(layer));
    }
    const Site& site = owner_->survey_.sites[index];
    const PackedWeights& packed = owner_->packed(index, precision_);
    Port& weights = layer.inputs[site.kind == Site::Kind::lookup ? 0 : 1];
    const bool is_matrix = site.kind != Site::Kind::convolution;
    weights =
        unpacked(site, packed, is_matrix ? Shape{site.rows, site.channels} : Value(builder_, weights).shape()).port();
    if (site.kind == Site::Kind::linear) rewrite::set_attribute(layer, {"transpose_b", true});
    if (packed.correction.size() == 0) return add(std::move(layer));

    Entry& entry = owner_->entries_[owner_->entry_of_site_.at(index)];
    layer.inputs[0] = quantized(entry, entry.port).port();
    const Value y = add(std::move(layer))[0];
    return {lower::binary_layer("Add", y, channel_constant(packed.correction, y, site.channel_axis()), DType::f32,
                                y.range())};
  }

  std::vector<Value> write_site(size_t index, Layer layer) {
    if (switches_[index] >= 0 && count_ == 0) return write_low(index, std::move(layer));
    std::vector<Value> results = add(layer);
    if (switches_[index] < 0) return results;
    const std::vector<Value> low = write_low(index, std::move(layer));
    for (size_t i = 0; i < results.size(); ++i) results[i] = choose(index, low[i], results[i]);
    return results;
  }

  Quantizer* owner_;
  const Network* source_;
  Precision precision_;
  Ints switches_;
  int64_t count_;
  lower::Builder builder_;
  Value flags_;
  std::vector<std::vector<Value>> moved_;                       // By layer of the source.
  std::map<std::pair<int32_t, Port>, Entry*> quantized_reads_;  // By reader, of those that are not sites.
  std::set<const Entry*> carried_;                              // Their carriers deliver them quantized.
  std::map<std::pair<const Entry*, Port>, Value> quantized_;
  std::set<size_t> low_layers_;  // The sites in the new network that have the lower arithmetic.
};

Quantizer::Quantizer(Survey survey, std::shared_ptr<const Statistics> statistics)
    : survey_(std::move(survey)), statistics_(std::move(statistics)) {
  find_entries();
}

void Quantizer::find_entries() {
  const std::vector<Layer>& layers = survey_.network.layers;
  std::map<std::pair<Port, Site::Kind>, size_t> positions;
  for (size_t i = 0; i < survey_.sites.size(); ++i) {
    const Site& site = survey_.sites[i];
    if (!site.has_activations()) continue;
    const Port port = layers[static_cast<size_t>(site.layer)].inputs[0];
    const auto [position, is_new] = positions.try_emplace({port, site.kind}, entries_.size());
    if (is_new) entries_.push_back({port});
    entries_[entry_of_site_[i] = position->second].sites.push_back(i);
  }

  for (const Tail& tail : survey_.tails) {
    entries_.push_back({.port = tail.port, .sites = {tail.site}, .tail = tail});
    if (tail.to_attention) entries_.back().sharers = {*tail.to_attention};
  }

  const std::vector<std::vector<int32_t>> readers = readers_of(survey_.network);
  for (Entry& entry : entries_) {
    // Between linear layers, the residual stream is too sensitive to round.
    if (survey_.sites[entry.sites[0]].kind != Site::Kind::convolution) continue;
    std::vector<int32_t> others = readers[static_cast<size_t>(entry.port.layer)];
    for (const size_t site : entry.sites) std::erase(others, survey_.sites[site].layer);
    const auto shares = [&](int32_t reader) {
      const auto index = static_cast<size_t>(reader);
      return reader != kOutput && !survey_.pinned[index] && can_share(layers[index]) &&
             std::ranges::count(layers[index].inputs, entry.port) > 0;
    };
    if (!std::ranges::all_of(others, shares)) continue;
    entry.sharers = std::move(others);
    for (std::vector<Port> pending{entry.port}; !pending.empty();) {
      const auto index = static_cast<size_t>(pending.back().layer);
      const bool is_sole = pending.back() == entry.port || readers[index].size() == 1;
      pending.pop_back();
      if (!is_sole || (layers[index].type != "MaxPool" && layers[index].type != "Concat")) continue;
      entry.carriers.push_back(static_cast<int32_t>(index));
      pending.insert(pending.end(), layers[index].inputs.begin(), layers[index].inputs.end());
    }
  }
}

const Grid& Quantizer::grid(Entry& entry) {
  if (entry.grid) return *entry.grid;
  std::vector<const Site*> readers;
  readers.reserve(entry.sites.size());
  for (const size_t site : entry.sites) readers.push_back(&survey_.sites[site]);
  const Site* observed =
      *std::ranges::find_if(readers, [&](const Site* site) { return statistics_->contains(site->key); });
  const bool keeps_values = !entry.sharers.empty() || !entry.carriers.empty();
  Grid& grid = entry.grid.emplace(choose_grid(
      statistics_->at(entry.tail ? entry.tail->key : observed->key).without_outliers(), readers, keeps_values));
  if (entry.tail && entry.tail->is_factor) grid.step *= 2;  // 7 bits, like a weight.
  return grid;
}

const PackedWeights& Quantizer::packed(size_t index, Precision precision) {
  if (std::exchange(packed_for_, precision) != precision) packed_.clear();
  if (const auto known = packed_.find(index); known != packed_.end()) return known->second;
  const Site& site = survey_.sites[index];
  if (precision != Precision::int8 || !site.has_activations()) return packed_[index] = pack_alone(site, precision);
  return packed_[index] = pack_for_int8(site, grid(entries_[entry_of_site_.at(index)]));
}

Network Quantizer::lowered(Precision precision, const std::vector<bool>& low) {
  if (std::ranges::count(low, true) == 0) return survey_.network;
  Ints switches;
  for (const bool is_low : low) switches.push_back(is_low ? 0 : -1);
  return Writer(*this, precision, std::move(switches), 0).write();
}

Network Quantizer::switched(Precision precision, const Ints& switches, int64_t count) {
  Network network = Writer(*this, precision, switches, count).write();
  rewrite::Pass::run(network, std::array{rewrite::separate_kernels()});
  return network;
}

}  // namespace ovb::precision
