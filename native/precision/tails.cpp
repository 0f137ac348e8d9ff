#include "precision/tails.h"

#include <algorithm>
#include <initializer_list>
#include <set>

#include "rewrite/pass.h"
#include "write/survey.h"

namespace ovb::precision {
namespace {

constexpr Key kLongestTail = 4;  // Of a convolution: a bias, a sum and an activation.

class Finder {
 public:
  Finder(const Network& network, const std::vector<Site>& sites, const std::vector<bool>& constant)
      : network_(&network), sites_(&sites), constant_(&constant) {
    for (const Site& site : sites)
      if (site.kind == Site::Kind::convolution) taken_.insert(layer(site.layer).inputs[0]);
  }

  void add_tails_of(int32_t reader, std::vector<Tail>& tails) {
    if (layer(reader).type == "ScaledDotProductAttention") {
      if (may_overflow(layer(reader).inputs[3])) return;
      const std::optional<Tail> queries = to_attention(reader, 0);
      const std::optional<Tail> keys = to_attention(reader, 1);
      if (queries && keys && queries->port != keys->port) tails.insert(tails.end(), {*queries, *keys});
    } else if (sums_or_gates(layer(reader))) {
      for (const Port port : layer(reader).inputs)
        if (const std::optional<Tail> tail = of_convolution(port)) tails.push_back(*tail);
    }
  }

 private:
  const Layer& layer(int32_t index) const { return network_->layers.at(static_cast<size_t>(index)); }
  bool is_constant(Port port) const { return (*constant_)[static_cast<size_t>(port.layer)]; }
  bool is_one_of(Port port, std::initializer_list<std::string_view> types) const {
    return std::ranges::count(types, layer(port.layer).type) > 0;
  }

  // `number` tells the tails of one site apart.
  std::optional<Tail> tail(Port port, Port source, Site::Kind kind, Key number) const {
    const auto site = std::ranges::lower_bound(*sites_, source.layer, {}, &Site::layer);
    if (site == sites_->end() || site->layer != source.layer || site->kind != kind) return std::nullopt;
    return Tail{(site->key * 31) + number, static_cast<size_t>(site - sites_->begin()), port};
  }

  bool sums_or_gates(const Layer& reader) const {
    if (reader.type == "ReduceMean" || reader.type == "AvgPool") return true;
    if (reader.type != "Add" && reader.type != "Multiply") return false;
    if (std::ranges::any_of(reader.inputs, [&](Port input) { return is_constant(input); })) return false;
    return (network_->type(reader.inputs[0]).shape == network_->type(reader.inputs[1]).shape) == (reader.type == "Add");
  }

  std::optional<Tail> of_convolution(Port port) {
    if (!network_->type(port).range.tame() || !taken_.insert(port).second) return std::nullopt;
    Port from = port;
    Key length = 1;
    for (; length < kLongestTail && is_one_of(from, {"Add", "ReLU", "Clamp", "HSwish", "HSigmoid", "Swish", "Sigmoid"});
         ++length) {
      from = std::ranges::max(layer(from.layer).inputs, {},
                              [&](Port input) { return is_constant(input) ? -1 : input.layer; });
    }
    if (network_->type(from).shape != network_->type(port).shape) return std::nullopt;
    return tail(port, from, Site::Kind::convolution, length);
  }

  // Without VNNI, the plugin takes the factor in `flags * lowest` for a quantizer's, and divides it by that of the
  // scores.
  bool may_overflow(Port mask) const { return !network_->type(mask).range.tame() && !is_one_of(mask, {"Select"}); }

  bool moves(Port port) const { return rewrite::keeps_order(layer(port.layer)) || is_one_of(port, {"Transpose"}); }

  bool picks_or_shifts(Port port) const {
    return is_one_of(port, {"Add", "Gather", "Slice", "VariadicSplit"}) &&
           std::ranges::all_of(std::span(layer(port.layer).inputs).subspan(1),
                               [&](Port input) { return is_constant(input); });
  }

  std::optional<Tail> to_attention(int32_t reader, size_t input) const {
    Port port = layer(reader).inputs[input];
    for (; moves(port); port = layer(port.layer).inputs[0]) reader = port.layer;
    // Where sizes vary, the plugin has no integer kernel for attention.
    if (!is_static(network_->type(port).shape) || network_->type(port).shape.empty()) return std::nullopt;
    Port from = port;
    while (moves(from) || picks_or_shifts(from)) from = layer(from.layer).inputs[0];
    // Statistics are kept by channel, and the last dimension may be one whose size differs in another plan.
    const auto channels = static_cast<Key>(network_->type(port).shape.back().value());
    std::optional<Tail> found = tail(port, from, Site::Kind::linear, kLongestTail + (2 * channels) + input);
    if (!found) return std::nullopt;
    found->to_attention = reader;
    found->is_factor = input == 1;
    return found;
  }

  const Network* network_;
  const std::vector<Site>* sites_;
  const std::vector<bool>* constant_;
  std::set<Port> taken_;  // What is quantized already.
};

}  // namespace

std::vector<Tail> find_tails(const Network& network, const std::vector<Site>& sites,
                             const std::vector<bool>& constant) {
  const std::vector<bool> live = write::live_layers(network);
  Finder finder(network, sites, constant);
  std::vector<Tail> tails;
  for (size_t i = 0; i < live.size(); ++i)
    if (live[i]) finder.add_tails_of(static_cast<int32_t>(i), tails);
  return tails;
}

}  // namespace ovb::precision
