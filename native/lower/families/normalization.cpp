// Batch, layer, group and weight normalisation. Instance normalisation arrives as batch normalisation.
#include <algorithm>
#include <cmath>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

// PyTorch's kernels each regroup the arithmetic in their own way, which shows only where a weight is not finite.
void require_finite_weights(const Call& call) {
  for (const char* name : {"weight", "bias"}) {
    if (call.has(name)) require_finite(call.tensor(name));
  }
}

// The output, and then the mean and the reciprocal spread that the op saves for its backward pass.
Lowered with_statistics(const Call& call, const Value& output, const Value& x, const Ints& dims) {
  if (!call.used(1) && !call.used(2)) return {output, {}, {}};
  if (call.builder().holds(eq(reduced_count(x, dims), 0)))
    throw Declined("the statistics of an empty tensor have no lowering");
  const Value spread = sqrt(variance(x, dims, true, 0) + call.number("eps"));
  return {output, reshape(mean(x, dims, true), call.shape(1)), reshape(1.0 / spread, call.shape(2))};
}

// Constant statistics become one factor and one offset for each channel, which a rewrite folds into a convolution.
// Working them out here also proves them finite, which the ranges alone could not.
Value with_running_statistics(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("input");
  const Value weight = call.optional_tensor("weight");
  const Value bias = call.optional_tensor("bias");
  const Value centre = call.tensor("running_mean");
  const Value variance = call.tensor("running_var");
  const double eps = call.number("eps");

  const auto known = [](const Value& v) { return v ? !constant_floats(v).empty() : true; };
  if (!std::ranges::all_of(std::vector{weight, bias, centre, variance}, known)) {
    const Value scale = (weight ? Operand(weight) : 1.0) / sqrt(variance + eps);
    const Value shift = (bias ? Operand(bias) : 0.0) - centre * scale;
    return affine(x, per_channel(scale, x.rank()), per_channel(shift, x.rank()));
  }

  const size_t channels = constant_floats(centre).size();
  const auto elements = [channels](const Value& v, double absent) {
    return v ? std::vector<double>(constant_floats(v).begin(), constant_floats(v).end())
             : std::vector(channels, absent);
  };
  std::vector<double> scale = elements(weight, 1);
  std::vector<double> shift = elements(bias, 0);
  const std::span<const float> centres = constant_floats(centre);
  const std::span<const float> variances = constant_floats(variance);
  for (size_t c = 0; c < channels; ++c) {
    scale[c] /= std::sqrt(variances[c] + eps);
    shift[c] -= centres[c] * scale[c];
  }
  Shape shape(static_cast<size_t>(x.rank()), 1);
  shape.at(1) = static_cast<int64_t>(channels);
  return affine(x, builder.constant(DType::f32, shape, scale), builder.constant(DType::f32, shape, shift));
}

Lowered with_batch_statistics(const Call& call) {
  require_finite_weights(call);
  const Value x = call.tensor("input");
  Ints dims = dims_from(x, 2);
  if (dims.empty() || x.size(0) != 1) dims.insert(dims.begin(), 0);
  const double eps = call.number("eps");
  const Value centre = mean(x, dims, true);
  const Value spread = variance(x, dims, true, 0);
  // Where the statistics are computed anyway, the plugin's own layer would compute them again.
  const Value unit = call.used(1)
                         ? call.builder().bounded((x - centre) * (1.0 / sqrt(spread + eps)), normalized_range(x, eps))
                         : standardize(x, dims, eps);
  const Value y = affine(unit, per_channel(call.optional_tensor("weight"), x.rank()),
                         per_channel(call.optional_tensor("bias"), x.rank()));
  Lowered results = with_statistics(call, y, x, dims);
  if (call.result_count() < 5) return results;

  const double momentum = call.number("momentum");
  const auto updated = [&](std::string_view name, const Value& batch) {
    const Value running = call.tensor(name);
    return reshape(batch, running.shape()) * momentum + running * (1 - momentum);
  };
  if (call.result_count() == 6) results.values.push_back(full(call.builder(), call.dtype(3), call.shape(3), 0));
  results.values.push_back(updated("running_mean", centre));
  results.values.push_back(updated("running_var", spread * reduced_count(x, dims) / (reduced_count(x, dims) - 1)));
  return results;
}

Lowered inference_batch_norm(const Call& call) {
  std::vector<Value> results{with_running_statistics(call)};
  const size_t saved = call.result_count() - (call.result_count() >= 5 ? 2 : 0);
  for (size_t i = 1; i < saved; ++i) {
    if (call.used(i) && element_count(call.shape(i)) != 0) throw Declined("it saves statistics only in training");
    results.push_back(call.used(i) ? full(call.builder(), call.dtype(i), call.shape(i), 0) : Value());
  }
  if (saved < call.result_count()) {
    results.insert(results.end(), {call.tensor("running_mean"), call.tensor("running_var")});
  }
  return results;
}

Lowered batch_norm(const Call& call) {
  return call.flag("training") ? with_batch_statistics(call) : inference_batch_norm(call);
}

Lowered layer_norm(const Call& call) {
  require_finite_weights(call);
  const Value x = call.tensor("input");
  const Ints dims = dims_from(x, x.rank() - std::ssize(call.sizes("normalized_shape")));
  const Value y =
      affine(standardize(x, dims, call.number("eps")), call.optional_tensor("weight"), call.optional_tensor("bias"));
  return with_statistics(call, y, x, dims);
}

Lowered group_norm(const Call& call) {
  require_finite_weights(call);
  const Value x = call.tensor("input");
  const int64_t groups = call.integer("group");
  const Shape shape = x.shape();
  const Size members = floor_div(shape[1], groups) * element_count(std::span(shape).subspan(2));
  const Value grouped = reshape(x, {shape[0], groups, members});
  const Value y = affine(reshape(standardize(grouped, {2}, call.number("eps")), shape),
                         per_channel(call.optional_tensor("weight"), x.rank()),
                         per_channel(call.optional_tensor("bias"), x.rank()));
  return with_statistics(call, y, grouped, {2});
}

Lowered weight_norm(const Call& call) {
  const Value v = call.tensor("v");
  const Value g = call.tensor("g");
  const Value norm = sqrt(sum(v * v, dims_except(v, call.integer("dim")), true));
  Value weight = v * (reshape(g, norm.shape()) / norm);
  if (v.finite() && g.finite()) {
    // No element exceeds its row's length, unless a row of zeros makes it NaN.
    call.builder().require(norm > 0.0, "a row of its weight is zero");
    weight = call.builder().bounded(weight, {-g.range().magnitude(), g.range().magnitude()});
  }
  return {weight, reshape(norm, call.shape(1))};
}

const Family kNormalization{
    {"aten::_batch_norm_no_update", inference_batch_norm},
    {"aten::_batch_norm_with_update", with_batch_statistics},
    {"aten::_native_batch_norm_legit", batch_norm},
    {"aten::_native_batch_norm_legit_functional", batch_norm},
    {"aten::_native_batch_norm_legit_no_training", inference_batch_norm},
    {"aten::_weight_norm_interface", weight_norm},
    {"aten::native_batch_norm", batch_norm},
    {"aten::native_group_norm", group_norm},
    {"aten::native_layer_norm", layer_norm},
};

}  // namespace
}  // namespace ovb::lower
