#pragma once

#include <optional>
#include <unordered_map>

#include "tap/core.h"
#include "tap/script.h"

namespace torch::nn {
class Module;
}

namespace ovb::tap {

struct Place {
  std::string module;
  std::string class_name;
};

// The layouts of a model's tensors and the modes of its modules, as they were at one time. Immutable.
class State {
 public:
  using Modules = std::span<const std::shared_ptr<torch::nn::Module>>;
  using Scripts = std::span<const std::shared_ptr<torch::jit::Module>>;

  State(Tensors tensors, const Json& owners, Modules modules, Scripts scripts);

  bool holds() const;

  // Adds to the managed context the thread's modes, and how the inputs relate to each other and to the state.
  int64_t context(int64_t managed, Tensors inputs) const;

  const std::vector<at::Tensor>& tensors() const { return tensors_; }
  const Place* owner(const c10::StorageImpl* storage) const;  // Null for a storage that is not the state's.

  // Runs `body` with every module in the mode that it had.
  void in_modes(const std::function<void()>& body) const;

 private:
  struct Entry {
    at::Tensor tensor;
    c10::Storage storage;
    int64_t offset;
    bool requires_grad;
    Layout layout;
  };
  using Modes = std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>>;

  std::vector<at::Tensor> tensors_;
  std::vector<Entry> entries_;  // Of those that the core can describe.
  Modes modes_;
  std::vector<Script> scripts_;
  std::unordered_map<const c10::StorageImpl*, Place> owners_;
};

}  // namespace ovb::tap
