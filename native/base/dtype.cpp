#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace ovb {
namespace {

struct Facts {
  DType dtype;
  std::string_view name;
  std::string_view openvino_name;
  int64_t item_size;
  Range range = {};
};

constexpr std::array<Facts, 15> kFacts{{
    {DType::f32, "float32", "f32", 4},
    {DType::i64, "int64", "i64", 8, {-0x1p63, 0x1p63}},
    {DType::boolean, "bool", "boolean", 1, {0, 1}},
    {DType::i32, "int32", "i32", 4, {INT32_MIN, INT32_MAX}},
    {DType::u8, "uint8", "u8", 1, {0, UINT8_MAX}},
    {DType::i8, "int8", "i8", 1, {INT8_MIN, INT8_MAX}},
    {DType::i16, "int16", "i16", 2, {INT16_MIN, INT16_MAX}},
    {DType::f16, "float16", "f16", 2},
    {DType::bf16, "bfloat16", "bf16", 2},
    {DType::f64, "float64", "f64", 8},
    {DType::c64, "complex64", "", 8},
    {DType::c128, "complex128", "", 16},
    {DType::u16, "uint16", "u16", 2, {0, UINT16_MAX}},
    {DType::u32, "uint32", "u32", 4, {0, UINT32_MAX}},
    {DType::u64, "uint64", "u64", 8, {0, 0x1p64}},
}};

const Facts& facts(int64_t number) {
  for (const Facts& row : kFacts) {
    if (static_cast<int64_t>(row.dtype) == number) return row;
  }
  throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected an ovb_dtype, but found the number ", number, "."));
}

const Facts& facts(DType dtype) { return facts(static_cast<int64_t>(dtype)); }

}  // namespace

DType to_dtype(int64_t number) { return facts(number).dtype; }
std::string_view name(DType dtype) { return facts(dtype).name; }
std::string_view openvino_name(DType dtype) { return facts(dtype).openvino_name; }
int64_t item_size(DType dtype) { return facts(dtype).item_size; }
Range full_range(DType dtype) { return facts(dtype).range; }

}  // namespace ovb
