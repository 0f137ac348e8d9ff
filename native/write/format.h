// The kinds of model file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/strings.h"

namespace ovb::write {

enum class Format : uint8_t { ir, onnx, blob, torchscript };

// By the extension, in any case.
inline std::optional<Format> format_of(const std::filesystem::path& path) {
  const std::string extension = strings::lower_case(path.extension().string());
  if (extension == ".xml") return Format::ir;
  if (extension == ".onnx") return Format::onnx;
  if (extension == ".blob") return Format::blob;
  if (extension == ".pt") return Format::torchscript;
  return std::nullopt;
}

}  // namespace ovb::write
