// An ONNX graph under construction.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lower/network.h"
#include "write/onnx/wire.h"

namespace ovb::write::onnx {

// A tensor of the graph. A default one stands for an optional input that is left out.
struct Value {
  int32_t id = -1;
  DType dtype = DType::f32;
};

struct Attribute {
  Attribute(std::string_view name, int64_t value);
  Attribute(std::string_view name, int value) : Attribute(name, int64_t{value}) {}
  Attribute(std::string_view name, double value);
  Attribute(std::string_view name, std::string_view value);
  Attribute(std::string_view name, const Ints& values);
  Attribute(std::string_view name, const std::vector<std::string>& values);

  Message message;
};

using Values = std::vector<Value>;
using Attributes = std::vector<Attribute>;

class Graph {
 public:
  // Adds a constant's data to its TensorProto.
  using Store = std::function<void(Message& tensor, const Bytes& data)>;

  void name_next(std::string name) { name_ = std::move(name); }  // Nodes and constants are named after their layer.

  // The result has the dtype of the first input, unless another is given.
  Value op(std::string type, Values inputs, Attributes attributes = {}, std::optional<DType> dtype = {});
  Values op_many(std::string type, Values inputs, Attributes attributes, const std::vector<DType>& dtypes);

  Value constant(DType dtype, Ints dims, Bytes data);
  Value real(double value);        // float32, 0-d
  Value integer(int64_t value);    // int64, 0-d
  Value ints(const Ints& values);  // int64, 1-d

  bool is_constant(Value x) const { return tensors_.at(static_cast<size_t>(x.id)).data.has_value(); }
  Values operands(Value x, std::string_view type) const;  // Of the op that makes it. Empty if that has another type.

  Value cast(Value x, DType dtype);
  Value reshape(Value x, const Ints& dims);
  Value transpose(Value x, const Ints& order) { return op("Transpose", {x}, {{"perm", order}}); }
  Value unsqueeze(Value x, const Ints& axes) { return op("Unsqueeze", {x, ints(axes)}); }
  Value shape(Value x) { return op("Shape", {x}, {}, DType::i64); }
  Value size(Value x, int64_t dim) { return op("Gather", {shape(x), integer(dim)}); }
  Value iota(Value count) { return op("Range", {integer(0), count, integer(1)}); }

  // The names of the ends differ from each other.
  Value add_input(const std::string& name, const PortType& type);
  void add_output(Value x, const std::string& name, const PortType& type);
  Value keep(Value x, const std::string& name);  // Has it written under this name, though no output needs it.

  // The GraphProto, without what nothing needs.
  Message to_message(const Store& store) const;

 private:
  struct Tensor {
    std::string name;
    bool is_kept = false;  // Its name is final.
    bool is_computed = false;
    DType dtype = DType::f32;
    Ints dims = {};
    std::optional<Bytes> data = {};
  };

  struct Node {
    std::string type;
    std::string name;
    Values inputs;
    Values outputs;
    Attributes attributes;
  };

  Value add(Tensor tensor);
  Tensor& tensor(Value x) { return tensors_.at(static_cast<size_t>(x.id)); }

  std::string name_;
  std::vector<Tensor> tensors_;
  std::vector<Node> nodes_;
  std::vector<Message> inputs_;
  std::vector<Message> outputs_;
};

}  // namespace ovb::write::onnx
