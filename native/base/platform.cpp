#include "base/platform.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>

#include "base/error.h"
#include "base/strings.h"

namespace ovb::platform {

std::optional<std::string> environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): the core never sets a variable.
  std::string trimmed = strings::trimmed(value == nullptr ? "" : value);
  if (trimmed.empty()) return std::nullopt;
  return trimmed;
}

std::string library_file_name(std::string_view name) { return text("lib", name, ".so"); }

void* load_library(const std::filesystem::path& path, std::string& error) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) error = dlerror();  // NOLINT(concurrency-mt-unsafe): the message is per thread.
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::filesystem::path library_folder(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) return {};
  return std::filesystem::path(info.dli_fname).parent_path();
}

void on_fork(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace ovb::platform
