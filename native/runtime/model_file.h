#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "runtime/model.h"

namespace ovb::runtime {

struct ModelFile {
  std::shared_ptr<const Model> model;
  write::Notes notes;
  // What it was read from, for runtime/packing.h. These share their weights with the model.
  std::optional<write::Ir> ir = {};
  Bytes blob = {};
};

// Reads a file in the format that its extension names, and makes it ready to run.
ModelFile open_model(const std::filesystem::path& path, const Options& options);
ModelFile open_ir(write::Ir ir, const Options& options);
ModelFile open_blob(const Bytes& bytes, const Options& options);

// Why OpenVINO cannot read ONNX in this process, if it cannot.
std::optional<std::string> onnx_obstacle();

}  // namespace ovb::runtime
