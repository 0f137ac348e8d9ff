// The ATen graph: pure ops on tensors whose sizes may be symbolic. Weights are inputs, and nothing is mutated.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"
#include "graph/size.h"

namespace ovb {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

struct TensorRef {
  ValueId id = kNoValue;
  bool operator==(const TensorRef&) const = default;
};

// An argument that only its host understands.
struct HostValue {
  std::string text;
  bool operator==(const HostValue&) const = default;
};

struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, Size, double, std::string, TensorRef, HostValue, List> value;

  template <class T>
  const T* get() const {
    return std::get_if<T>(&value);
  }
  bool operator==(const Argument& other) const;  // NaN equals NaN.
};

struct NamedArgument {
  std::string name;
  Argument argument;
  bool written = false;  // The host's op writes into it. In the graph, its new value is one of the node's results.
  bool operator==(const NamedArgument&) const = default;
};

struct ValueInfo {
  DType dtype = DType::f32;
  Shape shape;
  Ints order;   // The memory order that eager gave it. Lowering never needs it.
  Range range;  // What the trace saw in an external or in an integer result; else unbounded.
};

struct Node {
  std::string op;  // "aten::add_"
  std::string overload = {};
  std::vector<NamedArgument> arguments = {};
  // What the op returns, then the new values of written tensors that it does not return.
  std::vector<ValueId> results = {};
  // For each written tensor, in the order of the arguments, the position of its new value in `results`.
  Ints written_results = {};

  int64_t source = -1;         // The host's token for the op, or -1 if the recorder added it.
  std::string source_op = {};  // The name under which the host knows it, which reports use.
  std::string module = {};
  std::string module_class = {};
  bool view = false;    // Its results share memory with its first argument.
  bool random = false;  // It draws from the host's generator.
  bool varies = false;  // Its result sizes depend on values.

  // The same computation in simpler ops. If any of them is declined, the host runs this node as a whole.
  std::vector<Node> decomposition = {};
  std::vector<ValueId> decomposed_results = {};

  const Argument* find(std::string_view name) const;
  std::vector<ValueId> inputs() const;
};

struct Graph {
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;  // In the order in which they ran.

  const ValueInfo& operator[](ValueId id) const { return values.at(static_cast<size_t>(id)); }
  Fallback fallback(const Node& node, std::string cause, std::string remedy) const;
};

void collect_tensors(const Argument& argument, std::vector<ValueId>& out);

// The op's name without the mark of an in-place variant: "aten::add_" gives "aten::add".
std::string functional_name(std::string_view op);

}  // namespace ovb
