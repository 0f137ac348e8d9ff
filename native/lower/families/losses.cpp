// The losses that are single ops. The others arrive as arithmetic.
#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

enum class Reduction : uint8_t { none, mean, sum };

Reduction reduction_of(const Call& call) { return static_cast<Reduction>(call.integer("reduction")); }

Value reduced(const Call& call, const Value& loss) {
  if (reduction_of(call) == Reduction::none) return reshape(loss, call.shape());
  return (reduction_of(call) == Reduction::mean ? mean : sum)(loss, all_dims(loss), false);
}

Value input(const Call& call) { return call.operand("self", DType::f32); }
Value target(const Call& call) { return call.operand("target", DType::f32); }
Value weighted(const Call& call, const Value& loss) { return call.has("weight") ? loss * call.tensor("weight") : loss; }

Lowered mse(const Call& call) { return reduced(call, square(input(call) - target(call))); }

Lowered smooth_l1(const Call& call) {
  const Value error = abs(input(call) - target(call));
  const double beta = call.number("beta");
  return reduced(call, beta == 0 ? error : where(error < beta, square(error) * (0.5 / beta), error - 0.5 * beta));
}

Lowered huber(const Call& call) {
  const Value error = abs(input(call) - target(call));
  const double delta = call.number("delta");
  return reduced(call, where(error < delta, square(error) * 0.5, (error - 0.5 * delta) * delta));
}

Lowered soft_margin(const Call& call) { return reduced(call, log1p(exp(-input(call) * target(call)))); }

Lowered binary_cross_entropy(const Call& call) {
  constexpr double kLowestLog = -100;
  const Value p = input(call);
  const Value y = target(call);
  for (const Value& x : {p, y}) call.builder().require((x >= 0.0) & (x <= 1.0), "a probability is outside [0, 1]");
  return reduced(call, weighted(call, (y - 1.0) * maximum(log1p(-p), kLowestLog) - y * maximum(log(p), kLowestLog)));
}

Lowered binary_cross_entropy_with_logits(const Call& call) {
  const Value x = input(call);
  const Value y = target(call);
  Value log_sigmoid = minimum(x, 0.0) - log1p(exp(-abs(x)));
  if (call.has("pos_weight")) log_sigmoid = log_sigmoid * ((call.tensor("pos_weight") - 1.0) * y + 1.0);
  return reduced(call, weighted(call, (1.0 - y) * x - log_sigmoid));
}

// Also gives the total weight of the targets that count.
Lowered negative_log_likelihood(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("self");
  const int64_t dim = x.rank() == 1 ? 0 : 1;
  const Value labels = reshape(call.operand("target", DType::i64), spliced(x.shape(), dim, 1, {1}));
  const Value counts = not_equal(labels, call.operand("ignore_index", DType::i64));
  const Value index = checked_indices(where(counts, labels, 0.0), x.size(dim));
  const Value weight =
      call.has("weight") ? take(flatten(call.tensor("weight")), 0, index) : builder.scalar(DType::f32, 1);
  const Value loss = where(counts, -take_along(x, dim, index) * weight, 0.0);
  if (reduction_of(call) == Reduction::none && x.rank() > 1)
    return {reshape(loss, call.shape()), builder.scalar(DType::f32, 0)};
  const Value total = sum(loss, all_dims(loss), false);
  const Value total_weight = sum(where(counts, weight, 0.0), all_dims(loss), false);
  return {reduction_of(call) == Reduction::mean ? total / total_weight : total, total_weight};
}

Value as_rows(const Value& x) { return x.rank() == 2 ? x : reshape(x, {1, x.size(-1)}); }

Lowered multi_margin(const Call& call) {
  const Value x = as_rows(call.tensor("self"));
  const Value index = checked_indices(reshape(call.tensor("target"), {x.size(0), 1}), x.size(1));
  const Value margin = call.number("margin") - take_along(x, 1, index) + x;
  Value loss = power(margin, call.number("p"));
  if (call.has("weight")) loss = loss * take(call.tensor("weight"), 0, index);
  return reduced(
      call, mean(where((margin > 0.0) & not_equal(iota(call.builder(), x.size(1)), index), loss, 0.0), {1}, false));
}

// Each row of `target` lists classes up to its first -1. Every listed class is compared with every other one.
Lowered multilabel_margin(const Call& call) {
  constexpr int64_t kMostClasses = 128;
  Builder& builder = call.builder();
  const Value x = as_rows(call.tensor("self"));
  const Size classes = x.size(1);
  if (!builder.holds(le(classes, kMostClasses))) {
    throw Declined(text("with more than ", kMostClasses, " classes, comparing all pairs takes too much memory"));
  }
  const Value labels =
      builder.require_within(as_rows(call.tensor("target")), -1, classes - 1, "a class is out of range");
  const Value listed = equal(running_total(labels < 0.0, 1, classes), 0.0);
  const Value index = maximum(labels, 0.0);
  const Value is_target = any(unsqueeze(listed, 2) & equal(unsqueeze(index, 2), iota(builder, classes)), {1}, false);
  const Value margin = 1.0 - unsqueeze(take_along(x, 1, index), 2) + unsqueeze(x, 1);
  const Value loss = where(unsqueeze(listed, 2) & ~unsqueeze(is_target, 1) & (margin > 0.0), margin, 0.0);
  return {reduced(call, sum(loss, {1, 2}, false) / classes), reshape(is_target, call.shape(1))};
}

const Family kLosses{
    {"aten::binary_cross_entropy", binary_cross_entropy},
    {"aten::binary_cross_entropy_with_logits", binary_cross_entropy_with_logits},
    {"aten::huber_loss", huber},
    {"aten::mse_loss", mse},
    {"aten::multi_margin_loss", multi_margin},
    {"aten::multilabel_margin_loss_forward", multilabel_margin},
    {"aten::nll_loss2d_forward", negative_log_likelihood},
    {"aten::nll_loss_forward", negative_log_likelihood},
    {"aten::smooth_l1_loss", smooth_l1},
    {"aten::soft_margin_loss", soft_margin},
};

}  // namespace
}  // namespace ovb::lower
