#include "lower/network.h"

#include <iomanip>

#include "base/error.h"

namespace ovb {

Attribute::Attribute(std::string name, bool value) : Attribute(std::move(name), value ? "true" : "false") {}
Attribute::Attribute(std::string name, int value) : Attribute(std::move(name), std::to_string(value)) {}
Attribute::Attribute(std::string name, int64_t value) : Attribute(std::move(name), std::to_string(value)) {}
Attribute::Attribute(std::string name, double value) : Attribute(std::move(name), text(std::setprecision(17), value)) {}
Attribute::Attribute(std::string name, DType value) : Attribute(std::move(name), std::string(openvino_name(value))) {}

Attribute::Attribute(std::string name, const Ints& values) : name(std::move(name)) {
  for (const int64_t item : values) value += (value.empty() ? "" : ",") + std::to_string(item);
}

}  // namespace ovb
