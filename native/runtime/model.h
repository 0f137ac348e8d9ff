// A model that OpenVINO has compiled.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/options.h"
#include "lower/network.h"

namespace ovb::runtime {

// Throws Error(OVB_CODE_ENVIRONMENT) if OpenVINO or the device is missing.
void require_device(const std::string& device);

// True in a process that was forked after its parent had used OpenVINO. Nothing inherited may be touched there.
bool is_forked();

class Model {
 public:
  // Copies what it needs from the network. Throws Error(OVB_CODE_OPENVINO) if OpenVINO refuses it.
  static std::shared_ptr<const Model> compile(const Network& network, const Options& options);

  // Safe from any number of threads. Tensors are row-major, in the network's order, and are not copied or kept.
  // The caller has checked the inputs' types and limits, and has allocated the outputs at their exact sizes.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
};

}  // namespace ovb::runtime
