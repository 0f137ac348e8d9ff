// What the rows of backward ops share.
#pragma once

#include <functional>
#include <vector>

#include "lower/call.h"

namespace ovb::lower {

// The results of an op that leaves out those which its `output_mask` does not ask for.
Lowered masked_results(const Call& call, const std::vector<std::function<Value()>>& gradients);

// The gradient of a value of this shape that was broadcast.
Value sum_to(const Value& gradient, const Shape& shape);

// The gradient of `take` from an axis of `length`. `indices` are checked, and span the dimensions from `axis` on.
Value add_at(const Value& gradient, int64_t axis, const Value& indices, const Size& length);

}  // namespace ovb::lower
