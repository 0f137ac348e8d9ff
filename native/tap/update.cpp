#include "tap/update.h"

#include <ATen/Parallel.h>

#include <unordered_set>

namespace ovb::tap {
namespace {

const at::Tensor* tensor_at(void* handle) { return static_cast<const at::Tensor*>(handle); }

bool lies_like(const at::Tensor* tensor, const at::Tensor& weight) {
  if (tensor == nullptr || !is_describable(*tensor) || tensor->scalar_type() != at::kFloat) return false;
  if (tensor->sizes() != weight.sizes() || !tensor->is_non_overlapping_and_dense()) return false;
  for (int64_t dim = 0; dim < weight.dim(); ++dim)
    if (weight.size(dim) > 1 && tensor->stride(dim) != weight.stride(dim)) return false;
  return true;
}

}  // namespace

void drop_gradients(std::span<ovb_tap_update> updates) {
  for (ovb_tap_update& update : updates) update.has_gradient = tensor_at(update.weight)->grad().defined() ? 1 : 0;
  for (const ovb_tap_update& update : updates) {
    at::Tensor& gradient = tensor_at(update.weight)->mutable_grad();
    // A trace takes a frozen weight without a gradient for one that stays as it is.
    if (tensor_at(update.weight)->requires_grad()) gradient.reset();
    if (gradient.defined()) gradient.zero_();
  }
}

void fill_gradients(std::span<ovb_tap_update> updates) {
  for (ovb_tap_update& update : updates) {
    const at::Tensor& weight = *tensor_at(update.weight);
    if (update.has_gradient != 0 && !weight.grad().defined()) weight.mutable_grad() = at::zeros_like(weight);
    update.has_gradient = weight.grad().defined() ? 1 : 0;
  }
}

std::optional<double> update_weights(std::span<const ovb_tap_update> updates, double max_norm) {
  std::vector<ovb_update> described;
  std::unordered_set<const void*> addresses;
  for (const ovb_tap_update& update : updates) {
    const at::Tensor& weight = *tensor_at(update.weight);
    if (!weight.grad().defined()) continue;
    ovb_update& entry = described.emplace_back(update.settings);
    const std::array tensors{&weight, &weight.grad(), tensor_at(update.average), tensor_at(update.squares),
                             tensor_at(update.largest_squares)};
    const std::array arrays{&entry.weight, &entry.gradient, &entry.average, &entry.squares, &entry.largest_squares};
    entry.count = weight.numel();
    for (size_t i = 0; std::cmp_less(i, 2 + update.state_count); ++i) {
      if (!lies_like(tensors.at(i), weight)) return std::nullopt;
      // Asking for the writable address is also what tells a plan that has folded this weight.
      *arrays.at(i) = tensors.at(i)->mutable_data_ptr<float>();
      if (entry.count > 0 && !addresses.insert(*arrays.at(i)).second) return std::nullopt;
    }
  }
  double norm = 0;
  check(ovb_update_weights(described.data(), std::ssize(described), max_norm, at::get_num_threads(), &norm));
  for (const ovb_tap_update& update : updates)
    if (tensor_at(update.weight)->grad().defined()) tensor_at(update.weight)->unsafeGetTensorImpl()->bump_version();
  return norm;
}

}  // namespace ovb::tap
