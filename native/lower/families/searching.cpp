// Finding where values belong in a sorted sequence, and where a tensor is not zero.
#include <algorithm>
#include <bit>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

// Eager's binary search, step for step, so the answers agree also for NaN and for a sequence that is out of order.
Value search(const Value& sequence, const Value& values, bool right) {
  Builder& builder = values.builder();
  const Size length = sequence.size(-1);
  Value start = full(builder, DType::i64, values.shape(), 0);
  if (has_no_elements(values) || length == 0) return start;
  Value end = expand(builder.size(length), values.shape());

  const auto longest = static_cast<int64_t>(std::min(length.range().high, kExactIntegers));
  const auto steps = static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max(longest, length.hint()))));
  builder.holds(lt(length, int64_t{1} << steps));
  for (int step = 0; step < steps; ++step) {
    const Value middle = floor_divide(start + end, 2.0);
    const Value probe = take_along(sequence, -1, minimum(middle, length - 1));
    const Value before = right ? probe > values : probe >= values;
    start = where(before, start, minimum(middle + 1.0, end));
    end = where(before, middle, end);
  }
  return start;
}

// float32 holds every integer that a lowering sees, so it serves for any pair of dtypes.
Lowered searchsorted(const Call& call) {
  Value sequence = call.operand("sorted_sequence", DType::f32);
  if (call.has("sorter"))
    sequence = take_along(sequence, -1, checked_indices(call.tensor("sorter"), sequence.size(-1)));
  const bool right = call.flag("right") || (call.has("side") && call.string("side") == "right");
  return search(sequence, call.operand("self", DType::f32), right);
}

Lowered bucketize(const Call& call) {
  return search(call.operand("boundaries", DType::f32), call.operand("self", DType::f32), call.flag("right"));
}

Lowered nonzero_static(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("self");
  const Value fill = expand(call.operand("fill_value", DType::i64), call.shape());
  if (has_no_elements(x) || has_no_elements(fill)) return fill;

  // Zeros, and whatever does not fit, go to a spare row.
  const Size rows = call.shape()[0];
  const Value found = flatten(cast(x, DType::boolean));
  const Value seen = running_total(found, 0, found.size(0));
  const Value row = where(found, minimum(maximum(seen, 1.0) - 1.0, rows), rows);
  const Value none = full(builder, DType::i64, {rows + 1}, -1);
  const Value places = slice(scatter_along(none, 0, row, iota(builder, found.size(0))), 0, 0, rows);

  std::vector<Value> coordinates(x.rank());
  Value rest = unsqueeze(places, 1);
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    coordinates[axis] = remainder(rest, x.size(axis));
    rest = floor_divide(rest, x.size(axis));
  }
  return where(unsqueeze(places, 1) < 0.0, fill, concat(coordinates, 1));
}

const Family kSearching = {
    {"aten::bucketize", bucketize},
    {"aten::nonzero_static", nonzero_static},
    {"aten::searchsorted", searchsorted},
};

}  // namespace
}  // namespace ovb::lower
