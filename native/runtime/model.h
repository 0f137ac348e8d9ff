// A model that OpenVINO has compiled.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/options.h"
#include "lower/network.h"
#include "runtime/activity.h"
#include "runtime/devices.h"
#include "runtime/request.h"
#include "write/ir.h"

namespace ovb::runtime {

// An input or an output, as OpenVINO sees it.
struct Endpoint {
  std::string name;
  DType dtype = DType::f32;
  std::optional<Ints> sizes;  // Nothing if even the rank varies. A size that varies is -1.

  bool is_static() const;
};

class Model {
 public:
  // Copies what it needs from the network. Throws Error(OVB_CODE_OPENVINO) if OpenVINO refuses it.
  static std::shared_ptr<const Model> compile(const Network& network, const Options& options);
  Model(const write::Ir& ir, const Options& options);

  const std::vector<Endpoint>& inputs() const { return inputs_; }
  const std::vector<Endpoint>& outputs() const { return outputs_; }

  // Safe from any number of threads. Tensors are row-major, in the network's order, and are not kept.
  // The caller has checked the inputs' types and limits, and has allocated the outputs at their exact sizes.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  // The same for a caller that cannot know the outputs' sizes. A model serves one of the two forms, never both.
  std::vector<Result> run(std::span<const Tensor> inputs) const;

 private:
  class Lease;

  Bytes weights_;  // OpenVINO reads them for as long as the model lives.
  std::vector<Endpoint> inputs_;
  std::vector<Endpoint> outputs_;
  Handle<ov::CompiledModel> compiled_;
  Activity::Needs needs_;
  mutable std::mutex mutex_;
  mutable std::list<Request> idle_;
};

}  // namespace ovb::runtime
