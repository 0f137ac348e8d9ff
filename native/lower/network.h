// The lowered graph: OpenVINO layers in the order in which they were made, so inputs come before their users.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/tensor.h"
#include "graph/size.h"

namespace ovb {

struct Port {
  int32_t layer = -1;
  int32_t index = 0;
  auto operator<=>(const Port&) const = default;
};

struct PortType {
  DType dtype = DType::f32;
  Shape shape = {};
  Range range = {};
};

// One attribute of a layer, as IR spells it.
struct Attribute {
  Attribute(std::string name, std::string value) : name(std::move(name)), value(std::move(value)) {}
  Attribute(std::string name, const char* value) : Attribute(std::move(name), std::string(value)) {}
  Attribute(std::string name, bool value);
  Attribute(std::string name, int value);
  Attribute(std::string name, int64_t value);
  Attribute(std::string name, double value);
  Attribute(std::string name, const Ints& values);
  Attribute(std::string name, DType value);

  std::string name;
  std::string value;
};

struct Layer {
  std::string type;  // "Convolution". "Parameter" and "Const" take their attributes from their output.
  int opset = 1;
  std::vector<Port> inputs = {};
  std::vector<Attribute> attributes = {};
  std::vector<PortType> outputs = {};
  std::string name = {};  // "layer1.0.conv1/aten::convolution". Not unique: the writer makes it so.
  Bytes data = {};        // Of a Const, in row-major order. It may be borrowed from the host until it is written.
  bool nibbles = false;   // Of a uint8 Const: `data` holds values of 4 bits, two to a byte, the first in the low half.
  bool precise = false;   // It computes in float32, whatever the network's arithmetic is.
};

struct Network {
  struct End {
    std::string name;
    Port port;
  };

  std::vector<Layer> layers;  // Those that no output needs are not written, except for the inputs.
  std::vector<End> inputs;    // Parameters. The range of each is a limit that must be checked before a run.
  std::vector<End> outputs;   // Any port, also an input, a constant, or one port twice.
  // What the device computes float32 layers in, if it can: f32, bf16 or f16.
  DType arithmetic = DType::f32;

  const PortType& type(Port port) const {
    return layers.at(static_cast<size_t>(port.layer)).outputs.at(static_cast<size_t>(port.index));
  }
};

}  // namespace ovb
