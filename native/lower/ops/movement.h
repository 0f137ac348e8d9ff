// Ops that move elements and keep their range. Dimensions may count from the end, and sizes may be symbolic.
// One that would change nothing returns its argument.
#pragma once

#include "lower/builder.h"

namespace ovb::lower {

Value reshape(const Value& x, const Shape& shape);
Value unsqueeze(const Value& x, int64_t dim);
Value squeeze(const Value& x, int64_t dim);
Value permute(const Value& x, const Ints& order);
Value transpose(const Value& x, int64_t a, int64_t b);
Value expand(const Value& x, const Shape& shape);
Value concat(const std::vector<Value>& parts, int64_t dim);
std::vector<Value> split(const Value& x, int64_t dim, const Shape& lengths);
// Needs 0 <= start <= stop <= size.
Value slice(const Value& x, int64_t dim, const Size& start, const Size& stop, int64_t step = 1);
Value select(const Value& x, int64_t dim, const Size& index);
Value flip(const Value& x, int64_t dim);
// Adds `before` and `after` elements of `fill` to each dimension.
Value pad(const Value& x, const Shape& before, const Shape& after, double fill);

// Indices must already lie in [0, size): see Builder::require_within.
Value take(const Value& x, int64_t dim, const Value& indices);        // As numpy.take.
Value take_along(const Value& x, int64_t dim, const Value& indices);  // As torch.gather.

Value full(Builder& builder, DType dtype, const Shape& shape, double fill);
Value iota(Builder& builder, const Size& count);  // int64: 0, 1, ..., count - 1.

}  // namespace ovb::lower
