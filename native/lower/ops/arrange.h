// Shorthands over the ops that move elements.
#pragma once

#include "lower/ops/movement.h"

namespace ovb::lower {

inline bool has_no_elements(const Value& x) { return element_count(x.shape()) == 0; }
// `shape` with `sizes` in the place of `count` dimensions from `axis` on.
Shape spliced(Shape shape, int64_t axis, int64_t count, const Shape& sizes);

// `x` with a leading axis if it has none.
Value at_least_1d(const Value& x);
Value flatten(const Value& x);
// As `expand`, but leading sizes of 1 may be dropped, as in an assignment.
Value broadcast_to(const Value& x, const Shape& shape);
// Permutations that move `axes`, in that order, to the front or to the back.
Ints order_with_first(int64_t rank, const Ints& axes);
Ints order_with_last(int64_t rank, const Ints& axes);
Ints inverse(const Ints& order);

// `x` with `source` in the place of the slice that has its length.
Value replace_slice(const Value& x, int64_t dim, const Size& start, const Value& source, int64_t step = 1);

}  // namespace ovb::lower
