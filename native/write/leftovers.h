// What a process that was killed while it wrote a Draft leaves behind.
#pragma once

#include <filesystem>

namespace ovb::write {

// The path itself, unless the kill came as its files were being replaced. Then it is where the earlier ones lie whole.
std::filesystem::path whole_model_at(const std::filesystem::path& path);

}  // namespace ovb::write
