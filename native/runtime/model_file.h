#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "runtime/model.h"

namespace ovb::runtime {

// Reads a file in the format that its extension names, and makes it ready to run.
std::pair<std::shared_ptr<const Model>, write::Notes> open_model(const std::filesystem::path& path,
                                                                 const Options& options);

}  // namespace ovb::runtime
