// What a lowering sees, what it returns, and how it joins the table.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "lower/builder.h"

namespace ovb::lower {

// One ATen call. Arguments go by their schema names, and an accessor throws Declined if it finds another kind.
//
// Tensors are float32, boolean or integers within kExactIntegers: half types arrive as float32, and other dtypes are
// declined before a lowering sees them. In-place and out= variants use the row of the plain op.
class Call {
 public:
  Call(Builder& builder, const Graph& graph, const Node& node, std::function<Value(ValueId)> value,
       std::function<bool(ValueId)> used);

  Builder& builder() const { return *builder_; }
  const Node& node() const { return *node_; }
  const std::string& overload() const { return node_->overload; }

  bool has(std::string_view name) const;  // The schema has it, and it is not None.
  bool is_tensor(std::string_view name) const;
  const Argument& argument(std::string_view name) const;

  Value tensor(std::string_view name) const;
  Value optional_tensor(std::string_view name) const;       // An empty Value for None.
  std::vector<Value> tensors(std::string_view name) const;  // Likewise for each None in the list.
  DType source_dtype(std::string_view name) const;          // A tensor's dtype in the framework.
  // A tensor or a scalar, possibly symbolic, converted to `dtype`.
  Value operand(std::string_view name, DType dtype) const;

  bool flag(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  std::string string(std::string_view name) const;
  Size size(std::string_view name) const;
  Shape sizes(std::string_view name) const;  // A lone integer is a list of one, and None is an empty list.
  // Likewise. With `repeat`, a list of one stands for that many, as in `int[2] stride`.
  Ints integers(std::string_view name, size_t repeat = 1) const;

  // What eager returned, so no lowering has to work out type promotion or result sizes.
  size_t result_count() const { return node_->results.size(); }
  DType dtype(size_t result = 0) const;  // float32 for a half type.
  const Shape& shape(size_t result = 0) const;
  bool used(size_t result) const;

 private:
  Builder* builder_;
  const Graph* graph_;
  const Node* node_;
  std::function<Value(ValueId)> value_;
  std::function<bool(ValueId)> used_;
};

// One value for each result. An unused result may be empty, or left off the end. The table converts each to eager's
// dtype, and declines the op if the sizes differ from eager's or an integer's range is not proved to be exact.
struct Lowered {
  Lowered(Value value) : values{value} {}                            // NOLINT(google-explicit-constructor)
  Lowered(std::initializer_list<Value> values) : values(values) {}   // NOLINT(google-explicit-constructor)
  Lowered(std::vector<Value> values) : values(std::move(values)) {}  // NOLINT(google-explicit-constructor)
  std::vector<Value> values;
};

// A lowering declines by throwing Declined.
using Lowering = std::function<Lowered(const Call&)>;

struct Row {
  std::string_view op;  // "aten::add", for every overload.
  Lowering lowering;
};

// Each file in families/ defines one of these, which adds its rows to the table.
struct Family {
  Family(std::initializer_list<Row> rows);
};

}  // namespace ovb::lower
