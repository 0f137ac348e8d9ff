#include "write/container.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "write/draft.h"

namespace ovb::write {
namespace {

constexpr std::array<char, 8> kMagic = {'O', 'V', 'B', 'R', 'B', 'L', 'O', 'B'};
constexpr uint32_t kVersion = 1;
constexpr size_t kAlignment = 64;  // Of the payload, whose weights OpenVINO reads in place.
constexpr const char* kRemedy = " Copy or export the model again.";

// Then come the header, as JSON, and the payload.
struct Prefix {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t header_size = 0;
  uint64_t payload_size = 0;
  uint64_t checksum = 0;  // Of all that follows. OpenVINO itself accepts damaged bytes.
};
static_assert(sizeof(Prefix) == 32 && std::endian::native == std::endian::little);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(OVB_CODE_FILE, text(parts...));
}

uint64_t checksum_of(const Bytes& blob) {
  return XXH3_64bits(blob.data() + sizeof(Prefix), blob.size() - sizeof(Prefix));
}

Prefix checked_prefix(const Bytes& bytes) {
  Prefix prefix;
  if (!text_of(bytes).starts_with({kMagic.data(), kMagic.size()}))
    refuse("Expected a blob that ovbridge exported, but found another kind of file.");
  if (bytes.size() < sizeof prefix) refuse("Expected a whole blob, but found only ", bytes.size(), " bytes.", kRemedy);
  std::memcpy(&prefix, bytes.data(), sizeof prefix);
  if (prefix.version != kVersion)
    refuse("Expected version ", kVersion, " of the blob format, but found version ", prefix.version,
           ". Export the model again with this version of ovbridge.");
  const uint64_t size = sizeof prefix + prefix.header_size + prefix.payload_size;
  if (size != bytes.size() || prefix.payload_size > size)
    refuse("Expected a blob of ", size, " bytes, but found ", bytes.size(), ".", kRemedy);
  if (prefix.checksum != checksum_of(bytes))
    refuse("Expected the blob to match its checksum, but found damaged bytes.", kRemedy);
  return prefix;
}

}  // namespace

Bytes seal(std::string header, const Bytes& payload) {
  header.append(kAlignment - (sizeof(Prefix) + header.size()) % kAlignment, ' ');
  Prefix prefix{.header_size = static_cast<uint32_t>(header.size()), .payload_size = payload.size()};
  const Bytes blob(sizeof prefix + header.size() + payload.size());
  std::memcpy(blob.data() + sizeof prefix, header.data(), header.size());
  std::copy_n(payload.data(), payload.size(), blob.data() + sizeof prefix + header.size());
  prefix.checksum = checksum_of(blob);
  std::memcpy(blob.data(), &prefix, sizeof prefix);
  return blob;
}

Contents unseal(const Bytes& bytes) {
  const size_t header_size = checked_prefix(bytes).header_size;
  const std::string_view rest = text_of(bytes).substr(sizeof(Prefix));
  return {rest.substr(0, header_size), rest.substr(header_size)};
}

}  // namespace ovb::write
