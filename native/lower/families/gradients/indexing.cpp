// The gradients of ops that pick elements. Those of slices and windows are beside the ops themselves.
#include "lower/ops/arrange.h"
#include "lower/ops/gradients.h"
#include "lower/ops/indices.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

Lowered embedding_backward(const Call& call) {
  const Size count = call.shape()[0];
  const Value index = checked_indices(flatten(call.tensor("indices")), count);
  Value rows = reshape(call.tensor("grad_output"), {index.size(0), call.shape()[1]});
  if (call.flag("scale_grad_by_freq")) {
    const Value uses = add_at(full(call.builder(), DType::f32, index.shape(), 1), 0, index, count);
    rows = rows / unsqueeze(take(uses, 0, index), 1);
  }
  if (call.integer("padding_idx") >= 0) rows = where(unsqueeze(equal(index, call.size("padding_idx")), 1), 0, rows);
  return add_at(rows, 0, index, count);
}

Lowered masked_scatter_backward(const Call& call) {
  Builder& builder = call.builder();
  const Value given = call.tensor("grad_output");
  const Shape shape = broadcast_shapes(given.shape(), call.tensor("mask").shape());
  const Value mask = flatten(expand(cast(call.tensor("mask"), DType::boolean), shape));
  const Size count = element_count(call.shape());
  if (count == 0) return full(builder, DType::f32, call.shape(), 0);
  const Value position = builder.require_within(maximum(running_total(mask, 0, mask.size(0)), 1) - 1, 0, count - 1,
                                                "the mask selects more elements than the source has");
  return reshape(add_at(where(mask, flatten(expand(given, shape)), 0), 0, position, count), call.shape());
}

const Family kIndexingGradients{
    {"aten::embedding_dense_backward", embedding_backward},
    {"aten::masked_scatter_backward", masked_scatter_backward},
};

}  // namespace
}  // namespace ovb::lower
