// Finding where values belong in a sorted sequence.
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

  const auto steps = static_cast<int>(std::bit_width(static_cast<uint64_t>(length.hint())));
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

const Family kSearching = {
    {"aten::bucketize", bucketize},
    {"aten::searchsorted", searchsorted},
};

}  // namespace
}  // namespace ovb::lower
