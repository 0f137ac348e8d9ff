#include "runtime/openmp.h"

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

}  // namespace

OpenMpWorkers::OpenMpWorkers() {
  // The search goes on into libtorch's dependencies, so it finds whichever OpenMP that was built with.
  if (void* torch = platform::find_loaded_library(platform::library_file_name("torch_cpu")))
    pause_ = reinterpret_cast<decltype(pause_)>(platform::find_symbol(torch, "omp_pause_resource_all"));
  if (pause_ == nullptr) return;
  [[maybe_unused]] static const bool once = (have_openvinos_workers_leave_at_once(), true);
}

}  // namespace ovb::runtime
