// A compiled model as bytes, which load with no compile step. docs/files.md has the format.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "runtime/model.h"

namespace ovb::runtime {

struct Blob {
  std::shared_ptr<const Model> model;
  std::string notes;  // Any UTF-8 text.
};

// AUTO and its like choose their devices while they run, so they have no compiled form.
bool can_export(const std::string& device);

// OpenVINO exports only to a file, so one stands in `scratch_folder` for a moment.
// Throws Error if the model's device cannot export.
Bytes to_blob(const Model& model, const std::string& notes, const std::filesystem::path& scratch_folder);

// The model keeps `bytes`, which must own their memory. It runs as it was compiled, except where `options` differ
// from the defaults. Throws Error(OVB_CODE_FILE) if the bytes are damaged, or are for another device or OpenVINO.
Blob from_blob(const Bytes& bytes, const Options& options);

}  // namespace ovb::runtime
