#include "base/platform.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <span>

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

std::vector<std::filesystem::path> library_folders() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&library_folders), &own) == 0) return {};
  std::vector folders = {std::filesystem::path(own.dli_fname).parent_path()};
  void* core = dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo header{};
  if (core == nullptr || dlinfo(core, RTLD_DI_SERINFOSIZE, &header) != 0) return folders;
  std::vector<Dl_serinfo> search(header.dls_size / sizeof(header) + 1, header);  // The entries follow the header.
  if (dlinfo(core, RTLD_DI_SERINFO, search.data()) != 0) return folders;
  for (const Dl_serpath& entry : std::span(&search.front().dls_serpath[0], header.dls_cnt))
    folders.emplace_back(entry.dls_name);
  return folders;
}

void prefer_large_pages(void* data, size_t size) {
  constexpr size_t kLargePage = size_t{2} << 20;
  if (std::align(kLargePage, kLargePage, data, size) != nullptr)
    madvise(data, size / kLargePage * kLargePage, MADV_HUGEPAGE);
}

void on_fork(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace ovb::platform
