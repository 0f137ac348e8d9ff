#include "base/platform.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#endif

#include <clocale>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/error.h"
#include "base/strings.h"

namespace ovb::platform {

#ifdef _WIN32

namespace {

// std::filesystem converts narrow text by the C runtime's locale. That runtime is linked in, so the host keeps its own.
const char* const kLocale = std::setlocale(LC_CTYPE, ".UTF-8");

constexpr DWORD kLongestText = 32767;  // Of a path, and of a variable.

std::string raw_variable(const std::string& name) {
  std::wstring value(kLongestText, L'\0');
  value.resize(GetEnvironmentVariableW(std::filesystem::path(name).c_str(), value.data(), kLongestText));
  return std::filesystem::path(value).string();
}

}  // namespace

std::string library_file_name(std::string_view name) { return text(name, ".dll"); }

void* load_library(const std::filesystem::path& path, std::string& error) {
  // A library's dependencies lie beside it, where Windows looks only if it is asked to.
  HMODULE library = path.has_parent_path()
                        ? LoadLibraryExW(absolute(path).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH)
                        : LoadLibraryW(path.c_str());
  if (library == nullptr) error = std::system_category().message(static_cast<int>(GetLastError()));
  return library;
}

void* find_loaded_library(const std::string& file_name) { return GetModuleHandleA(file_name.c_str()); }

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::vector<std::filesystem::path> library_folders() {
  constexpr DWORD kByAddress = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE core = nullptr;
  if (GetModuleHandleExW(kByAddress, reinterpret_cast<LPCWSTR>(&kLocale), &core) == 0) return {};
  std::wstring own(kLongestText, L'\0');
  own.resize(GetModuleFileNameW(core, own.data(), kLongestText));
  return {
      std::filesystem::path(own).parent_path()};  // DLLs have no version in their names, so the loader finds others.
}

void prefer_large_pages(void* /*data*/, size_t /*size*/) {}  // They take a privilege that few processes have.

void on_fork(void (* /*handler*/)()) {}

#else

namespace {

std::string raw_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): the core never sets a variable.
  return value == nullptr ? "" : value;
}

}  // namespace

std::string library_file_name(std::string_view name) { return text("lib", name, ".so"); }

void* load_library(const std::filesystem::path& path, std::string& error) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) error = dlerror();  // NOLINT(concurrency-mt-unsafe): the message is per thread.
  return library;
}

void* find_loaded_library(const std::string& file_name) { return dlopen(file_name.c_str(), RTLD_LAZY | RTLD_NOLOAD); }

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

#endif

std::optional<std::string> environment_variable(const std::string& name) {
  std::string value = strings::trimmed(raw_variable(name));
  if (value.empty()) return std::nullopt;
  return value;
}

std::string_view name() {
#if defined(_WIN32)
  return "win-x64";
#elif defined(__aarch64__)
  return "linux-arm64";
#else
  return "linux-x64";
#endif
}

}  // namespace ovb::platform
