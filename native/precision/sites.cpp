#include "precision/sites.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "precision/tails.h"
#include "rewrite/pass.h"
#include "runtime/model.h"
#include "write/survey.h"

namespace ovb::precision {
namespace {

using Kind = Site::Kind;

// Smaller tables are positions and the like, and save nothing.
constexpr int64_t kSmallestTable = 1 << 16;

const Layer& maker(const Network& network, Port port) { return network.layers.at(static_cast<size_t>(port.layer)); }

std::vector<bool> layers_behind(const Network& network, const std::vector<Port>& ports) {
  std::vector<bool> behind(network.layers.size());
  for (const Port port : ports) behind[static_cast<size_t>(port.layer)] = true;
  for (size_t i = behind.size(); i-- > 0;) {
    if (!behind[i] || network.layers[i].type == "ShapeOf") continue;
    for (const Port input : network.layers[i].inputs) behind[static_cast<size_t>(input.layer)] = true;
  }
  return behind;
}

// It sums nothing, so it has no time to gain. Rotary embeddings multiply positions in one, and their error would grow
// with the position, past what the gate has seen.
bool is_outer_product(const Network& network, const Layer& layer) {
  if (layer.type != "MatMul") return false;
  const Shape& shape = network.type(layer.inputs[0]).shape;
  return shape.size() >= 2 && shape[shape.size() - (rewrite::attribute(layer, "transpose_a") == "true" ? 2 : 1)] == 1;
}

// What a layer would be if its weights were constant.
std::optional<Kind> kind_of(const Network& network, const Layer& layer) {
  if (layer.outputs.empty() || layer.outputs[0].dtype != DType::f32) return std::nullopt;
  if (layer.type == "Convolution" || layer.type == "GroupConvolution") return Kind::convolution;
  if (is_outer_product(network, layer)) return std::nullopt;
  if (layer.type == "MatMul" && network.type(layer.inputs[1]).shape.size() == 2 &&
      rewrite::attribute(layer, "transpose_a") == "false")
    return Kind::linear;
  if (write::is_product(layer)) return Kind::other;
  if (layer.type != "Gather") return std::nullopt;
  const Shape& table = network.type(layer.inputs[0]).shape;
  const std::span<const int64_t> axis = maker(network, layer.inputs[2]).data.as<const int64_t>();
  const bool takes_rows = table.size() == 2 && axis.size() == 1 && axis[0] == 0;
  return takes_rows && element_count(table).hint() >= kSmallestTable ? std::optional(Kind::lookup) : std::nullopt;
}

Port weights_of(const Layer& layer, Kind kind) { return layer.inputs[kind == Kind::lookup ? 0 : 1]; }

// Weights may be converted, split or normalised first, so OpenVINO computes those that are not plain constants.
std::map<Port, Bytes> evaluate(const Network& network, const std::vector<Port>& ports, const Options& options) {
  std::map<Port, Bytes> values;
  Network computed{.layers = network.layers, .inputs = {}, .outputs = {}};
  for (const Port port : ports) {
    const Layer& layer = maker(network, port);
    if (values.try_emplace(port, layer.data).second && layer.type != "Const") computed.outputs.push_back({"", port});
  }
  if (computed.outputs.empty()) return values;
  std::vector<Tensor> outputs;
  for (const auto& [name, port] : computed.outputs) {
    Ints sizes;
    for (const Size& size : network.type(port).shape) sizes.push_back(size.value());
    const auto count = static_cast<size_t>(element_count(network.type(port).shape).value());
    outputs.push_back(row_major(DType::f32, sizes, (values[port] = Bytes(count * sizeof(float))).data()));
  }
  runtime::Model::compile(computed, options)->run({}, outputs);
  return values;
}

// False if the weights cannot be quantized.
bool take_weights(Site& site, const Layer& layer, const Shape& shape, const Bytes& values) {
  const size_t first = layer.type == "GroupConvolution" ? 1 : 0;
  site.groups = first == 1 ? shape[0].value() : 1;
  site.rows = site.groups * shape[first].value();
  site.channels = shape[first + 1].value();
  site.taps = element_count(std::span(shape).subspan(first + 2)).value();
  site.weights = values;
  if (site.kind == Kind::linear && rewrite::attribute(layer, "transpose_b") == "false") {
    site.weights = copy_of(permuted(row_major(DType::f32, Ints{site.rows, site.channels}, values.data()), Ints{1, 0}));
    std::swap(site.rows, site.channels);
  }
  for (const char* side : {"pads_begin", "pads_end"})
    site.padded |= rewrite::attribute(layer, side).find_first_not_of("0,") != std::string_view::npos;
  const Tensor matrix =
      row_major(DType::f32, Ints{site.groups, site.rows / site.groups, site.channels, site.taps}, site.weights.data());
  site.key = digest(matrix) + static_cast<Key>(site.kind);  // A tied table is also a linear layer's matrix.
  return element_count(matrix) > 0 && range_of(matrix).tame();
}

// "layer1.0.conv1/aten::convolution" gives "layer1.0.conv1".
std::string display_name(const Layer& layer) { return layer.name.substr(0, layer.name.rfind('/')); }

bool keeps_finite(const Layer& layer) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Add",           "Subtract", "Multiply",  "Maximum", "Minimum",  "Select",  "Concat",     "Transpose", "Slice",
       "VariadicSplit", "Gather",   "Broadcast", "Pad",     "MaxPool",  "AvgPool", "ReduceMean", "Clamp",     "ReLU",
       "Elu",           "Gelu",     "Swish",     "HSwish",  "HSigmoid", "Sigmoid", "Tanh"});
  return write::is_product(layer) || rewrite::keeps_order(layer) || std::ranges::count(kTypes, layer.type) > 0;
}

}  // namespace

