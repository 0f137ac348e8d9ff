// ONNX, as a file and perhaps its external data.
#pragma once

#include "write/ir.h"

namespace ovb::write::onnx {

// Throws Declined, naming every such layer, if some have no form in ONNX.
void save(const Network& network, const Notes& notes, const Draft& draft);

// What OpenVINO's ONNX front end needs of a file, whoever wrote it. Throws Error(OVB_CODE_FILE) unless it is whole.
Ir load(const std::filesystem::path& path);

// A model of one op, to find out whether that front end is installed.
std::string smallest_model();

}  // namespace ovb::write::onnx
