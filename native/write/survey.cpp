#include "write/survey.h"

#include <algorithm>
#include <cmath>

namespace ovb::write {
namespace {

// Moving an element through memory costs about as much as this many multiplications inside a matrix product.
constexpr double kCostOfElement = 4;
// A step of a recurrent layer waits for its weights more than it multiplies, so it gains from threads sooner.
constexpr double kProductsPerStep = 0.4;

double at_most(const Size& size) { return size.range().high; }

double elements(const PortType& type) {
  double count = 1;
  for (const Size& size : type.shape) count *= at_most(size);
  return count;
}

double work_of(const Network& network, const Layer& layer) {
  double written = 0;
  for (const PortType& output : layer.outputs) written += elements(output);
  if (!is_product(layer)) return kCostOfElement * written;
  double read = 0;
  double largest = 0;
  for (const Port input : layer.inputs) {
    read += elements(network.type(input));
    largest = std::max(largest, elements(network.type(input)));
  }
  // For an M x K by K x N product, the root of MK * KN * MN is MKN. Other products come close enough.
  return std::sqrt(largest * (read - largest) * written) + kCostOfElement * (read + written);
}

}  // namespace

bool is_product(const Layer& layer) {
  return layer.type == "MatMul" || layer.type.find("Convolution") != std::string::npos ||
         layer.type.ends_with("Sequence") || layer.type == "ScaledDotProductAttention";
}

std::vector<bool> constant_layers(const Network& network) {
  std::vector<bool> constant;
  for (const Layer& layer : network.layers) {
    const auto is_constant = [&](Port input) { return constant[static_cast<size_t>(input.layer)]; };
    constant.push_back(layer.type != "Parameter" && std::ranges::all_of(layer.inputs, is_constant));
  }
  return constant;
}

std::vector<bool> live_layers(const Network& network) {
  std::vector<bool> live(network.layers.size());
  std::vector<Port> pending;
  pending.reserve(network.outputs.size());
  for (const Network::End& output : network.outputs) pending.push_back(output.port);
  while (!pending.empty()) {
    const auto index = static_cast<size_t>(pending.back().layer);
    pending.pop_back();
    if (live.at(index)) continue;
    live[index] = true;
    pending.insert(pending.end(), network.layers[index].inputs.begin(), network.layers[index].inputs.end());
  }
  return live;
}

double estimate_work(const Network& network) {
  const std::vector<bool> live = live_layers(network);
  double work = 0;
  for (size_t i = 0; i < live.size(); ++i)
    if (live[i] && network.layers[i].type != "Const") work += work_of(network, network.layers[i]);
  return std::isfinite(work) ? work : kInfinity;
}

double estimate_grain(const Network& network) {
  const std::vector<bool> live = live_layers(network);
  double products = 0;
  for (size_t i = 0; i < live.size(); ++i) {
    const Layer& layer = network.layers[i];
    if (!live[i] || !is_product(layer)) continue;
    const bool is_recurrent = layer.type.ends_with("Sequence");
    products += is_recurrent ? kProductsPerStep * at_most(network.type(layer.inputs.at(0)).shape.at(1)) : 1;
  }
  const double work = estimate_work(network);
  return std::isfinite(work) ? work / std::max(products, 1.0) : kInfinity;
}

}  // namespace ovb::write
