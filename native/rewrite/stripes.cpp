#include "rewrite/stripes.h"

#include <algorithm>
#include <map>

#include "rewrite/layers.h"

namespace ovb::rewrite {
namespace {

// A layer that treats the positions of most axes alike and apart.
struct Reach {
  Ints axes;          // The others, along which it combines or moves elements.
  size_t inputs = 1;  // How many of its first inputs line up with the result, from the last axis.
  bool broadcasts = false;
};

class Divider {
 public:
  Divider(const Network& network, const Layer& layer, size_t input, Stripes stripes)
      : network_(&network), layer_(&layer), input_(input), stripes_(stripes) {}

  std::optional<Division> reshape(int64_t shards) const {
    const int64_t run = stripes_.width * elements_from(shape(0), stripes_.axis + 1);
    for (int64_t axis = 0; axis < std::ssize(result()); ++axis) {
      const int64_t step = elements_from(result(), axis + 1);
      if (run % step == 0 && result()[axis].value() % (run / step * shards) == 0) return alone({axis, run / step});
    }
    return std::nullopt;
  }

  std::optional<Division> transpose() const {
    const Ints order = integers(1).value_or(Ints());
    const auto found = std::ranges::find(order, stripes_.axis);
    return found == order.end() ? std::nullopt : alone({found - order.begin(), stripes_.width});
  }

  std::optional<Division> reduce() const {
    static const std::map<std::string_view, std::string_view> kJoins{
        {"ReduceSum", "Add"}, {"ReduceLogicalAnd", "LogicalAnd"}, {"ReduceLogicalOr", "LogicalOr"}};
    const std::optional<Ints> axes = counted_from_start(integers(1));
    if (!axes || input_ != 0) return std::nullopt;
    if (std::ranges::count(*axes, stripes_.axis) > 0) {
      const auto join = kJoins.find(layer_->type);
      if (join == kJoins.end()) return std::nullopt;
      return Division{.inputs = {stripes_, std::nullopt}, .join = join->second};
    }
    const int64_t before = std::ranges::count_if(*axes, [&](int64_t axis) { return axis < stripes_.axis; });
    return alone({stripes_.axis - (result().size() == shape(0).size() ? 0 : before), stripes_.width});
  }

  std::optional<Division> gather() const {
    const std::optional<Ints> along = counted_from_start(integers(2));
    if (!along) return std::nullopt;
    const int64_t axis = along->at(0);
    if (input_ == 1) return Division{{std::nullopt, stripes_, std::nullopt}, {{axis + stripes_.axis, stripes_.width}}};
    if (axis == stripes_.axis) return std::nullopt;
    return alone({stripes_.axis + (stripes_.axis > axis ? std::ssize(shape(1)) - 1 : 0), stripes_.width});
  }

  std::optional<Division> product() const {
    if (shape(0).size() < 2 || shape(1).size() < 2) return std::nullopt;
    if (stripes_.axis + 2 < std::ssize(shape(input_))) return lined_up({{}, 2, true});
    const auto summed = [&](size_t input) {
      const bool is_last = input == 0 ? attribute(*layer_, "transpose_a") != "true"  //
                                      : attribute(*layer_, "transpose_b") == "true";
      return Stripes{std::ssize(shape(input)) - (is_last ? 1 : 2), stripes_.width};
    };
    if (stripes_ == summed(input_)) return Division{.inputs = {summed(0), summed(1)}, .join = "Add"};
    Division division{{std::nullopt, std::nullopt}, {{std::ssize(result()) - (input_ == 0 ? 2 : 1), stripes_.width}}};
    division.inputs[input_] = stripes_;
    return division;
  }

  std::optional<Division> other() const {
    const std::optional<Reach> known = reach();
    return known ? lined_up(*known) : std::nullopt;
  }

 private:
  const Shape& shape(size_t input) const { return network_->type(layer_->inputs.at(input)).shape; }
  const Shape& result() const { return layer_->outputs.front().shape; }

  std::optional<Ints> integers(size_t input) const {
    if (input >= layer_->inputs.size()) return std::nullopt;
    const Layer& source = network_->layers[layer_->inputs[input].layer];
    if (source.type != "Const" || source.outputs.front().dtype != DType::i64) return std::nullopt;
    const auto values = source.data.as<const int64_t>();
    return Ints(values.begin(), values.end());
  }

