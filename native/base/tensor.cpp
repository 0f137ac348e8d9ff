// The layout of tensors, and their copies.
#include "base/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <numeric>

#include "base/error.h"
#include "base/platform.h"
#include "base/tensor_data.h"

namespace ovb {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr double kMaxElements = 0x1p56;  // Keeps every count of bytes within int64.

template <size_t kItemSize>
void copy_row(std::byte* to, const std::byte* from, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * int64_t{kItemSize}, from + i * stride * int64_t{kItemSize}, kItemSize);
  }
}

auto row_copier(int64_t item) {
  switch (item) {
    case 1:
      return copy_row<1>;
    case 2:
      return copy_row<2>;
    case 4:
      return copy_row<4>;
    case 8:
      return copy_row<8>;
    default:
      return copy_row<16>;
  }
}

}  // namespace

Bytes::Bytes(size_t size)
    : data_(static_cast<std::byte*>(::operator new(size, kAlignment)),
            [](std::byte* data) { ::operator delete(data, kAlignment); }),
      size_(size) {
  platform::prefer_large_pages(data(), size);
}

Bytes Bytes::borrow(const void* data, size_t size) {
  Bytes bytes;
  bytes.data_ = {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(data))};
  bytes.size_ = size;
  return bytes;
}

bool Bytes::operator==(const Bytes& other) const {
  return size_ == other.size_ && (size_ == 0 || std::memcmp(data(), other.data(), size_) == 0);
}

void validate(const Tensor& tensor) {
  to_dtype(tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > OVB_MAX_RANK) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected a tensor of at most ", OVB_MAX_RANK, " dimensions, but found ", tensor.rank, "."));
  }
  double count = 1;
  double reach = std::abs(static_cast<double>(tensor.offset));
  for (int64_t dim = 0; dim < tensor.rank; ++dim) {
    const int64_t size = tensor.sizes[dim];
    if (size < 0) throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected sizes of 0 or more, but found ", size, "."));
    const double steps = size > 0 ? static_cast<double>(size) : 1;
    count *= steps;
    reach += steps * std::abs(static_cast<double>(tensor.strides[dim]));
  }
  if (count > kMaxElements || reach > kMaxElements)
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected sizes, strides and an offset that span at most 2^56 elements, ", "but found a ",
                     describe(tensor), " that spans more."));
}

int64_t element_count(const Tensor& tensor) {
  return std::accumulate(tensor.sizes, tensor.sizes + tensor.rank, int64_t{1}, std::multiplies<>());
}

std::string describe(const Tensor& tensor) {
  std::string out = text(name(dtype(tensor)), "[");
  for (int64_t dim = 0; dim < tensor.rank; ++dim) out += text(dim == 0 ? "" : ", ", tensor.sizes[dim]);
  return out + "]";
}

Tensor row_major(DType dtype, std::span<const int64_t> sizes, void* data) {
  Tensor tensor{};
  tensor.data = data;
  tensor.dtype = static_cast<int64_t>(dtype);
  tensor.rank = std::ssize(sizes);
  validate(tensor);
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    tensor.sizes[dim] = sizes[dim];
    tensor.strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return tensor;
}

bool is_row_major(const Tensor& tensor) {
  int64_t expected = 1;
  for (int64_t dim = tensor.rank; dim-- > 0;) {
    if (tensor.sizes[dim] != 1 && tensor.strides[dim] != expected) return element_count(tensor) == 0;
    expected *= tensor.sizes[dim];
  }
  return true;
}

bool is_dense(const Tensor& tensor) { return is_row_major(permuted(tensor, memory_order(tensor))); }

int64_t extent(const Tensor& tensor) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.rank; ++dim) last += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  return element_count(tensor) == 0 ? 0 : last + 1;
}

Ints memory_order(const Tensor& tensor) {
  Ints order(static_cast<size_t>(tensor.rank));
  std::iota(order.begin(), order.end(), 0);
  if (is_row_major(tensor)) return order;
  const auto matters = [&](int64_t dim) { return tensor.sizes[dim] > 1 && tensor.strides[dim] != 0; };
  Ints moving;
  std::ranges::copy_if(order, std::back_inserter(moving), matters);
  std::ranges::stable_sort(moving, std::greater<>(), [&](int64_t dim) { return tensor.strides[dim]; });
  auto next = moving.begin();
  for (int64_t& dim : order) {
    if (matters(dim)) dim = *next++;
  }
  return order;
}

Tensor permuted(const Tensor& tensor, std::span<const int64_t> order) {
  Tensor out = tensor;
  for (size_t i = 0; i < order.size(); ++i) {
    out.sizes[i] = tensor.sizes[order[i]];
    out.strides[i] = tensor.strides[order[i]];
  }
  return out;
}

Bytes copy_of(const Tensor& tensor) {
  const int64_t item = item_size(dtype(tensor));
  const int64_t count = element_count(tensor);
  require_data(tensor);
  Bytes out(static_cast<size_t>(count * item));
  if (count == 0) return out;
  const auto* from = static_cast<const std::byte*>(tensor.data);
  if (is_row_major(tensor)) {
    std::memcpy(out.data(), from, out.size());
    return out;
  }
  const int64_t last = tensor.rank - 1;
  const int64_t length = tensor.sizes[last];
  const auto copy = row_copier(item);
  Ints index(static_cast<size_t>(last));
  for (int64_t done = 0; done < count; done += length) {
    copy(out.data() + done * item, from, length, tensor.strides[last]);
    // It never steps past an end, since a dimension of one element may have any stride.
    for (size_t dim = index.size(); dim-- > 0;) {
      if (++index[dim] < tensor.sizes[dim]) {
        from += tensor.strides[dim] * item;
        break;
      }
      from -= (tensor.sizes[dim] - 1) * tensor.strides[dim] * item;
      index[dim] = 0;
    }
  }
  return out;
}

}  // namespace ovb
