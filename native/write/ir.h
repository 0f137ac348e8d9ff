// OpenVINO's IR, version 11.
#pragma once

#include <filesystem>
#include <string>

#include "lower/network.h"
#include "write/draft.h"
#include "write/notes.h"

namespace ovb::write {

struct Ir {
  std::string xml;  // OpenVINO takes the bytes of an ONNX model here too.
  Bytes weights;
  double grain = kInfinity;  // As estimate_grain gives it.
  Notes notes = {};
  std::filesystem::path file = {};  // If there is one, OpenVINO reads the model from it.
};

// Constants that only this network holds are freed as they are copied.
Ir to_ir(Network network);

// IR has no way to spell a backslash or a control character in a name.
std::string spellable(std::string name);

// Writes the .xml file and the .bin beside it.
void save_ir(const Ir& ir, const Draft& draft);

// Reads a pair of files, whoever wrote them. Throws Error(OVB_CODE_FILE) unless they are IR and belong together.
Ir load_ir(const std::filesystem::path& path);

}  // namespace ovb::write
