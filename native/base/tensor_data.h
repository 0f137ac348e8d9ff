#pragma once

#include "base/error.h"
#include "base/tensor.h"

namespace ovb {

// Only a trace may hold a tensor without data, and only where it does not need the values.
inline void require_data(const Tensor& tensor) {
  if (tensor.data == nullptr && element_count(tensor) > 0)
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected the data of a ", describe(tensor), ", but found NULL."));
}

}  // namespace ovb
