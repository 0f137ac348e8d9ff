// OpenVINO's performance counters.
#pragma once

#include <string>
#include <vector>

namespace ovb::runtime {
namespace ov {
struct Request;
}

// One kernel of a compiled model. It is named after one of the layers that were fused into it, often with a suffix.
struct Counter {
  std::string name;
  std::string type;    // "Convolution"
  std::string kernel;  // "jit_avx2_f32"
  double seconds = 0;  // The mean of all runs so far.
};

// The kernels that have taken any time. None if the device has no counters for this request.
std::vector<Counter> read_counters(const ov::Request& request);

}  // namespace ovb::runtime
