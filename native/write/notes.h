// What a model file says beyond its graph. Every format stores it as the same JSON text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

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

struct Notes {
  std::vector<InputLimits> limits = {};
  // The model's last outputs are boolean scalars that must be true. Each of these says what it means if one is not.
  std::vector<std::string> checks = {};
  std::map<std::string, std::string> metadata = {};
  DType arithmetic = DType::f32;  // As the network's, if the device must be told.
};

std::string to_json(const Notes& notes);

// Empty text gives empty notes. Throws Error(OVB_CODE_FILE) for any other that to_json() did not write.
Notes parse_notes(std::string_view json);

}  // namespace ovb::write
