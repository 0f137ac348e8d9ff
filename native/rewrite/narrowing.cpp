// Moves a slice of rows up through the layers that treat each row on its own, as far as nothing reads the other rows.
#include <algorithm>
#include <limits>

#include "rewrite/layers.h"
#include "rewrite/rules.h"
#include "write/survey.h"

namespace ovb::rewrite {
namespace {

// A run of positions along one dimension.
struct Cut {
  int64_t dim = -1;   // Counts from the end, as broadcasting does.
  int64_t start = 0;  // May count from the end.
  int64_t count = 1;

  bool operator==(const Cut&) const = default;
};

class Narrower {
 public:
  explicit Narrower(Network& network) : network_(&network), cuts_(network.layers.size()) {}

  // From the outputs up: a layer is cut if all its readers want the same rows.
  bool find_cuts() {
    const std::vector<bool> live = write::live_layers(*network_);
    std::vector<bool> is_read(live.size());
    const auto want = [&](Port port, const std::optional<Cut>& cut) {
      std::optional<Cut>& known = cuts_[port.layer];
      known = !is_read[port.layer] || known == cut ? cut : std::nullopt;
      is_read[port.layer] = true;
    };
    for (const Network::End& output : network_->outputs) want(output.port, std::nullopt);
    bool saves_work = false;
    for (size_t i = live.size(); i-- > 0;) {
      const Layer& layer = network_->layers[i];
      if (!live[i]) continue;
      if (cuts_[i] && !treats_apart(layer, cuts_[i]->dim)) cuts_[i].reset();
      saves_work |= cuts_[i] && layer.type == "MatMul";
      for (size_t input = 0; input < layer.inputs.size(); ++input) {
        const std::optional<Cut> selected = input == 0 ? selection(layer) : std::nullopt;
        want(layer.inputs[input], has_rows(i, input) ? cuts_[i] : selected);
      }
    }
    return saves_work;
  }

  void apply() {
    std::vector<int32_t> moved;
    for (size_t i = 0; i < cuts_.size(); ++i) {
      Layer layer = network_->layers[i];
      const bool is_served = selection(layer) && cuts_[layer.inputs.front().layer];
      for (size_t input = 0; input < layer.inputs.size(); ++input) {
        Port& port = layer.inputs[input];
        const bool needs_slice = has_rows(i, input) && !cuts_[port.layer];
        port.layer = moved[port.layer];
        if (needs_slice) port = sliced(port, *cuts_[i], layer.name);
      }
      if (cuts_[i]) layer.outputs.front().shape.end()[cuts_[i]->dim] = cuts_[i]->count;
      if (is_served && layer.type == "Slice") {
        moved.push_back(layer.inputs.front().layer);
        continue;
      }
      if (is_served) layer = {"Squeeze", 1, {layer.inputs[0], layer.inputs[2]}, {}, layer.outputs, layer.name};
      moved.push_back(add(std::move(layer)).layer);
    }
    for (auto* ends : {&network_->inputs, &network_->outputs}) {
      for (Network::End& end : *ends) end.port.layer = moved[end.port.layer];
    }
    network_->layers = std::move(layers_);
  }

 private:
  std::optional<int64_t> integer(Port port) const {
    const Layer& layer = network_->layers[port.layer];
    const bool is_one = layer.type == "Const" && layer.data.size() == sizeof(int64_t);
    return is_one && network_->type(port).dtype == DType::i64 ? std::optional(layer.data.as<int64_t>()[0])
                                                              : std::nullopt;
  }

  // What the layer takes of its first input, if that is all it does.
  std::optional<Cut> selection(const Layer& layer) const {
    const bool picks = layer.type == "Gather" && network_->type(layer.inputs[1]).shape.empty();
    if (!picks && (layer.type != "Slice" || layer.inputs.size() < 5 || integer(layer.inputs[3]) != 1)) return {};
    const std::optional<int64_t> start = integer(layer.inputs[1]);
    const std::optional<int64_t> axis = integer(layer.inputs.back());
    if (!start || !axis || *axis < 0) return {};
    const Shape& whole = network_->type(layer.inputs.front()).shape;
    const Size count = picks ? 1 : layer.outputs.front().shape.at(*axis);
    if (!count.is_static()) return {};
    const auto needed = static_cast<double>(*start < 0 ? -*start : *start + count.value());
    if (needed > whole.at(*axis).range().low) return {};
    return Cut{*axis - std::ssize(whole), *start, count.value()};
  }

  bool treats_apart(const Layer& layer, int64_t dim) const {
    if (layer.outputs.size() != 1 || layer.outputs.front().dtype != DType::f32) return false;
    const auto rank = std::ssize(layer.outputs.front().shape);
    if (layer.type == "MVN")
      return dim != -1 && (integer(layer.inputs[1]) == -1 || integer(layer.inputs[1]) == rank - 1);
    if (layer.type == "MatMul")
      return dim != -1 && attribute(layer, "transpose_a") == "false" &&
             network_->type(layer.inputs[1]).shape.size() == 2;
    const auto is_plain = [&](Port port) {
      const Shape& shape = network_->type(port).shape;
      return std::ssize(shape) < -dim || shape.end()[dim] == 1 ||
             shape.end()[dim] == layer.outputs.front().shape.end()[dim];
    };
    return is_elementwise(layer) && std::ranges::all_of(layer.inputs, is_plain);
  }

  // Whether the layer is cut, and this input with it.
  bool has_rows(size_t index, size_t input) const {
    const std::optional<Cut>& cut = cuts_[index];
    const Layer& layer = network_->layers[index];
    if (!cut || (input > 0 && !is_elementwise(layer))) return false;
    const Shape& shape = network_->type(layer.inputs[input]).shape;
    return std::ssize(shape) >= -cut->dim && shape.end()[cut->dim] != 1;
  }

  Port add(Layer layer) {
    layers_.push_back(std::move(layer));
    return {static_cast<int32_t>(layers_.size() - 1), 0};
  }

  Port sliced(Port port, const Cut& cut, const std::string& name) {
    PortType type = layers_[port.layer].outputs[port.index];
    type.shape.end()[cut.dim] = cut.count;
    const int64_t stop = cut.start + cut.count == 0 ? std::numeric_limits<int32_t>::max() : cut.start + cut.count;
    Layer slice{"Slice", 8, {port}, {}, {type}, name};
    for (const int64_t value : {cut.start, stop, int64_t{1}, cut.dim + std::ssize(type.shape)}) {
      const Bytes data(sizeof value);
      data.as<int64_t>()[0] = value;
      slice.inputs.push_back(add({.type = "Const", .outputs = {{DType::i64, {1}}}, .name = "sizes", .data = data}));
    }
    return add(std::move(slice));
  }

  Network* network_;
  std::vector<std::optional<Cut>> cuts_;  // By layer.
  std::vector<Layer> layers_;
};

}  // namespace

void narrow_rows(Network& network) {
  Narrower narrower(network);
  if (narrower.find_cuts()) narrower.apply();
}

}  // namespace ovb::rewrite
