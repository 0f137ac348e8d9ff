// How many threads OpenVINO may keep busy.
#pragma once

#include <cstdint>

#include "runtime/devices.h"

namespace ovb::runtime {

// The least of what the calling thread's affinity mask, the container and the framework allow.
int64_t usable_threads();

// The setting of a framework other than libtorch, which is asked directly. 0 is no limit.
void limit_threads(int64_t count);

// Holds OpenVINO to usable_threads() where the properties leave the number to it. This comes last, so that a blob
// does not keep the limits of the process that wrote it.
Properties within_thread_limit(Properties properties);

}  // namespace ovb::runtime
