#include "runtime/openmp.h"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>

#include "base/platform.h"
#include "runtime/api.h"

namespace ovb::runtime {
namespace {

// tbb::global_control, as oneTBB's ABI lays it out.
struct TbbControl {
  size_t value;
  intptr_t reserved;
  int parameter;
};

// OpenVINO's workers linger for a millisecond after a run. An OpenMP worker that starts meanwhile finds no idle core,
// and waits on its master's, which spins for it. Having them leave at once costs a later run tens of microseconds.
void have_openvinos_workers_leave_at_once() {
  constexpr int kFirstVersionWithLeavePolicy = 12190;
  static TbbControl fast_leave{.value = 1, .reserved = 0, .parameter = 4};
  void* openvino = platform::find_loaded_library(api().path);
  if (openvino == nullptr) return;
  void* version = platform::find_symbol(openvino, "TBB_runtime_interface_version");
  void* create = platform::find_symbol(openvino, "_ZN3tbb6detail2r16createERNS0_2d114global_controlE");
  if (version != nullptr && create != nullptr && reinterpret_cast<int (*)()>(version)() >= kFirstVersionWithLeavePolicy)
    reinterpret_cast<void (*)(TbbControl&)>(create)(fast_leave);
}

struct OpenMp {
  int (*pause)(int kind) = nullptr;
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*spin_time)() = nullptr;  // Only LLVM's and Intel's have it.
};

OpenMp find_openmp(void* torch) {
  OpenMp found;
  // The search goes on into libtorch's dependencies, so it finds whichever OpenMP that was built with.
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(platform::find_symbol(torch, name));
  };
  find(found.pause, "omp_pause_resource_all");
  find(found.parallel, "GOMP_parallel");
  if (found.parallel != nullptr) find(found.spin_time, "kmp_get_blocktime");
  if (found.pause != nullptr) have_openvinos_workers_leave_at_once();
  return found;
}

const OpenMp& openmp(void* torch = nullptr) {
  static const OpenMp found = find_openmp(torch);
  return found;
}

// False if LLVM's OpenMP has run no parallel region since the last pause.
bool soft_pause() {
  constexpr int kSoftPause = 1;
  return openmp().pause(kSoftPause) == 0;
}

// OpenMP does not tell whose region it was. A thread that always comes next is taken to be the one.
bool follows_every_region() {
  constexpr int kTimesInARow = 8;
  static std::atomic<const int*> latest = nullptr;
  thread_local int times = 0;
  times = latest.exchange(&times) == &times ? std::min(times + 1, kTimesInARow) : 1;
  return times == kTimesInARow;
}

}  // namespace

OpenMpWorkers::OpenMpWorkers() {
  void* torch = platform::find_loaded_library(platform::library_file_name("torch_cpu"));
  disturb_ = torch != nullptr && openmp(torch).pause != nullptr;
}

// GNU's OpenMP ends its workers. LLVM's see a pause only as they begin to wait, so they get a region that ends in one.
// That would make new workers for a thread that has none.
void OpenMpWorkers::put_to_rest() {
  if (!soft_pause() || openmp().spin_time == nullptr || !follows_every_region()) return;
  platform::keeping_affinity([] {
    // Threads that are told to spin for ever do not wake each other, so one that slept in the region would hang it.
    if (const int spin = openmp().spin_time(); spin > 0 && spin < INT_MAX)
      openmp().parallel([](void* /*data*/) { soft_pause(); }, nullptr, 0, 0);
    return 0;
  });
}

}  // namespace ovb::runtime
