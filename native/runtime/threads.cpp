#include "runtime/threads.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/platform.h"

namespace ovb::runtime {
namespace {

std::atomic<int64_t> host_limit = 0;

// at::get_num_threads(), which Python and TorchSharp both set. 0 in a process without libtorch.
int64_t libtorch_threads() {
  void* torch = platform::find_loaded_library(platform::library_file_name("torch_cpu"));
  if (torch == nullptr) return 0;
  for (const char* name : {"_ZN2at15get_num_threadsEv", "?get_num_threads@at@@YAHXZ"}) {
    // LLVM's OpenMP resets the affinity of a thread that it meets for the first time.
    if (void* get = platform::find_symbol(torch, name))
      return platform::keeping_affinity(reinterpret_cast<int (*)()>(get));
  }
  return 0;
}

}  // namespace

int64_t usable_threads() {
  int64_t usable = platform::allowed_processors();
  for (const int64_t limit : {host_limit.load(), libtorch_threads()}) {
    if (limit > 0) usable = std::min(usable, limit);
  }
  return usable;
}

void limit_threads(int64_t count) { host_limit = count; }

Properties within_thread_limit(Properties properties) {
  const int64_t usable = usable_threads();
  if (usable >= std::thread::hardware_concurrency()) return properties;  // OpenVINO knows the kinds of cores.
  const std::string key = "INFERENCE_NUM_THREADS";
  const auto nested = properties.find("DEVICE_PROPERTIES");
  if (nested == properties.end() || properties.contains(key)) {
    if (std::string& count = properties[key]; count.empty() || count == "0") count = std::to_string(usable);
    return properties;
  }
  std::string& settings = nested->second;
  const std::string opening = "{CPU:{";
  if (const size_t open = settings.find(key + ":0"); open != std::string::npos)
    settings.replace(open + key.size() + 1, 1, std::to_string(usable));
  else if (settings.starts_with(opening) && settings.find(key) == std::string::npos)
    settings.insert(opening.size(), text(key, ":", usable, ","));
  return properties;
}

}  // namespace ovb::runtime
