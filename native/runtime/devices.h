// OpenVINO's devices, and the properties that make each compute what PyTorch does.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/options.h"

namespace ovb::runtime {

std::vector<std::string> devices();

// Throws Error(OVB_CODE_ENVIRONMENT) if OpenVINO or the device is missing.
void require_device(const std::string& device);

// `work` is as write::estimate_work gives it.
std::map<std::string, std::string> compile_properties(const Options& options, double work, bool dynamic);

}  // namespace ovb::runtime
