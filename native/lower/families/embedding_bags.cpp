// Sums, means and maxima over bags of embeddings. The other results serve only the backward pass.
#include <array>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

constexpr std::array kModes = {Combine::sum, Combine::mean, Combine::max};

// The bag that each index belongs to.
Value bag_ids(const Call& call, const Size& count) {
  Builder& builder = call.builder();
  const std::string cause = "the offsets do not ascend from 0 to the number of indices";
  const Value offsets = cast(builder.require_within(call.tensor("offsets"), 0, count, cause), DType::i64);
  const Size last = offsets.size(0) - 1;
  builder.require(equal(select(offsets, 0, 0), 0.0), cause);
  if (last != 0) builder.require(slice(offsets, 0, 0, last) <= slice(offsets, 0, 1, last + 1), cause);
  if (call.flag("include_last_offset")) builder.require(equal(select(offsets, 0, last), count), cause);
  return segment_ids(offsets, count);
}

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
    builder.require(!is_nan(rows), "PyTorch's maximum over a bag depends on where in it a NaN stands");

  // Padding goes to a spare bag.
  const Size bags = call.shape()[0];
  const Size padding = call.size("padding_idx");
  Value ids = bag_ids(call, indices.size(0));
  if (padding.value() >= 0) ids = where(equal(indices, padding), bags, ids);
  const Value empty = full(builder, weight.dtype(), {bags + 1, weight.size(1)}, 0);
  return slice(scatter_slices(empty, 0, ids, rows, combine, combine == Combine::sum), 0, 0, bags);
}

const Family kEmbeddingBags = {
    {"aten::_embedding_bag", embedding_bag},
    {"aten::_embedding_bag_forward_only", embedding_bag},
};

}  // namespace
}  // namespace ovb::lower
