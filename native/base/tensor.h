// Reading the hosts' tensors: their layout, their values and their copies.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace ovb {

using Tensor = ovb_tensor;
using Ints = std::vector<int64_t>;

// Shared, immutable once filled, and aligned for OpenVINO.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(size_t size);  // Not initialised.
  // Borrows memory that the caller keeps alive and unchanged.
  static Bytes borrow(const void* data, size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }
  bool operator==(const Bytes& other) const;  // Compares the contents.

 private:
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

inline DType dtype(const Tensor& tensor) { return static_cast<DType>(tensor.dtype); }
inline std::span<const int64_t> sizes(const Tensor& tensor) { return {tensor.sizes, static_cast<size_t>(tensor.rank)}; }
inline std::span<const int64_t> strides(const Tensor& tensor) {
  return {tensor.strides, static_cast<size_t>(tensor.rank)};
}

// Throws Error unless the dtype, the rank and the sizes make sense.
void validate(const Tensor& tensor);
int64_t element_count(const Tensor& tensor);
std::string describe(const Tensor& tensor);  // "float32[8, 128]"

Tensor row_major(DType dtype, std::span<const int64_t> sizes, void* data);
bool is_row_major(const Tensor& tensor);
bool is_dense(const Tensor& tensor);  // Row-major in some order of its dimensions.
// How many elements of memory lie between its first and its last, both included.
int64_t extent(const Tensor& tensor);
// The dimensions from the outermost in memory to the innermost. Where it makes no difference, in their own order.
Ints memory_order(const Tensor& tensor);
Tensor permuted(const Tensor& tensor, std::span<const int64_t> order);

// The elements in row-major order.
Bytes copy_of(const Tensor& tensor);
// The least and greatest element, {0, 0} if there is none, and unbounded with a NaN or an infinity.
Range range_of(const Tensor& tensor);
uint64_t digest(const Tensor& tensor);

// As torch.equal, for tensors of the same sizes.
bool equal_values(const Tensor& a, const Tensor& b);
// How `actual` differs from `expected` by more than ovbridge's promise allows, or nothing if it does not.
std::optional<std::string> difference(const Tensor& actual, const Tensor& expected);

}  // namespace ovb
