// The parts of onnx.proto that ovbridge writes and reads.
#pragma once

#include <string>

#include "graph/size.h"
#include "write/onnx/wire.h"

namespace ovb::write::onnx {

// The numbers of each message's fields.
namespace field {
namespace model {
constexpr int kIrVersion = 1, kProducer = 2, kProducerVersion = 3, kGraph = 7, kOpset = 8, kMetadata = 14;
}
namespace opset {
constexpr int kDomain = 1, kVersion = 2;
}
namespace graph {
constexpr int kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12;
}
namespace node {
constexpr int kInput = 1, kOutput = 2, kName = 3, kType = 4, kAttribute = 5;
}
namespace attribute {
constexpr int kName = 1, kFloat = 2, kInt = 3, kString = 4, kInts = 8, kStrings = 9, kType = 20;
}
namespace tensor {
constexpr int kDims = 1, kType = 2, kName = 8, kRawData = 9, kExternalData = 13, kLocation = 14;
}
namespace entry {
constexpr int kKey = 1, kValue = 2;
}
}  // namespace field

int64_t element_type(DType dtype);
Message value_info(const std::string& name, DType dtype, const Shape& shape);
Message entry(std::string_view key, std::string_view value);

}  // namespace ovb::write::onnx
