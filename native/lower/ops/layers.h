// The layers that neural networks share, in the forms that OpenVINO's plugins fuse. All are on float32.
#pragma once

#include "lower/builder.h"

namespace ovb::lower {

// Both have two or more dimensions, and those before the last two broadcast.
Value matmul(const Value& a, const Value& b);
// Here and below, a weight or a bias may be empty.
Value linear(const Value& x, const Value& weight, const Value& bias);
Value affine(const Value& x, const Value& weight, const Value& bias);  // x * weight + bias, in the shape of x.
// Lines a vector up with dimension 1 of a tensor that has `rank` dimensions.
Value per_channel(const Value& vector, int64_t rank);

// Gives each group of elements along `dims` a mean of zero and a variance of one.
Value standardize(const Value& x, const Ints& dims, double eps);

// The dimensions from `first` to the last.
Ints dims_from(const Value& x, int64_t first);
Ints dims_except(const Value& x, int64_t dim);

}  // namespace ovb::lower
