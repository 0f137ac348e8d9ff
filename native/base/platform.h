// All that depends on the operating system, but for base/redirect.h.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ovb::platform {

// As NuGet spells it: "linux-x64".
std::string_view name();

// Nothing if the variable is unset or blank.
std::optional<std::string> environment_variable(const std::string& name);

// "libname.so" or "name.dll". Installed files may carry a version after it.
std::string library_file_name(std::string_view name);

// The library stays loaded for good. On failure it gives null, and `error` holds the loader's own words.
void* load_library(const std::filesystem::path& path, std::string& error);
void* find_loaded_library(const std::string& file_name);  // Null unless the process has it already.
void* find_symbol(void* library, const char* name);

// The core's own folder, then those that the loader searches for it. The loader itself finds only exact file names.
std::vector<std::filesystem::path> library_folders();

// The libraries whose symbols may take the place of a new one's: those that are loaded, and those of the program's own
// environment, which it may load later.
std::vector<std::filesystem::path> libraries_at_hand();

// Asks for large pages behind memory that is about to be filled, which spares most of its page faults.
void prefer_large_pages(void* data, size_t size);

// How many processors the calling thread's affinity mask and the container's quota allow. At least 1.
int64_t allowed_processors();
// The floats in one vector of an x86 processor with AVX2 or AVX-512, and 0 for any other.
int64_t vector_lanes();
bool is_amd();

// Calls `ask`, and gives the calling thread its affinity mask back if that has changed it.
int keeping_affinity(int (*ask)());

// Hands the heap's free pages back to the system.
void release_free_memory();

// Calls `handler` in the child after each fork.
void on_fork(void (*handler)());

// Calls `before` as each fork begins, and `after` in both processes.
void around_fork(void (*before)(), void (*after)());

}  // namespace ovb::platform
