#include "write/onnx/wire.h"

#include <bit>

#include "base/error.h"
#include "write/draft.h"

namespace ovb::write::onnx {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

uint64_t key(int field, WireType type) { return (static_cast<uint64_t>(field) << 3) | type; }

[[noreturn]] void refuse() {
  throw Error(OVB_CODE_FILE, "Expected an ONNX model, but found a file that is cut short or of another kind.");
}

std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) refuse();
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  refuse();
}

}  // namespace

Message& Message::varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) pieces_.back().own.push_back(static_cast<char>(value | 0x80));
  pieces_.back().own.push_back(static_cast<char>(value));
  return *this;
}

Message& Message::integer(int field, int64_t value) {
  return varint(key(field, kVarint)).varint(static_cast<uint64_t>(value));
}

Message& Message::real(int field, float value) {
  varint(key(field, kFixed32));
  for (int shift = 0; shift < 32; shift += 8)
    pieces_.back().own.push_back(static_cast<char>(std::bit_cast<uint32_t>(value) >> shift));
  return *this;
}

Message& Message::string(int field, std::string_view value) {
  varint(key(field, kDelimited)).varint(value.size());
  pieces_.back().own += value;
  return *this;
}

Message& Message::bytes(int field, const Bytes& value) {
  varint(key(field, kDelimited)).varint(value.size());
  pieces_.back().referred = value;
  pieces_.emplace_back();
  return *this;
}

Message& Message::message(int field, const Message& value) {
  varint(key(field, kDelimited)).varint(value.size());
  pieces_.back().own += value.pieces_.front().own;
  pieces_.back().referred = value.pieces_.front().referred;
  pieces_.insert(pieces_.end(), value.pieces_.begin() + 1, value.pieces_.end());
  return *this;
}

size_t Message::size() const {
  size_t size = 0;
  for (const Piece& piece : pieces_) size += piece.own.size() + piece.referred.size();
  return size;
}

std::vector<Bytes> Message::parts() const {
  std::vector<Bytes> parts;
  for (const Piece& piece : pieces_) parts.insert(parts.end(), {bytes_of(piece.own), piece.referred});
  return parts;
}

std::string Message::flattened() const {
  std::string all;
  for (const Bytes& part : parts()) all += text_of(part);
  return all;
}

std::vector<std::string_view> read_field(std::string_view message, int field) {
  std::vector<std::string_view> values;
  while (!message.empty()) {
    const uint64_t found = take_varint(message);
    const uint64_t type = found & 7;
    if (type == kVarint) {
      take_varint(message);
    } else if (type == kFixed32 || type == kFixed64) {
      take(message, type == kFixed32 ? 4 : 8);
    } else if (type == kDelimited) {
      const std::string_view value = take(message, take_varint(message));
      if (found == key(field, kDelimited)) values.push_back(value);
    } else {
      refuse();
    }
  }
  return values;
}

std::string_view read_one(std::string_view message, int field) {
  const std::vector<std::string_view> values = read_field(message, field);
  return values.empty() ? std::string_view() : values.back();
}

}  // namespace ovb::write::onnx
