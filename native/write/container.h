// The frame around blobs and cache entries: a version, a header, a payload and a checksum. docs/files.md has its
// layout.
#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

namespace ovb::write {

Bytes seal(std::string header, const Bytes& payload);

// Views into the bytes. The header may have gained spaces, which align the payload.
struct Contents {
  std::string_view header;
  std::string_view payload;
};

// Throws Error(OVB_CODE_FILE) unless the bytes are what seal() gave.
Contents unseal(const Bytes& bytes);

}  // namespace ovb::write
