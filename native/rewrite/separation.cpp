// Works around faults in the CPU plugin of OpenVINO 2026.4. Against two, an elementwise layer gets one more dimension.
// - It compiles attention, and runs of small matrix products, into closed kernels. It then crashes on an elementwise
//   layer that reads one of those and another elementwise layer.
// - What OpenVINO cannot fold of a constant, the plugin computes once. An elementwise layer of the same shape may then
//   overwrite that value, so that every run but the first is wrong.
// It also moves an activation from after a max pooling into the convolution before it, even one that is not monotonic.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

// What a value comes from, through nothing but layers that such a kernel may take in.
struct Origin {
  bool constant = false;
  bool unfolded = false;  // A constant that the plugin may have to compute.
  bool product = false;   // Of a matrix and a weight.
  bool softmax = false;
  bool kernel = false;
};

bool joins(const Layer& layer) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum", "Power", "Mod", "FloorMod", "Select", "Equal",
       "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd", "LogicalOr", "LogicalXor"});
  return std::ranges::find(kTypes, layer.type) != kTypes.end();
}

bool is_foldable(const Layer& layer) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Abs",     "Broadcast", "Clamp",      "Concat", "Const",    "Convert", "Cos",       "Exp",          "Floor",
       "Gather",  "Log",       "LogicalNot", "MatMul", "Negative", "Range",   "ReduceMax", "ReduceMean",   "ReduceSum",
       "Sigmoid", "Sin",       "Slice",      "Sqrt",   "Tanh",     "Tile",    "Transpose", "VariadicSplit"});
  return joins(layer) || keeps_order(layer) || std::ranges::find(kTypes, layer.type) != kTypes.end();
}

// Activations only fall where their input is negative.
bool is_pooled_and_signed(const Pass& pass, Port port) {
  if (pass.type(port).dtype != DType::f32 || pass.type(port).range.low >= 0) return false;
  while (keeps_order(pass.layer(port)) || pass.match(port, "Transpose") != nullptr)
    port = pass.layer(port).inputs.front();
  return pass.layer(port).type == "MaxPool";
}

// A maximum that changes nothing keeps an activation where it is. Any elementwise layer may be part of one.
std::optional<Port> keep_after_pooling(Pass& pass, const Layer& layer) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const auto is_at_risk = [&](Port port) { return is_pooled_and_signed(pass, port); };
  if (layer.type == "ReLU" || layer.type == "FakeQuantize" || !(is_elementwise(layer) || layer.type == "PReLU") ||
      std::ranges::none_of(layer.inputs, is_at_risk))
    return std::nullopt;
  if (layer.type == "Maximum" && std::ranges::equal(pass.floats(layer.inputs[1]), std::array{kLowest}))
    return std::nullopt;
  const Bytes data(sizeof(float));
  data.as<float>().front() = kLowest;
  const Port lowest = pass.constant({DType::f32, {}}, data, "lowest");
  Layer kept = layer;
  for (Port& x : kept.inputs) {
    if (is_at_risk(x))
      x = pass.add({"Maximum", 1, {x, lowest}, {{"auto_broadcast", "numpy"}}, {pass.type(x)}, layer.name});
  }
  return pass.add(std::move(kept));
}

class Separator {
 public:
  std::optional<Port> operator()(Pass& pass, const Layer& layer) {
    if (const std::optional<Port> kept = keep_after_pooling(pass, layer)) return kept;
    if (!joins(layer)) return std::nullopt;
    const bool crashes = may_crash(pass, layer);
    if (!crashes && !may_overwrite(pass, layer)) return std::nullopt;
    // A reshape ends a kernel, and copies nothing.
    PortType result = layer.outputs.front();
    Layer apart = layer;
    Shape& shape = apart.outputs.front().shape;
    shape.insert(shape.begin(), 1);
    for (Port& input : apart.inputs) {
      if (crashes ? !origin(pass, input).kernel : origin(pass, input).constant) continue;
      PortType type = pass.type(input);
      Ints axes(shape.size() - type.shape.size());
      std::iota(axes.begin(), axes.end(), 0);
      type.shape.insert(type.shape.begin(), axes.size(), 1);
      input = pass.add({"Unsqueeze", 1, {input, pass.constant(axes)}, {}, {type}, layer.name});
    }
    return pass.add({"Squeeze", 1, {pass.add(apart), pass.constant(Ints{0})}, {}, {result}, layer.name});
  }

 private:
  bool may_crash(const Pass& pass, const Layer& layer) {
    const auto may_be_elementwise = [&](Port port) {
      return !origin(pass, port).constant && pass.match(port, "Parameter") == nullptr && !keeps_order(pass.layer(port));
    };
    return std::ranges::any_of(layer.inputs, [&](Port first) {
      return origin(pass, first).kernel && std::ranges::any_of(layer.inputs, [&](Port second) {
               return second != first && may_be_elementwise(second);
             });
    });
  }

  bool may_overwrite(const Pass& pass, const Layer& layer) {
    const auto is_at_risk = [&](Port port) {
      return origin(pass, port).unfolded && pass.type(port).shape.size() == layer.outputs.front().shape.size();
    };
    return std::ranges::any_of(layer.inputs, is_at_risk) &&
           !std::ranges::all_of(layer.inputs, [&](Port port) { return origin(pass, port).constant; });
  }

  Origin origin(const Pass& pass, Port port) {
    while (std::ssize(origins_) <= port.layer) {
      origins_.push_back(derive(pass.layer({static_cast<int32_t>(origins_.size()), 0})));
    }
    return known(port);
  }

  Origin known(Port port) const { return origins_.at(static_cast<size_t>(port.layer)); }

  Origin derive(const Layer& layer) const {
    const auto any_input = [&](bool Origin::* flag) {
      return std::ranges::any_of(layer.inputs, [&](Port input) { return known(input).*flag; });
    };
    if (layer.type == "Parameter") return {};
    if (std::ranges::all_of(layer.inputs, [&](Port input) { return known(input).constant; })) {
      return {.constant = true, .unfolded = !is_foldable(layer) || any_input(&Origin::unfolded)};
    }
    if (layer.type == "ScaledDotProductAttention") return {.kernel = true};
    const Origin first = known(layer.inputs.front());
    if (layer.type == "MatMul") {
      const bool product = layer.outputs.front().shape.size() <= 2 && known(layer.inputs[1]).constant;
      return {.product = product, .kernel = first.softmax || (product && first.product)};
    }
    if (keeps_order(layer)) return {.softmax = first.softmax};
    if (!joins(layer) && layer.inputs.size() > 1 && layer.type != "Transpose" && layer.type != "PReLU") return {};
    return {.product = any_input(&Origin::product),
            .softmax = layer.type == "SoftMax" || any_input(&Origin::softmax),
            .kernel = any_input(&Origin::kernel)};
  }

  std::vector<Origin> origins_;  // For each layer so far.
};

}  // namespace

Rule separate_kernels() { return Separator(); }

}  // namespace ovb::rewrite
