// The table from OpenVINO's layers to the ops of ONNX's opset 18. A new layer needs one row, in any Family.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "write/onnx/graph.h"

namespace ovb::write::onnx {

inline constexpr int64_t kOpset = 18;

// One layer, as its row sees it.
struct Source {
  Graph& graph;
  const Network& network;
  const Layer& layer;
  Values inputs;

  // An input in a type that every op takes in every runtime: float32, int32 or int64.
  Value wide(size_t input) const;
  const Shape& shape(size_t input) const { return network.type(layer.inputs.at(input)).shape; }
  const Layer& producer(size_t input) const {
    return network.layers.at(static_cast<size_t>(layer.inputs.at(input).layer));
  }
  bool is_constant(size_t input) const { return producer(input).type == "Const"; }
  Ints constant(size_t input) const;                // Of an int64 Const.
  std::optional<float> scalar(size_t input) const;  // Of a float32 Const with one element.

  // The layer's attributes.
  std::string_view word(std::string_view name) const;
  int64_t flag(std::string_view name) const { return word(name) == "true" ? 1 : 0; }
  double number(std::string_view name) const;
  Ints integers(std::string_view name) const;
  int64_t integer(std::string_view name) const { return integers(name).at(0); }
};

// A value for each output of the layer. They are cast to the layer's dtypes afterwards.
struct Results {
  Results(Value value) : values{value} {}                // NOLINT(google-explicit-constructor)
  Results(Values values) : values(std::move(values)) {}  // NOLINT(google-explicit-constructor)
  Values values;
};

using Translation = std::function<Results(const Source&)>;

Translation same(const char* type);  // The op of this type, on the layer's inputs.

// Adds its rows to the table when the library is loaded.
struct Family {
  Family(std::initializer_list<std::pair<const std::string_view, Translation>> rows);
};

// Throws Declined if the layer has no row.
Values translate(const Source& source);

}  // namespace ovb::write::onnx
