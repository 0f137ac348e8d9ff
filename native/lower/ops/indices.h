// Checking and computing positions, and writing to them. Dimensions may count from the end.
#pragma once

#include "lower/builder.h"

namespace ovb::lower {

enum class Negatives : uint8_t { refused, wrap };

// `indices` as int64 in [0, size). Eager takes a call that has any out of range, and raises its own error.
Value checked_indices(const Value& indices, const Size& size, Negatives negatives = Negatives::refused);

// The running sum of booleans or of integers that are not negative, as int64. The caller knows that it stays in `most`.
Value running_total(const Value& x, int64_t dim, const Size& most);

// For each of `count` positions along the last axis, the last segment that starts at or before it.
// `starts` ascends from 0 to at most `count`.
Value segment_ids(const Value& starts, const Size& count);
// The same for segments that follow each other, given their lengths. Eager takes a call unless they add up to `count`.
Value segment_ids_of_lengths(const Value& lengths, const Size& count);

// A 1-d `indices`, repeated over the other dimensions of `shape`.
Value spread(const Value& indices, int64_t dim, const Shape& shape);

enum class Combine : uint8_t { replace, sum, product, mean, min, max };

// As torch.scatter_reduce, on checked indices. `source` has their shape. Of two writes to one place, the later stays.
Value scatter_along(const Value& x, int64_t dim, const Value& indices, const Value& source,
                    Combine combine = Combine::replace, bool include_self = true);
// Likewise for whole slices, as torch.index_reduce. `indices` is 1-d.
Value scatter_slices(const Value& x, int64_t dim, const Value& indices, const Value& source,
                     Combine combine = Combine::replace, bool include_self = true);

}  // namespace ovb::lower
