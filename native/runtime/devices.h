// OpenVINO's devices, and the properties that make each compute what PyTorch does.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/options.h"
#include "rewrite/rewrite.h"

namespace ovb::runtime {

using Properties = std::map<std::string, std::string>;

std::vector<std::string> devices();

// Nothing if the device does not answer. It loads only that device's plugin, where listing the devices loads them all.
std::optional<std::string> property_of(const std::string& device, const char* name);

// Plugins choose layers by the hardware, so what is compiled holds only for the kind that it was compiled on.
std::string hardware_of(const std::string& device);

// Throws Error(OVB_CODE_ENVIRONMENT) if OpenVINO or the device is missing.
void require_device(const std::string& device);

// Nothing unless the options allow rewrites, and the device is a processor whose costs are known.
std::optional<rewrite::Machine> machine_for_rewrites(const Options& options);

// Whether the device, or one of a combination, has arithmetic in bf16 or f16. Without it, OpenVINO computes in f32.
bool computes_in(const std::string& device, DType arithmetic);

// `grain` is as write::estimate_grain gives it.
std::map<std::string, std::string> compile_properties(const Options& options, double grain, bool dynamic,
                                                      DType arithmetic = DType::f32);

// What those properties come to for the device itself, or for each member of a combination.
std::map<std::string, Properties> properties_by_member(const std::string& device, Properties properties);

}  // namespace ovb::runtime
