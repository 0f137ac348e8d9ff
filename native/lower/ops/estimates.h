// How the layers of a neural network carry the scale of their values along. See Range.
#pragma once

#include <span>

#include "lower/builder.h"

namespace ovb::lower {

// The elements of a float32 constant. Empty for any other value.
std::span<const float> constant_floats(const Value& x);

// Whether no input of the network has a say in it.
bool is_weight(const Value& x);

// The range of sums of products of the two, of either sign.
Range product_range(const Value& a, const Value& b);
// The range of `x` once it is divided by its own spread, with `eps` added to the variance.
Range normalized_range(const Value& x, double eps);
// The range of `x`, or of a weighted average of its elements and zeros.
Range with_zero(const Value& x);

// For layers that treat NaN or infinities differently from PyTorch, and have no exact form that is worth its cost.
void require_finite(const Value& x);
void expect_float(const Value& x);

}  // namespace ovb::lower
