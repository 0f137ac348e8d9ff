// OpenVINO's IR, version 11.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "lower/network.h"

namespace ovb::write {

// What a model takes for granted about one input, and OpenVINO does not check.
struct InputLimits {
  struct Dim {
    int64_t dim = 0;
    Range range = {};
    std::string symbol = {};  // Dimensions with the same symbol have the same size.
  };

  std::string name;
  Range values = {};
  std::vector<Dim> dims = {};
};

struct Ir {
  std::string xml;
  Bytes weights;
  double work = kInfinity;  // As estimate_work gives it.
  std::vector<InputLimits> limits = {};
};

Ir to_ir(const Network& network);

// Writes `path` and the .bin beside it. A failure leaves any earlier files whole.
void save(const Ir& ir, const std::filesystem::path& path);

// Reads a pair of files, whoever wrote them. Throws Error(OVB_CODE_FILE) unless they are IR and belong together.
Ir load(const std::filesystem::path& path);

}  // namespace ovb::write
