// Builds a Network, and keeps track of what the lowered graph takes for granted.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "lower/network.h"

namespace ovb::lower {

class Builder;

// A tensor in the network under construction. Cheap to copy. A default one stands for None or an unused result.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, Port port) : builder_(&builder), port_(port) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const;
  Port port() const { return port_; }
  const Layer& layer() const;       // The layer that makes it. Valid until the next layer is added.
  Value input(size_t index) const;  // An input of that layer.

  DType dtype() const;
  Shape shape() const;
  int64_t rank() const;
  int64_t axis(int64_t dim) const;  // Wraps a dimension that counts from the end. A 0-d tensor has the axis 0.
  Size size(int64_t dim) const;
  Range range() const;
  // Whether it is free of NaN and infinities. A yes makes an exported file refuse inputs that are not,
  // so ask only where the answer picks a faster form.
  bool finite() const;

 private:
  Builder* builder_ = nullptr;
  Port port_;
};

class Builder {
 public:
  // A boolean scalar that must come out true for the network's results to be eager's.
  struct Requirement {
    Value condition;
    std::string cause;
    size_t node = 0;
  };

  // A condition on sizes that a node's lowering took for granted.
  struct Guard {
    Size condition;
    size_t node = 0;
  };

  Value emit(std::string type, int opset, const std::vector<Value>& inputs, std::vector<Attribute> attributes,
             PortType result);
  std::vector<Value> emit_many(std::string type, int opset, const std::vector<Value>& inputs,
                               std::vector<Attribute> attributes, std::vector<PortType> results);
  // Records tighter bounds, which the caller has proved, on a value that it has just made.
  Value bounded(Value value, Range range);

  Value parameter(std::string name, PortType type);
  Value constant(PortType type, Bytes data);
  Value constant(DType dtype, Shape shape, std::span<const double> values);  // float32, an integer type or boolean.
  Value scalar(DType dtype, double value);                                   // 0-d
  Value ints(const Ints& values);                                            // int64, 1-d
  Value size(const Size& size);                                              // int64, 0-d
  Value sizes(const Shape& sizes);                                           // int64, 1-d

  // Decides a condition on sizes as in the traced call. Unless it is proved, calls that decide otherwise are
  // kept away from this plan, so prefer forms that need no decision.
  bool holds(const Size& condition);
  // Every element of `condition` must be true, or else eager takes the call. The graph must not crash either way.
  void require(const Value& condition, std::string cause);
  // Requires low <= value <= high, as cheaply as it can, and gives an integer value that surely lies there.
  Value require_within(const Value& value, const Size& low, const Size& high, std::string cause);

  // For the planner.
  struct Mark {
    size_t requirements = 0;
    size_t guards = 0;
  };
  Mark begin_node(size_t node, std::string name);
  void undo(Mark mark);
  PortType& type_of(const Value& value);
  Network& network() { return network_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  const std::vector<Guard>& guards() const { return guards_; }
  // The symbols that no input has as a size. Each became an int64 scalar input, at this position.
  const std::map<size_t, int64_t>& symbol_inputs() const { return symbol_inputs_; }
  bool relies_on_finite() const { return relies_on_finite_; }

 private:
  friend class Value;
  Value input_size(const Size& size);  // Empty unless some input has that size.
  Value atom(const Size::Atom& atom);

  Network network_;
  std::string name_;
  size_t node_ = 0;
  std::vector<Requirement> requirements_;
  std::vector<Guard> guards_;
  std::map<std::string, Value> known_sizes_;
  std::map<size_t, int64_t> symbol_inputs_;
  bool relies_on_finite_ = false;
};

}  // namespace ovb::lower
