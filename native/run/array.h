// Tensors as the runner sees them. It knows the core only through the C ABI.
#pragma once

#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ovbridge.h"

namespace ovb::run {

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

struct ElementType {
  ovb_dtype dtype;
  std::string_view name;
  std::string_view npy_code;  // Without the byte order.
  int64_t size;
  std::string (*print)(const void* element);
};

std::span<const ElementType> element_types();
const ElementType& element_type(int64_t dtype);

std::span<const int64_t> sizes(const ovb_tensor& tensor);
int64_t element_count(const ovb_tensor& tensor);

// An element of a row-major tensor, as text.
std::string print_element(const ovb_tensor& tensor, int64_t index);

// "float32[?, 3]". A negative size is one that varies.
std::string describe(int64_t dtype, std::span<const int64_t> sizes);

}  // namespace ovb::run
