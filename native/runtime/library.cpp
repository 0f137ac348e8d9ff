#include "runtime/library.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/platform.h"

namespace ovb::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVariable = "OVBRIDGE_OPENVINO";

struct AddedFolders {
  std::mutex mutex;
  std::vector<fs::path> paths;
};

AddedFolders& added_folders() {
  static AddedFolders folders;
  return folders;
}

std::vector<fs::path> folders_to_search() {
  const std::scoped_lock lock(added_folders().mutex);
  std::vector<fs::path> folders = added_folders().paths;
  std::ranges::copy(platform::library_folders(), std::back_inserter(folders));
  return folders;
}

// Tries places in turn, and remembers what went wrong at each.
class Search {
 public:
  bool try_file(const fs::path& path) {
    std::string error;
    library_ = {platform::load_library(path, error), path};
    if (library_.handle == nullptr) failures_ += text("\n  ", path.string(), ": ", error);
    return library_.handle != nullptr;
  }

  bool try_folder(const fs::path& folder) {
    if (!tried_.insert(folder.lexically_normal()).second) return false;
    std::vector<fs::path> files;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
      if (entry.path().filename().string().starts_with(file_name())) files.push_back(entry.path());
    if (files.empty()) failures_ += text("\n  ", folder.string(), ": ", error ? error.message() : "no such file in it");
    std::ranges::sort(files, std::greater());  // The newest version first.
    return std::ranges::any_of(files, [&](const fs::path& file) { return try_file(file); });
  }

  static std::string file_name() { return platform::library_file_name("openvino_c"); }
  const Library& library() const { return library_; }

  [[noreturn]] void fail(std::string_view remedy) const {
    throw Error(OVB_CODE_ENVIRONMENT, text("Expected OpenVINO's library ", file_name(), ", but found none that loads.",
                                           failures_, "\n", remedy));
  }

 private:
  Library library_;
  std::string failures_;
  std::set<fs::path> tried_;
};

}  // namespace

void add_library_folder(const fs::path& folder) {
  const std::scoped_lock lock(added_folders().mutex);
  added_folders().paths.push_back(folder);
}

Library load_openvino() {
  Search search;
  if (const std::optional<std::string> place = platform::environment_variable(kVariable)) {
    std::error_code ignored;
    if (fs::is_directory(*place, ignored) ? search.try_folder(*place) : search.try_file(*place))
      return search.library();
    search.fail(text("Set ", kVariable, " to that library or its folder, or unset it to search the usual places."));
  }
  for (const fs::path& folder : folders_to_search())
    if (search.try_folder(folder)) return search.library();
  if (search.try_file(Search::file_name())) return search.library();
  search.fail(text("Install the Python package `openvino` or the NuGet package OvBridge.Runtime.", platform::name(),
                   ", or set ", kVariable, " to the library's folder."));
}

}  // namespace ovb::runtime