bool Site::takes(Precision precision) const {
  if (precision == Precision::f32) return false;
  return kind != (precision == Precision::bf16 || precision == Precision::f16 ? Kind::lookup : Kind::other);
}

std::span<const float> Site::row(int64_t index) const {
  const auto length = static_cast<size_t>(channels * taps);
  return weights.as<const float>().subspan(static_cast<size_t>(index) * length, length);
}

Survey survey(Network network, const std::vector<Port>& decisive, const Options& options) {
  Survey found{.network = {}, .sites = {}, .pinned = layers_behind(network, decisive)};
  const std::vector<bool> live = write::live_layers(network);
  const std::vector<bool> constant = write::constant_layers(network);
  std::vector<Site> sites;
  std::vector<Port> weights;
  for (size_t i = 0; i < live.size(); ++i) {
    const Layer& layer = network.layers[i];
    std::optional<Kind> kind = live[i] && !constant[i] ? kind_of(network, layer) : std::nullopt;
    if (kind && !constant[static_cast<size_t>(weights_of(layer, *kind).layer)])
      kind = kind == Kind::lookup ? std::nullopt : std::optional(Kind::other);
    if (!kind) continue;
    if (found.pinned[i]) {
      ++found.pinned_sites;
      continue;
    }
    sites.push_back({*kind, std::hash<std::string>()(layer.name), display_name(layer), static_cast<int32_t>(i)});
    if (kind != Kind::other) weights.push_back(weights_of(layer, *kind));
  }

  const std::map<Port, Bytes> values = evaluate(network, weights, options);
  for (Site& site : sites) {
    const Layer& layer = network.layers[static_cast<size_t>(site.layer)];
    if (const Port port = weights_of(layer, site.kind); site.kind != Kind::other)
      if (!take_weights(site, layer, network.type(port).shape, values.at(port))) continue;
    const int64_t depth = site.has_activations() ? site.channels * site.taps : 1;
    site.cost = static_cast<double>(element_count(layer.outputs[0].shape).hint() * depth);
    found.sites.push_back(std::move(site));
  }
  found.tails = find_tails(network, found.sites, constant);
  found.network = std::move(network);
  return found;
}

bool add_finite_check(Survey& survey) {
  lower::Builder builder;
  Network& network = builder.network() = std::move(survey.network);
  builder.begin_node(0, "check");
  // The estimates of ranges stay unbounded after a value has been checked, so this follows such values further.
  std::vector<bool> finite(network.layers.size());
  const auto is_finite = [&](Port port) {
    return finite[static_cast<size_t>(port.layer)] || !is_float(network.type(port).dtype) ||
           network.type(port).range.tame();
  };
  auto site = survey.sites.begin();
  for (size_t i = 0; i < finite.size(); ++i) {
    if (site != survey.sites.end() && std::cmp_less(site->layer, i)) ++site;
    if (site != survey.sites.end() && std::cmp_equal(site->layer, i) && site->has_activations()) {
      const Port input = network.layers[i].inputs[0];
      if (!is_finite(input)) lower::require_finite({builder, input});
      finite[static_cast<size_t>(input.layer)] = maker(network, input).outputs.size() == 1;
      finite[i] = true;
    } else {
      finite[i] = keeps_finite(network.layers[i]) && std::ranges::all_of(network.layers[i].inputs, is_finite);
    }
  }
  lower::Value all;
  for (const auto& requirement : builder.requirements())
    all = all ? all & requirement.condition : requirement.condition;
  if (all) network.outputs.push_back({"check_finite", all.port()});
  survey.pinned.resize(network.layers.size());
  survey.network = std::move(network);
  return static_cast<bool>(all);
}

void copy_constants(Survey& survey) {
  std::map<const std::byte*, Bytes> copies;
  const auto own = [&](Bytes& data) {
    if (data.size() == 0) return;
    Bytes& copy = copies[data.data()];
    if (copy.size() != data.size()) std::memcpy((copy = Bytes(data.size())).data(), data.data(), data.size());
    data = copy;
  };
  const std::vector<bool> live = write::live_layers(survey.network);
  for (size_t i = 0; i < live.size(); ++i)
    if (live[i]) own(survey.network.layers[i].data);
  for (Site& site : survey.sites) own(site.weights);
}

}  // namespace ovb::precision
