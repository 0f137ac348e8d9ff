#include "base/platform.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <clocale>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <span>
#include <thread>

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

std::vector<std::filesystem::path> libraries_at_hand() { return {}; }  // DLLs keep their symbols apart.

void prefer_large_pages(void* /*data*/, size_t /*size*/) {}  // They take a privilege that few processes have.

int64_t allowed_processors() {
  const int64_t all = std::max(std::thread::hardware_concurrency(), 1U);
  int64_t allowed = all;
  DWORD_PTR own = 0;
  DWORD_PTR system = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &system) != 0 && own != 0 && own != system)
    allowed = std::popcount(own);
  constexpr DWORD kCapped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  constexpr int64_t kWholeMachine = 10000;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  if (QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate, nullptr) != 0 &&
      (rate.ControlFlags & kCapped) == kCapped)
    allowed = std::min(allowed, (all * rate.CpuRate + kWholeMachine - 1) / kWholeMachine);
  return std::max<int64_t>(allowed, 1);
}

int keeping_affinity(int (*ask)()) { return ask(); }

void release_free_memory() {}  // Its heap does that unasked.

void on_fork(void (* /*handler*/)()) {}

void around_fork(void (* /*before*/)(), void (* /*after*/)()) {}

#else

namespace {

std::string raw_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): the core never sets a variable.
  return value == nullptr ? "" : value;
}

using Mask = std::array<cpu_set_t, 8>;  // Each holds 1,024 processors.

// In whole processors, rounded up. No limit reads as "max" in version 2 of control groups, and as -1 in version 1.
std::optional<int64_t> quota_of(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota + period - 1) / period;
}

// The process's control groups and all above them. In a container, often only the topmost exists.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> groups;
  std::ifstream listing("/proc/self/cgroup");
  std::string controllers;
  std::string path;
  for (std::string id; getline(listing, id, ':') && getline(listing, controllers, ':') && getline(listing, path);) {
    if (!controllers.empty() && std::ranges::count(strings::split(controllers, ","), "cpu") == 0) continue;
    groups.emplace_back(controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (const std::string& part : strings::split(path, "/")) groups.push_back(groups.back() / part);
  }
  return groups;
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

std::vector<std::filesystem::path> libraries_at_hand() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path program = fs::read_symlink("/proc/self/exe", ignored);
  std::vector<fs::path> libraries(fs::directory_iterator(program.parent_path() / "../lib", ignored), {});
  const auto add = [](dl_phdr_info* loaded, size_t /*size*/, void* all) {
    static_cast<std::vector<fs::path>*>(all)->emplace_back(loaded->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &libraries);
  return libraries;
}

void prefer_large_pages(void* data, size_t size) {
  constexpr size_t kLargePage = size_t{2} << 20;
  if (std::align(kLargePage, kLargePage, data, size) != nullptr)
    madvise(data, size / kLargePage * kLargePage, MADV_HUGEPAGE);
}

int64_t allowed_processors() {
  Mask mask{};
  int64_t allowed = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) allowed = CPU_COUNT_S(sizeof mask, mask.data());
  for (const std::filesystem::path& group : control_groups())
    allowed = std::min(allowed, quota_of(group).value_or(allowed));
  return std::max<int64_t>(allowed, 1);
}

int keeping_affinity(int (*ask)()) {
  Mask mask{};
  const bool is_known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const int answer = ask();
  if (is_known) sched_setaffinity(0, sizeof mask, mask.data());
  return answer;
}

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void on_fork(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

void around_fork(void (*before)(), void (*after)()) { pthread_atfork(before, after, after); }

#endif

std::optional<std::string> environment_variable(const std::string& name) {
  std::string value = strings::trimmed(raw_variable(name));
  if (value.empty()) return std::nullopt;
  return value;
}

#if defined(__x86_64__) && defined(__GNUC__)
int64_t vector_lanes() { return __builtin_cpu_supports("avx512f") ? 16 : __builtin_cpu_supports("avx2") ? 8 : 0; }
bool is_amd() { return __builtin_cpu_is("amd"); }
#else
int64_t vector_lanes() { return 0; }
bool is_amd() { return false; }
#endif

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
