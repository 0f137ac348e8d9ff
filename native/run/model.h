// A model file, behind the C ABI.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ovbridge.h"

namespace ovb::run {

struct Port {
  std::string name;
  std::string type;  // "float32[?, 3]"
};

// The position of the port with this name, or else at this position. `kind` is "input" or "output".
size_t find_port(const std::vector<Port>& ports, const std::string& key, const char* kind);

struct Results {
  std::vector<ovb_tensor> tensors;
  std::unique_ptr<ovb_results, decltype(&ovb_results_free)> owner{nullptr, ovb_results_free};
};

class Model {
 public:
  Model(const std::string& path, const std::optional<std::string>& device, std::optional<int> threads);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::string& metadata(const std::string& name) const;

  Results run(std::span<const ovb_tensor> inputs) const;

 private:
  std::unique_ptr<ovb_model, decltype(&ovb_model_free)> handle_{nullptr, ovb_model_free};
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace ovb::run
