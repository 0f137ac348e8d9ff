// ONEDNN_MAX_CPU_ISA caps only some of the CPU plugin's choices of instructions. Below the processor's AVX-512, its
// norms and reductions then mix two vector widths, and give wrong results.
#pragma once

#include <cstdint>
#include <string>

namespace ovb::runtime {

std::string instruction_cap();  // In lower case, and empty if there is none.
int64_t usable_lanes();         // As platform::vector_lanes(), within the cap.

// Has the plugin's other choices follow the cap. It must come before the plugin is loaded.
void extend_instruction_cap(void* openvino);

}  // namespace ovb::runtime
