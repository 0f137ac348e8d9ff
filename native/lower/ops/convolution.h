// Convolutions over one to three dimensions, and their gradients.
#pragma once

#include "lower/ops/windows.h"

namespace ovb::lower {

// From this batch on, a trained convolution works batch-last. A gather of shorter rows is slow.
constexpr int64_t kLeastLastBatch = 8;

// Each function is given the shape of its result. A transposed convolution is `input_gradient`.
struct Convolution {
  Window window;
  int64_t groups = 1;

  Value output(const Value& x, const Value& weight, const Shape& shape) const;
  Value input_gradient(const Value& gradient, const Value& weight, const Shape& shape) const;
  Value weight_gradient(const Value& x, const Value& gradient, const Shape& shape) const;
};

Convolution convolution_of(const Call& call);

}  // namespace ovb::lower
