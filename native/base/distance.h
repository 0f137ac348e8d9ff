#pragma once

#include "base/tensor.h"

namespace ovb {

// The L2 norm of the difference over that of `expected`. It is infinite if their types or sizes differ, or if they
// have NaN or infinities in different places.
double relative_error(const Tensor& actual, const Tensor& expected);

}  // namespace ovb
