#include "tap/core.h"

#include <algorithm>

namespace ovb::tap {

void check(ovb_error* error) {
  if (!error) return;
  const Owned<ovb_error, ovb_error_free> owned(error);
  throw CoreError(ovb_error_code(error), ovb_error_message(error));
}

std::string message(const std::exception& error) {
  const auto* raised = dynamic_cast<const c10::Error*>(&error);
  return raised ? raised->what_without_backtrace() : error.what();
}

std::string reason(const std::string& op, const std::string& module, const std::string& cause,
                   const std::string& remedy) {
  const Json row{{"op", op}, {"module", module}, {"cause", cause}, {"remedy", remedy}};
  return row.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool is_describable(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const c10::ScalarType dtype = tensor.scalar_type();
  const bool known = c10::isIntegralType(dtype, true) || dtype == at::kFloat || dtype == at::kDouble ||
                     dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kComplexFloat ||
                     dtype == at::kComplexDouble;
  return known && tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_conj() &&
         !tensor.is_neg() && !tensor._is_zerotensor() && !tensor.has_names() && tensor.dim() <= OVB_MAX_RANK;
}

std::string undescribable(const std::string& op, const std::string& module) {
  return reason(op, module, "a tensor is sparse, nested, named, quantized, conjugate, negated or not on the CPU",
                "use dense CPU tensors");
}

void* address(const at::Tensor& tensor) {
  auto* start = static_cast<char*>(storage_of(tensor)->data_ptr().get());
  return start ? start + (tensor.storage_offset() * tensor.element_size()) : nullptr;
}

ovb_tensor describe(const at::Tensor& tensor) {
  ovb_tensor described{};
  described.id = reinterpret_cast<uintptr_t>(tensor.unsafeGetTensorImpl());
  described.storage = reinterpret_cast<uintptr_t>(storage_of(tensor));
  described.data = address(tensor);
  described.offset = tensor.storage_offset();
  described.dtype = static_cast<int64_t>(tensor.scalar_type());
  described.rank = tensor.dim();
  std::ranges::copy(tensor.sizes(), std::begin(described.sizes));
  std::ranges::copy(tensor.strides(), std::begin(described.strides));
  return described;
}

std::vector<ovb_tensor> describe(Tensors tensors) {
  std::vector<ovb_tensor> described;
  described.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) described.push_back(describe(tensor));
  return described;
}

at::Tensor view_in(c10::Storage storage, const at::Tensor& like) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                             c10::DispatchKeySet(c10::DispatchKey::CPU), like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  return view;
}

c10::Storage copy_of(const c10::Storage& storage) {
  c10::Storage copy(c10::Storage::use_byte_size_t{}, storage.nbytes(), c10::GetAllocator(at::kCPU));
  std::copy_n(static_cast<const char*>(storage.data()), storage.nbytes(), static_cast<char*>(copy.mutable_data()));
  return copy;
}

void Originals::keep(const c10::Storage& storage) {
  if (find(storage) == nullptr) copies_.emplace_back(storage, copy_of(storage));
}

void Originals::restore() const {
  for (const auto& [storage, copy] : copies_) {
    std::copy_n(static_cast<const char*>(copy.data()), std::min(copy.nbytes(), storage.nbytes()),
                static_cast<char*>(storage.mutable_data()));
  }
}

std::vector<c10::Storage> Originals::storages() const {
  std::vector<c10::Storage> all;
  all.reserve(copies_.size());
  for (const auto& [storage, copy] : copies_) all.push_back(storage);
  return all;
}

const c10::Storage* Originals::find(const c10::Storage& storage) const {
  const auto found = std::ranges::find_if(copies_, [&](const auto& entry) { return entry.first.is_alias_of(storage); });
  return found == copies_.end() ? nullptr : &found->second;
}

Layout::Layout(const at::Tensor& tensor) : dtype_(tensor.dtype()), sizes_(tensor.sizes()), strides_(tensor.strides()) {}

bool Layout::fits(const at::Tensor& tensor) const {
  return tensor.dtype() == dtype_ && tensor.sizes() == sizes_ && tensor.strides() == strides_;
}

}  // namespace ovb::tap
