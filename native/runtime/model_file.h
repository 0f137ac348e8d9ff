#pragma once

#include <filesystem>
#include <memory>

#include "runtime/model.h"

namespace ovb::runtime {

struct ModelFile {
  std::shared_ptr<const Model> model;
  write::Notes notes;
};

// Reads a file in the format that its extension names, and makes it ready to run.
ModelFile open_model(const std::filesystem::path& path, const Options& options);

// Whether OpenVINO's ONNX front end is installed.
bool reads_onnx();

}  // namespace ovb::runtime
