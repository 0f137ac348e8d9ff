// The losses that are single ops, and their gradients. The others arrive as arithmetic.
#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"
#include "lower/ops/reductions.h"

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

// The gradient of each of the `count` terms that `reduced` was given.
Value unreduced(const Call& call, const Size& count) {
  const Value gradient = call.tensor("grad_output");
  return reduction_of(call) == Reduction::mean ? gradient / count : gradient;
}

// The gradient of an elementwise loss, from its slope.
Value chained(const Call& call, const Value& slope) {
  return slope * unreduced(call, element_count(input(call).shape()));
}

Lowered mse(const Call& call) { return reduced(call, square(input(call) - target(call))); }
Lowered mse_backward(const Call& call) { return chained(call, (input(call) - target(call)) * 2); }

Lowered smooth_l1(const Call& call) {
  const Value error = abs(input(call) - target(call));
  const double beta = call.number("beta");
  return reduced(call, beta == 0 ? error : where(error < beta, square(error) * (0.5 / beta), error - 0.5 * beta));
}

Lowered smooth_l1_backward(const Call& call) {
  const Value error = input(call) - target(call);
  const double beta = call.number("beta");
  if (beta == 0) call.builder().require(not_equal(error, 0), "PyTorch's kernels disagree on its slope at zero");
  return chained(call, where(error <= -beta, -1, where(error >= beta, 1, error / beta)));
}

Lowered huber_backward(const Call& call) {
  return chained(call, clamp(input(call) - target(call), -call.number("delta"), call.number("delta")));
}

Lowered huber(const Call& call) {
  const Value error = abs(input(call) - target(call));
  const double delta = call.number("delta");
  return reduced(call, where(error < delta, square(error) * 0.5, (error - 0.5 * delta) * delta));
}

Lowered soft_margin(const Call& call) { return reduced(call, log1p(exp(-input(call) * target(call)))); }

Lowered soft_margin_backward(const Call& call) {
  const Value z = exp(-input(call) * target(call));
  return chained(call, -target(call) * z / (z + 1));
}

Lowered binary_cross_entropy(const Call& call) {
  constexpr double kLowestLog = -100;
  const Value p = input(call);
  const Value y = target(call);
  for (const Value& x : {p, y}) call.builder().require((x >= 0.0) & (x <= 1.0), "a probability is outside [0, 1]");
  return reduced(call, weighted(call, (y - 1.0) * maximum(log1p(-p), kLowestLog) - y * maximum(log(p), kLowestLog)));
}

Lowered binary_cross_entropy_backward(const Call& call) {
  constexpr double kLeastVariance = 1e-12;
  const Value p = input(call);
  return chained(call, weighted(call, (p - reshape(target(call), p.shape())) / maximum((1 - p) * p, kLeastVariance)));
}

Lowered binary_cross_entropy_with_logits(const Call& call) {
  const Value x = input(call);
  const Value y = target(call);
  Value log_sigmoid = minimum(x, 0.0) - log1p(exp(-abs(x)));
  if (call.has("pos_weight")) log_sigmoid = log_sigmoid * ((call.tensor("pos_weight") - 1.0) * y + 1.0);
  return reduced(call, weighted(call, (1.0 - y) * x - log_sigmoid));
}

// Each has the shape of the input, with one class.
struct Labels {
  explicit Labels(const Call& call) {
    const Value x = call.tensor("self");
    dim = x.rank() == 1 ? 0 : 1;
    const Value given = reshape(call.operand("target", DType::i64), spliced(x.shape(), dim, 1, {1}));
    counts = not_equal(given, call.operand("ignore_index", DType::i64));
    index = checked_indices(where(counts, given, 0.0), x.size(dim));
    weight = call.has("weight") ? take(flatten(call.tensor("weight")), 0, index) : call.builder().scalar(DType::f32, 1);
  }

  int64_t dim;
  Value counts;
  Value index;
  Value weight;
};

// Also gives the total weight of the targets that count.
Lowered negative_log_likelihood(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("self");
  const auto [dim, counts, index, weight] = Labels(call);
  const Value loss = where(counts, -take_along(x, dim, index) * weight, 0.0);
  if (reduction_of(call) == Reduction::none && x.rank() > 1)
    return {reshape(loss, call.shape()), builder.scalar(DType::f32, 0)};
  const Value total = sum(loss, all_dims(loss), false);
  const Value total_weight = sum(where(counts, weight, 0.0), all_dims(loss), false);
  return {reduction_of(call) == Reduction::mean ? total / total_weight : total, total_weight};
}

Lowered negative_log_likelihood_backward(const Call& call) {
  const auto [dim, counts, index, weight] = Labels(call);
  Value gradient = call.tensor("grad_output");
  if (reduction_of(call) == Reduction::none) gradient = reshape(gradient, index.shape());
  if (reduction_of(call) == Reduction::mean) gradient = gradient / call.tensor("total_weight");
  return where(equal(positions_along(call.tensor("self"), dim), index), where(counts, -gradient * weight, 0), 0);
}

