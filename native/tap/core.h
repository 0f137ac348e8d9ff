// The core's C ABI, as the tap's C++ uses it.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "ovbridge.h"

namespace ovb::tap {

using Json = nlohmann::json;
using Tensors = std::span<const at::Tensor>;

class CoreError : public std::runtime_error {
 public:
  CoreError(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

template <auto Free>
struct Freer {
  void operator()(auto* handle) const { Free(handle); }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;

void check(ovb_error* error);                      // Throws CoreError.
std::string message(const std::exception& error);  // Without libtorch's backtrace.

// A row of the report.
std::string reason(const std::string& op, const std::string& module, const std::string& cause,
                   const std::string& remedy);

bool is_describable(const at::Tensor& tensor);
std::string undescribable(const std::string& op, const std::string& module);  // The reason to give for others.

// Neither clears the storage's mark.
void* address(const at::Tensor& tensor);
ovb_tensor describe(const at::Tensor& tensor);
std::vector<ovb_tensor> describe(Tensors tensors);

inline c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

// A tensor that lies in `storage` as `like` does in its own.
at::Tensor view_in(c10::Storage storage, const at::Tensor& like);

c10::Storage copy_of(const c10::Storage& storage);

// Storages, each with a copy of what it held.
class Originals {
 public:
  void keep(const c10::Storage& storage);  // Only the first copy of each is kept.
  void restore() const;

  std::vector<c10::Storage> storages() const;
  const c10::Storage* find(const c10::Storage& storage) const;  // Its copy, or null.

 private:
  std::vector<std::pair<c10::Storage, c10::Storage>> copies_;
};

// How a tensor lies in its storage.
class Layout {
 public:
  explicit Layout(const at::Tensor& tensor);
  bool fits(const at::Tensor& tensor) const;

 private:
  caffe2::TypeMeta dtype_;
  c10::DimVector sizes_;
  c10::DimVector strides_;
};

}  // namespace ovb::tap
