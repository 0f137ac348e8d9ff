#include "runtime/openmp.h"

#include "base/platform.h"

namespace ovb::runtime {

OpenMpWorkers::OpenMpWorkers() {
  // The search goes on into libtorch's dependencies, so it finds whichever OpenMP that was built with.
  if (void* torch = platform::find_loaded_library(platform::library_file_name("torch_cpu")))
    pause_ = reinterpret_cast<decltype(pause_)>(platform::find_symbol(torch, "omp_pause_resource_all"));
}

}  // namespace ovb::runtime