Value as_rows(const Value& x) { return x.rank() == 2 ? x : reshape(x, {1, x.size(-1)}); }

// How far each class is from lying a margin below the target.
struct Margins {
  explicit Margins(const Call& call) {
    const Value x = as_rows(call.tensor("self"));
    const Value index = checked_indices(reshape(call.tensor("target"), {x.size(0), 1}), x.size(1));
    excess = call.number("margin") - take_along(x, 1, index) + x;
    is_other = not_equal(iota(call.builder(), x.size(1)), index);
    weight = call.has("weight") ? take(call.tensor("weight"), 0, index) : call.builder().scalar(DType::f32, 1);
  }

  Value where_exceeded(const Value& term) const { return where((excess > 0.0) & is_other, term * weight, 0.0); }

  Value excess;
  Value is_other;
  Value weight;
};

Lowered multi_margin(const Call& call) {
  const Margins margins(call);
  return reduced(call, mean(margins.where_exceeded(power(margins.excess, call.number("p"))), {1}, false));
}

// The gradient of a loss that is a mean over each row, from the slope of the row's sum.
Value chained_by_row(const Call& call, const Value& slope) {
  const Value gradient = unsqueeze(flatten(unreduced(call, slope.size(0))), 1);
  return reshape(slope * gradient / slope.size(1), call.shape());
}

Lowered multi_margin_backward(const Call& call) {
  const Margins margins(call);
  const Value slope = margins.where_exceeded(power(margins.excess, call.number("p") - 1) * call.number("p"));
  return chained_by_row(call, where(margins.is_other, slope, -sum(slope, {1}, true)));
}

// Each row of `target` lists classes up to its first -1. Every listed class is compared with every other one.
struct LabelPairs {
  explicit LabelPairs(const Call& call) {
    constexpr int64_t kMostClasses = 128;
    Builder& builder = call.builder();
    const Value x = as_rows(call.tensor("self"));
    const Size classes = x.size(1);
    if (!builder.holds(le(classes, kMostClasses))) {
      throw Declined(text("with more than ", kMostClasses, " classes, comparing all pairs takes too much memory"));
    }
    const Value labels =
        builder.require_within(as_rows(call.tensor("target")), -1, classes - 1, "a class is out of range");
    const Value listed = unsqueeze(equal(running_total(labels < 0.0, 1, classes), 0.0), 2);
    const Value index = maximum(labels, 0.0);
    names = listed & equal(unsqueeze(index, 2), iota(builder, classes));
    excess = 1.0 - unsqueeze(take_along(x, 1, index), 2) + unsqueeze(x, 1);
    exceeds = listed & ~any(names, {1}, true) & (excess > 0.0);
  }

  // Each is [rows, places in the list, classes].
  Value names;
  Value excess;
  Value exceeds;
};

Lowered multilabel_margin(const Call& call) {
  const auto [names, excess, exceeds] = LabelPairs(call);
  return {reduced(call, sum(where(exceeds, excess, 0.0), {1, 2}, false) / excess.size(2)),
          reshape(any(names, {1}, false), call.shape(1))};
}

Lowered multilabel_margin_backward(const Call& call) {
  const auto [names, excess, exceeds] = LabelPairs(call);
  const Value pushes = cast(exceeds, DType::f32);
  return chained_by_row(call, sum(pushes - where(names, sum(pushes, {2}, true), 0), {1}, false));
}

const Family kLosses{
    {"aten::binary_cross_entropy", binary_cross_entropy},
    {"aten::binary_cross_entropy_backward", binary_cross_entropy_backward},
    {"aten::binary_cross_entropy_with_logits", binary_cross_entropy_with_logits},
    {"aten::huber_loss", huber},
    {"aten::huber_loss_backward", huber_backward},
    {"aten::mse_loss", mse},
    {"aten::mse_loss_backward", mse_backward},
    {"aten::multi_margin_loss", multi_margin},
    {"aten::multi_margin_loss_backward", multi_margin_backward},
    {"aten::multilabel_margin_loss_backward", multilabel_margin_backward},
    {"aten::multilabel_margin_loss_forward", multilabel_margin},
    {"aten::nll_loss2d_backward", negative_log_likelihood_backward},
    {"aten::nll_loss2d_forward", negative_log_likelihood},
    {"aten::nll_loss_backward", negative_log_likelihood_backward},
    {"aten::nll_loss_forward", negative_log_likelihood},
    {"aten::smooth_l1_loss", smooth_l1},
    {"aten::smooth_l1_loss_backward", smooth_l1_backward},
    {"aten::soft_margin_loss", soft_margin},
    {"aten::soft_margin_loss_backward", soft_margin_backward},
};

}  // namespace
}  // namespace ovb::lower