  std::optional<Ints> counted_from_start(std::optional<Ints> axes) const {
    if (!axes) return std::nullopt;
    for (int64_t& axis : *axes) axis += axis < 0 ? std::ssize(shape(0)) : 0;
    return axes;
  }

  // The first input is the only one that is striped.
  std::optional<Division> alone(Stripes results) const {
    Division division{std::vector<std::optional<Stripes>>(layer_->inputs.size()), results};
    division.inputs.front() = stripes_;
    return input_ == 0 ? std::optional(division) : std::nullopt;
  }

  std::optional<Ints> padded_axes() const {
    const std::optional<Ints> before = integers(1);
    const std::optional<Ints> after = integers(2);
    if (!before || !after) return std::nullopt;
    Ints axes;
    for (int64_t axis = 0; axis < std::ssize(*before); ++axis) {
      if (before->at(axis) != 0 || after->at(axis) != 0) axes.push_back(axis);
    }
    return axes;
  }

  std::optional<Reach> reach() const {
    const std::string& type = layer_->type;
    const size_t all = layer_->inputs.size();
    const auto along = [&](std::optional<Ints> given, size_t inputs = 1) {
      const std::optional<Ints> axes = counted_from_start(std::move(given));
      return axes ? std::optional(Reach{*axes, inputs}) : std::nullopt;
    };
    const auto rank = std::ssize(result());
    if (is_elementwise(*layer_)) return Reach{{}, all, true};
    if (type == "Broadcast" && all == 2) return Reach{{}, 1, true};
    if (type == "ScaledDotProductAttention") return Reach{{rank - 2, rank - 1}, all, true};
    if (type == "Concat" || type == "GatherElements" || type == "SoftMax" || type == "LogSoftmax")
      return along(integers_in(*layer_, "axis"), all);
    if (type == "ScatterElementsUpdate") return along(integers(3), 3);
    if (type == "MVN" || type == "CumSum" || type == "VariadicSplit") return along(integers(1));
    if (type == "Interpolate") return along(integers(2));
    if (type == "Slice") return along(integers(4));
    if (type == "Pad") return along(padded_axes());
    const bool by_channel = type == "PReLU" && rank > 1 && (std::ssize(shape(1)) < rank || shape(1).front() == 1);
    const bool by_sample = by_channel || type.ends_with("Pool") || type.find("Convolution") != std::string::npos;
    return by_sample && stripes_.axis == 0 ? std::optional(Reach{}) : std::nullopt;
  }

  std::optional<Division> lined_up(const Reach& reach) const {
    const int64_t from_end = std::ssize(shape(input_)) - stripes_.axis;
    const int64_t axis = std::ssize(result()) - from_end;
    if (input_ >= reach.inputs || std::ranges::count(reach.axes, axis) > 0) return std::nullopt;
    Division division{std::vector<std::optional<Stripes>>(layer_->inputs.size()), {{axis, stripes_.width}}};
    for (size_t input = 0; input < reach.inputs; ++input) {
      const int64_t own = std::ssize(shape(input)) - from_end;
      if (reach.broadcasts && (own < 0 || shape(input)[own] == 1)) continue;
      if (own < 0 || shape(input)[own] != result()[axis]) return std::nullopt;
      division.inputs[input] = {own, stripes_.width};
    }
    return division;
  }

  const Network* network_;
  const Layer* layer_;
  size_t input_;
  Stripes stripes_;
};

}  // namespace

std::optional<Division> divide(const Network& network, const Layer& layer, size_t input, Stripes stripes,
                               int64_t shards) {
  const auto is_empty = [](const PortType& type) { return elements_from(type.shape, 0) == 0; };
  const auto reads_empty = [&](Port port) { return is_empty(network.type(port)); };
  if (std::ranges::any_of(layer.outputs, is_empty) || std::ranges::any_of(layer.inputs, reads_empty))
    return std::nullopt;
  const Divider divider(network, layer, input, stripes);
  if (keeps_order(layer)) return input == 0 ? divider.reshape(shards) : std::nullopt;
  if (layer.type == "Transpose") return divider.transpose();
  if (layer.type.starts_with("Reduce")) return divider.reduce();
  if (layer.type == "Gather") return divider.gather();
  if (layer.type == "MatMul") return divider.product();
  return divider.other();
}

}  // namespace ovb::rewrite
