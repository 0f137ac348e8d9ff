// Reductions over runs of elements, such as bags of embeddings.
#include <array>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

constexpr std::array kModes = {Combine::sum, Combine::mean, Combine::max};

// The segment that each of `count` elements belongs to. With `closed`, the last offset is the end of the last segment.
Value ids_of_offsets(const Value& given, const Size& count, bool closed) {
  Builder& builder = given.builder();
  const std::string cause = "the offsets do not ascend from 0 to the number of elements";
  const Value offsets = cast(builder.require_within(given, 0, count, cause), DType::i64);
  const Size last = offsets.size(-1) - 1;
  builder.require(equal(select(offsets, -1, 0), 0.0), cause);
  if (last != 0) builder.require(slice(offsets, -1, 0, last) <= slice(offsets, -1, 1, last + 1), cause);
  if (closed) builder.require(equal(select(offsets, -1, last), count), cause);
  return segment_ids(offsets, count);
}

// Its other results serve only the backward pass.
Lowered embedding_bag(const Call& call) {
  Builder& builder = call.builder();
  const Value weight = call.tensor("weight");
  const Value indices = checked_indices(call.tensor("indices"), weight.size(0));
  if (indices.rank() != 1) throw Declined("its indices are not one-dimensional");
  if (has_no_elements(indices) || element_count(call.shape()) == 0)
    return full(builder, weight.dtype(), call.shape(), 0);

  Value rows = take(weight, 0, indices);
  if (call.has("per_sample_weights")) rows = rows * unsqueeze(call.tensor("per_sample_weights"), 1);
  const Combine combine = kModes.at(call.integer("mode"));
  if (combine == Combine::max && !rows.finite())
    builder.require(~is_nan(rows), "PyTorch's maximum over a bag depends on where in it a NaN stands");

  // Padding goes to a spare bag.
  const Size bags = call.shape()[0];
  const Size padding = call.size("padding_idx");
  Value ids = ids_of_offsets(call.tensor("offsets"), indices.size(0), call.flag("include_last_offset"));
  if (padding.value() >= 0) ids = where(equal(indices, padding), bags, ids);
  const Value empty = full(builder, weight.dtype(), {bags + 1, weight.size(1)}, 0);
  return slice(scatter_slices(empty, 0, ids, rows, combine, combine == Combine::sum), 0, 0, bags);
}

// Elements after the last segment go to a spare one.
Value segment_of_each(const Call& call, const Size& count) {
  if (call.has("offsets")) return ids_of_offsets(call.tensor("offsets"), count, false);
  const Value lengths = call.tensor("lengths");
  if (!call.flag("unsafe")) return segment_ids_of_lengths(lengths, count);
  const Value wide = cast(lengths, DType::i64);
  return segment_ids_of_lengths(concat({wide, count - sum(wide, {-1}, true)}, -1), count);
}

Lowered segment_reduce(const Call& call) {
  Builder& builder = call.builder();
  const Value data = call.tensor("data");
  if (has_no_elements(data) || element_count(call.shape()) == 0) throw Declined("there are no elements");
  const int64_t axis = data.axis(call.integer("axis"));
  const Size count = data.size(axis);
  const Value ids = segment_of_each(call, count);
  const Value aligned = reshape(ids, spliced(ids.shape(), ids.rank(), 0, Shape(data.rank() - ids.rank(), 1)));
  const Size segments = call.shape()[axis];
  const auto reduced = [&](const Value& terms, Combine combine, double neutral) {
    const Value blank = full(builder, DType::f32, spliced(call.shape(), axis, 1, {segments + 1}), neutral);
    return slice(scatter_along(blank, axis, expand(aligned, data.shape()), terms, combine), axis, 0, segments);
  };
  const auto initial = [&](double neutral) { return call.has("initial") ? call.number("initial") : neutral; };

  const std::string reduce = call.string("reduce");
  if (reduce == "max" || reduce == "amax") return reduced(data, Combine::max, initial(-kInfinity));
  if (reduce == "min" || reduce == "amin") return reduced(data, Combine::min, initial(kInfinity));
  if (reduce == "prod") return reduced(data, Combine::product, initial(1));
  const Value total = reduced(data, Combine::sum, initial(0));
  if (reduce == "sum") return total;
  const Value lengths = reduced(full(builder, DType::f32, data.shape(), 1), Combine::sum, 0);
  return total / (call.has("initial") ? maximum(lengths, 1.0) : lengths);
}

const Family kSegments = {
    {"aten::_embedding_bag", embedding_bag},
    {"aten::_embedding_bag_forward_only", embedding_bag},
    {"aten::segment_reduce", segment_reduce},
};

}  // namespace
}  // namespace ovb::lower
