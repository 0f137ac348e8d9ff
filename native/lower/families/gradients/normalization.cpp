// The gradients of batch, layer, group and weight normalisation.
#include "lower/ops/arrange.h"
#include "lower/ops/gradients.h"
#include "lower/ops/layers.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

// The gradient of x, given that of `unit` = (x - mean) * factor, where both statistics are taken along `dims`.
Value through_statistics(const Value& gradient, const Value& unit, const Value& factor, const Ints& dims) {
  // Written with sums, which batch normalisation also needs for its weight and its bias.
  const Size count = reduced_count(unit, dims);
  return (gradient - sum(gradient, dims, true) / count - unit * (sum(gradient * unit, dims, true) / count)) * factor;
}

Lowered batch_norm_backward(const Call& call) {
  const Value gradient = call.tensor("grad_out");
  const Value x = call.tensor("input");
  const auto channelwise = [&](std::string_view name) { return per_channel(call.optional_tensor(name), x.rank()); };
  const bool is_native = call.has("train");
  const bool training = call.flag(is_native ? "train" : "update");
  const Value factor = training ? channelwise(is_native ? "save_invstd" : "save_var")
                                : 1 / sqrt(channelwise("running_var") + call.number("eps"));
  const Value unit = (x - channelwise(training ? "save_mean" : "running_mean")) * factor;
  const Value gain = affine(factor, channelwise("weight"), {});
  const Ints dims = dims_except(x, 1);
  return masked_results(
      call,
      {[&] { return training ? through_statistics(gradient, unit, gain, dims) : gradient * gain; },
       [&] { return flatten(sum(gradient * unit, dims, true)); }, [&] { return flatten(sum(gradient, dims, true)); }});
}

Lowered layer_norm_backward(const Call& call) {
  const Value gradient = call.tensor("grad_out");
  const Value x = call.tensor("input");
  const Shape features = call.sizes("normalized_shape");
  const Ints dims = dims_from(x, x.rank() - std::ssize(features));
  const Shape rows = spliced(x.shape(), dims.at(0), std::ssize(dims), Shape(dims.size(), 1));
  const Value factor = reshape(call.tensor("rstd"), rows);
  const Value unit = (x - reshape(call.tensor("mean"), rows)) * factor;
  const Value weighted = affine(gradient, call.optional_tensor("weight"), {});
  return masked_results(
      call, {[&] { return through_statistics(weighted, unit, factor, dims); },
             [&] { return sum_to(gradient * unit, features); }, [&] { return sum_to(gradient, features); }});
}

Lowered group_norm_backward(const Call& call) {
  const Value x = call.tensor("input");
  const Size groups = call.size("group");
  const Shape channels{groups, floor_div(x.size(1), groups), 1};
  const Shape grouped{x.size(0), groups, channels[1], reduced_count(x, dims_from(x, 2))};
  const Value gradient = reshape(call.tensor("grad_out"), grouped);
  const Value factor = reshape(call.tensor("rstd"), {x.size(0), groups, 1, 1});
  const Value unit = (reshape(x, grouped) - reshape(call.tensor("mean"), factor.shape())) * factor;
  const Value weighted = call.has("weight") ? gradient * reshape(call.tensor("weight"), channels) : gradient;
  return masked_results(call, {[&] { return reshape(through_statistics(weighted, unit, factor, {2, 3}), x.shape()); },
                               [&] { return flatten(sum_to(gradient * unit, channels)); },
                               [&] { return flatten(sum_to(gradient, channels)); }});
}

Lowered weight_norm_backward(const Call& call) {
  const Value gradient = call.tensor("grad_w");
  const Value v = call.tensor("saved_v");
  const Value along = sum(gradient * v, dims_except(v, call.integer("dim")), true);
  const Value norm = reshape(call.tensor("saved_norms"), along.shape());
  const Value gain = reshape(call.tensor("saved_g"), along.shape()) / norm;
  return {gain * (gradient - v * (along / square(norm))), reshape(along / norm, call.shape(1))};
}

const Family kNormalizationGradients{
    {"aten::_weight_norm_interface_backward", weight_norm_backward},
    {"aten::batch_norm_backward", batch_norm_backward},
    {"aten::native_batch_norm_backward", batch_norm_backward},
    {"aten::native_group_norm_backward", group_norm_backward},
    {"aten::native_layer_norm_backward", layer_norm_backward},
};

}  // namespace
}  // namespace ovb::lower
