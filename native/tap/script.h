#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

namespace torch::jit {
struct Module;
}

namespace ovb::tap {

struct Place;

// The attributes of a TorchScript module and its children, which only libtorch holds, as they were at one time.
// From its first Script on, a module's methods run unoptimised on a thread that is being traced.
class Script {
 public:
  using OnTensor = std::function<void(const at::Tensor&, const Place& owner)>;

  Script(const torch::jit::Module& module, const std::string& path, const OnTensor& on_tensor);

  bool holds() const;

 private:
  c10::IValue root_;
  std::vector<c10::IValue> leaves_;
};

}  // namespace ovb::tap
