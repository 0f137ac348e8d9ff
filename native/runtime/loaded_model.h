// A model from a file. No plan stands between it and the user, so it checks every tensor itself.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "runtime/model_file.h"

namespace ovb::runtime {

class LoadedModel {
 public:
  LoadedModel(const std::filesystem::path& path, const Options& options) : LoadedModel(open_model(path, options)) {}
  explicit LoadedModel(ModelFile file);

  const std::vector<Endpoint>& inputs() const { return model_->inputs(); }
  const std::vector<Endpoint>& outputs() const { return outputs_; }
  const std::vector<write::InputLimits>& limits() const { return limits_; }
  const std::map<std::string, std::string>& metadata() const { return notes_.metadata; }

  // Inputs may have any strides. Outputs are row-major.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  std::vector<Result> run(std::span<const Tensor> inputs) const;

  void check_output_count(int64_t count) const;

 private:
  void check_inputs(std::span<const Tensor> inputs) const;
  void check_varying_sizes(std::span<const Tensor> inputs) const;
  void run_static(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  void check_answers(std::span<const Tensor> all_outputs) const;

  std::shared_ptr<const Model> model_;
  write::Notes notes_;
  std::vector<Endpoint> outputs_;           // Without the checks.
  std::vector<write::InputLimits> limits_;  // One for each input.
  bool has_static_outputs_ = true;
};

}  // namespace ovb::runtime
