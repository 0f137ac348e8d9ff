// OpenVINO's IR, version 11.
#pragma once

#include <filesystem>
#include <string>

#include "lower/network.h"

namespace ovb::write {

struct Ir {
  std::string xml;
  Bytes weights;
};

Ir to_ir(const Network& network);

// Writes `path` and the .bin beside it. A failure leaves any earlier files whole.
void save(const Ir& ir, const std::filesystem::path& path);

}  // namespace ovb::write
