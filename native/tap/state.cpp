#include "tap/state.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>

#include <algorithm>

namespace ovb::tap {
namespace {

// SplitMix64's finaliser.
uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) + 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

}  // namespace

State::State(Tensors tensors, const Json& owners, Modules modules, Scripts scripts) {
  const auto add = [&](const at::Tensor& tensor, const Place& owner) {
    tensors_.push_back(tensor);
    if (!is_describable(tensor)) return;  // A trace that meets it is abandoned.
    entries_.push_back({tensor, tensor.storage(), tensor.storage_offset(), tensor.requires_grad(), Layout(tensor)});
    owners_.try_emplace(storage_of(tensor), owner);
  };
  for (size_t i = 0; i < scripts.size(); ++i)
    scripts_.emplace_back(*scripts[i], owners.at(tensors.size() + i).at(0), add);
  for (size_t i = 0; i < tensors.size(); ++i) add(tensors[i], {owners.at(i).at(0), owners.at(i).at(1)});
  for (const auto& module : modules) {
    modes_.emplace_back(module, module->is_training());
    // TorchSharp does not register a pretrained table, so no managed object leads to it.
    if (const auto* embedding = module->as<torch::nn::Embedding>()) add(embedding->weight, {});
    if (const auto* bag = module->as<torch::nn::EmbeddingBag>()) add(bag->weight, {});
  }
}

bool State::holds() const {
  const auto same_mode = [](const auto& mode) { return mode.first->is_training() == mode.second; };
  const auto same_tensor = [](const Entry& entry) {
    const at::Tensor& tensor = entry.tensor;
    return storage_of(tensor) == entry.storage.unsafeGetStorageImpl() && tensor.storage_offset() == entry.offset &&
           tensor.requires_grad() == entry.requires_grad && entry.layout.fits(tensor);
  };
  return std::ranges::all_of(modes_, same_mode) && std::ranges::all_of(entries_, same_tensor) &&
         std::ranges::all_of(scripts_, &Script::holds);
}

int64_t State::context(int64_t managed, Tensors inputs) const {
  const bool grad = c10::GradMode::is_enabled();
  uint64_t hash = mix(managed, (grad ? 1 : 0) + (c10::InferenceMode::is_enabled() ? 2 : 0));
  hash = mix(hash, static_cast<uint64_t>(c10::get_default_dtype_as_scalartype()));
  hash = mix(hash, static_cast<uint64_t>(at::get_num_threads()));
  if (at::autocast::is_autocast_enabled(at::kCPU))
    hash = mix(hash, static_cast<uint64_t>(at::autocast::get_autocast_dtype(at::kCPU)));
  for (const at::Tensor& input : inputs) {
    const auto first = std::ranges::find_if(inputs, [&](const at::Tensor& other) { return other.is_same(input); });
    hash = mix(hash, ((first - inputs.begin()) * 2) + (grad && input.requires_grad() ? 1 : 0));
    if (!owner(storage_of(input))) continue;
    const auto same = std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.tensor.is_same(input); });
    hash = mix(mix(hash, same - entries_.begin()), reinterpret_cast<uintptr_t>(address(input)));
  }
  return static_cast<int64_t>(hash >> 1);
}

const Place* State::owner(const c10::StorageImpl* storage) const {
  const auto found = owners_.find(storage);
  return found == owners_.end() ? nullptr : &found->second;
}

void State::in_modes(const std::function<void()>& body) const {
  const auto set = [](const Modes& modes) {
    for (const auto& [module, training] : modes)
      if (module->is_training() != training) module->train(training);
  };
  Modes now = modes_;
  for (auto& [module, training] : now) training = module->is_training();
  set(modes_);
  const auto restore = c10::make_scope_exit([&] { set(now); });
  body();
}

}  // namespace ovb::tap
