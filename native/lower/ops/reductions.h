// The less common reductions on Values. As in arithmetic.h, an empty list of dimensions reduces nothing.
#pragma once

#include "lower/call.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {

// The dimensions that an ATen reduction names in `argument`, where None or an empty list means all of them.
Ints reduced_dims(const Call& call, const Value& x, std::string_view argument = "dim");
bool keeps_dims(const Call& call);
Size reduced_count(const Value& x, const Ints& dims);
// 0, 1, 2, ... along `dim`, in a shape that broadcasts to that of `x`.
Value positions_along(const Value& x, int64_t dim);

// One layer, with none of the corrections that the named functions make.
Value reduce_layer(const char* type, const Value& x, const Ints& dims, bool keep, Range range);
// The plugin adds floats one after another, so its error grows with their number: to 4% for four million.
bool is_long_sum(const Value& x, const Ints& dims);
// Pads `axis` with zeros, and splits it into blocks and the positions within a block.
Value in_blocks(const Value& x, int64_t axis);
// Bounds on any partial sum of `count` elements of an integer `x`.
Range integer_sum_range(const Value& x, const Size& count);
// Checks that sums of the integer `x` along `dims` are exact in any order, unless its range proves it.
void require_exact_sums(const Value& x, const Ints& dims);

Value variance(const Value& x, const Ints& dims, bool keep, double correction);
Value logsumexp(const Value& x, const Ints& dims, bool keep);
Value vector_norm(const Value& x, double order, const Ints& dims, bool keep);

}  // namespace ovb::lower
