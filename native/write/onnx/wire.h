// Protobuf's wire format. The core links no libprotobuf, which would clash with the one that a framework brings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace ovb::write::onnx {

// A message as it is written. Weights are referred to, and not copied.
class Message {
 public:
  Message& integer(int field, int64_t value);
  Message& real(int field, float value);
  Message& string(int field, std::string_view value);
  Message& bytes(int field, const Bytes& value);
  Message& message(int field, const Message& value);

  size_t size() const;
  std::vector<Bytes> parts() const;  // They borrow from the message.
  std::string flattened() const;

 private:
  struct Piece {
    std::string own = {};
    Bytes referred = {};
  };

  Message& varint(uint64_t value);

  std::vector<Piece> pieces_ = {Piece{}};  // The last refers to nothing.
};

// The values of one field that holds strings or messages. Throws Error(OVB_CODE_FILE) if `message` is not whole.
std::vector<std::string_view> read_field(std::string_view message, int field);

// The last of them, or empty text.
std::string_view read_one(std::string_view message, int field);

}  // namespace ovb::write::onnx
