// A model that OpenVINO has compiled.
#pragma once

#include <chrono>
#include <functional>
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
#include "runtime/interrupt.h"
#include "runtime/openmp.h"
#include "runtime/request.h"
#include "runtime/runnable.h"
#include "write/ir.h"

namespace ovb::runtime {

// An input or an output, as OpenVINO sees it.
struct Endpoint {
  std::string name;
  DType dtype = DType::f32;
  std::optional<Ints> sizes;  // Nothing if even the rank varies. A size that varies is -1.

  bool is_static() const;
};

class Model final : public Runnable, public std::enable_shared_from_this<Model> {
 public:
  // Copies what it needs from the network. Throws Error(OVB_CODE_OPENVINO) if OpenVINO refuses it.
  static std::shared_ptr<const Model> compile(Network network, const Options& options);
  Model(const write::Ir& ir, const Options& options);
  // Imports what export_to() wrote, which fills `file` from `offset` on and is known to be whole. See runtime/blob.h.
  Model(Bytes file, size_t offset, std::string device, Properties properties, std::vector<Endpoint> inputs,
        std::vector<Endpoint> outputs);
  void export_to(const std::filesystem::path& path) const;

  const std::string& device() const { return device_; }
  const Properties& properties() const { return properties_; }
  const std::vector<Endpoint>& inputs() const { return inputs_; }
  const std::vector<Endpoint>& outputs() const { return outputs_; }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  // The same for a caller that cannot know the outputs' sizes. A model serves one of the two forms, never both.
  std::vector<Result> run(std::span<const Tensor> inputs) const;
  // Likewise, but lends OpenVINO's own outputs to `read`.
  void run_and_read(std::span<const Tensor> inputs, const std::function<void(std::span<const Tensor>)>& read) const;
  // Likewise for calls of fixed sizes that run side by side. `read` gets the outputs of one after another.
  void run_together(std::span<const std::vector<Tensor>> calls,
                    const std::function<void(std::span<const Tensor>)>& read) const;

  bool is_profiled() const override { return profiled_; }
  std::vector<Counter> counters() const override;

 private:
  class Lease;
  struct Compiled;

  std::shared_ptr<Compiled> compiled() const;  // With `mutex_` held.

  template <class Here, class Apart>
  void dispatch(std::span<const Tensor> inputs, const Here& here, const Apart& apart) const;
  void run_here(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool interruptibly) const;
  void read_here(std::span<const Tensor> inputs, const std::function<void(std::span<const Tensor>)>& read,
                 bool interruptibly) const;
  void finish(Handle<ov::CompiledModel> compiled, std::string_view how, std::chrono::steady_clock::time_point start);

  Bytes weights_;  // OpenVINO reads them for as long as the model lives.
  std::string device_;
  Properties properties_;
  std::vector<Endpoint> inputs_;
  std::vector<Endpoint> outputs_;
  std::function<Handle<ov::CompiledModel>()> compile_again_;  // Empty unless `may_resize_`.
  bool profiled_ = false;
  bool may_resize_ = true;
  bool takes_turns_ = false;
  mutable Pace pace_;
  mutable OpenMpWorkers openmp_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Compiled> compiled_;
  mutable std::mutex turn_;
};

}  // namespace ovb::runtime
