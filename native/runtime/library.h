// Finds and loads OpenVINO's C library.
#pragma once

#include <filesystem>

namespace ovb::runtime {

void add_library_folder(const std::filesystem::path& folder);

struct Library {
  void* handle = nullptr;
  std::filesystem::path path;
};

// Throws Error(OVB_CODE_ENVIRONMENT), with each place that it tried.
Library load_openvino();

}  // namespace ovb::runtime
