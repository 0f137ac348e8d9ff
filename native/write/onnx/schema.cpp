#include "write/onnx/schema.h"

#include <array>

#include "base/error.h"

namespace ovb::write::onnx {

int64_t element_type(DType dtype) {
  constexpr auto kTypes = std::to_array<std::pair<DType, int64_t>>({{DType::f32, 1},
                                                                    {DType::u8, 2},
                                                                    {DType::i8, 3},
                                                                    {DType::u16, 4},
                                                                    {DType::i16, 5},
                                                                    {DType::i32, 6},
                                                                    {DType::i64, 7},
                                                                    {DType::boolean, 9},
                                                                    {DType::f16, 10},
                                                                    {DType::f64, 11},
                                                                    {DType::u32, 12},
                                                                    {DType::u64, 13},
                                                                    {DType::bf16, 16}});
  for (const auto& [ours, theirs] : kTypes)
    if (ours == dtype) return theirs;
  throw Declined(text("ONNX does not compute in ", name(dtype)));
}

Message value_info(const std::string& name, DType dtype, const Shape& shape) {
  constexpr int kName = 1, kType = 2;               // Of ValueInfoProto.
  constexpr int kTensorType = 1;                    // Of TypeProto.
  constexpr int kElementType = 1, kShape = 2;       // Of TypeProto.Tensor.
  constexpr int kDim = 1, kValue = 1, kSymbol = 2;  // Of TensorShapeProto, and of its dimensions.
  Message dims;
  for (const Size& size : shape)
    dims.message(kDim,
                 size.is_static() ? Message().integer(kValue, size.value()) : Message().string(kSymbol, size.str()));
  const Message tensor = Message().integer(kElementType, element_type(dtype)).message(kShape, dims);
  return Message().string(kName, name).message(kType, Message().message(kTensorType, tensor));
}

Message entry(std::string_view key, std::string_view value) {
  return Message().string(field::entry::kKey, key).string(field::entry::kValue, value);
}

}  // namespace ovb::write::onnx
