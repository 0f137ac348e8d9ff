#include "array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

namespace ovb::run {
namespace {

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t special = magnitude >= 0x7c00 ? 0x7f800000 : 0;  // An infinity or a NaN.
  const float value = std::bit_cast<float>(magnitude << 13 | special) * 0x1p112F;
  return bits == magnitude ? value : -value;
}

template <class Stored, auto kConvert = std::identity{}>
std::string print(const void* element) {
  Stored stored{};
  std::memcpy(&stored, element, sizeof(stored));
  std::ostringstream text;
  text << +kConvert(stored);
  return text.str();
}

constexpr std::array<ElementType, 13> kElementTypes{{
    {OVB_DTYPE_BOOL, "bool", "b1", 1, print<uint8_t>},
    {OVB_DTYPE_INT8, "int8", "i1", 1, print<int8_t>},
    {OVB_DTYPE_INT16, "int16", "i2", 2, print<int16_t>},
    {OVB_DTYPE_INT32, "int32", "i4", 4, print<int32_t>},
    {OVB_DTYPE_INT64, "int64", "i8", 8, print<int64_t>},
    {OVB_DTYPE_UINT8, "uint8", "u1", 1, print<uint8_t>},
    {OVB_DTYPE_UINT16, "uint16", "u2", 2, print<uint16_t>},
    {OVB_DTYPE_UINT32, "uint32", "u4", 4, print<uint32_t>},
    {OVB_DTYPE_UINT64, "uint64", "u8", 8, print<uint64_t>},
    {OVB_DTYPE_FLOAT16, "float16", "f2", 2, print<uint16_t, from_float16>},
    {OVB_DTYPE_BFLOAT16, "bfloat16", "V2", 2, print<uint16_t, from_bfloat16>},  // As NumPy saves that of ml_dtypes.
    {OVB_DTYPE_FLOAT32, "float32", "f4", 4, print<float>},
    {OVB_DTYPE_FLOAT64, "float64", "f8", 8, print<double>},
}};

}  // namespace

std::span<const ElementType> element_types() { return kElementTypes; }

const ElementType& element_type(int64_t dtype) {
  const auto found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  if (found == kElementTypes.end()) fail("Expected a dtype that OpenVINO has, but found the number ", dtype, ".");
  return *found;
}

std::span<const int64_t> sizes(const ovb_tensor& tensor) { return std::span(tensor.sizes).first(tensor.rank); }

int64_t element_count(const ovb_tensor& tensor) {
  return std::accumulate(sizes(tensor).begin(), sizes(tensor).end(), int64_t{1}, std::multiplies());
}

std::string print_element(const ovb_tensor& tensor, int64_t index) {
  const ElementType& type = element_type(tensor.dtype);
  return type.print(static_cast<const char*>(tensor.data) + (index * type.size));
}

std::string describe(int64_t dtype, std::span<const int64_t> sizes) {
  std::string text = std::string(element_type(dtype).name) + "[";
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    text += (dim == 0 ? "" : ", ") + (sizes[dim] < 0 ? "?" : std::to_string(sizes[dim]));
  return text + "]";
}

}  // namespace ovb::run
