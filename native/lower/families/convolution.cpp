// Convolutions over one to three dimensions, plain, grouped and transposed, and their gradients.
#include "lower/ops/convolution.h"

#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"

namespace ovb::lower {
namespace {

Lowered convolution(const Call& call) {
  const Value x = call.tensor("input");
  expect_float(x);
  if (element_count(call.shape()) == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  const auto apply = call.flag("transposed") ? &Convolution::input_gradient : &Convolution::output;
  const Value y = (convolution_of(call).*apply)(x, call.tensor("weight"), call.shape());
  return affine(y, {}, per_channel(call.optional_tensor("bias"), y.rank()));
}

// The input is [time, batch, channels], and the weight [time, input channels, output channels].
Lowered conv_tbc(const Call& call) {
  const Value weight = permute(call.tensor("weight"), {2, 1, 0});
  expect_float(weight);
  const Convolution convolution{{{weight.size(2).value()}, {1}, {call.integer("pad")}}};
  const Shape& shape = call.shape();
  const Value y = convolution.output(permute(call.tensor("self"), {1, 2, 0}), weight, {shape[1], shape[2], shape[0]});
  return permute(affine(y, {}, per_channel(call.tensor("bias"), 3)), {2, 0, 1});
}

// An output_padding of a stride or more makes room for windows that the input of a transposed convolution never had.
Value transposed_input_gradient(const Call& call, const Convolution& convolution, const Shape& shape) {
  const Ints extra = call.integers("output_padding", shape.size() - 2);
  Shape whole = shape;
  for (size_t i = 0; i < extra.size(); ++i) whole[i + 2] = shape[i + 2] + extra[i] / convolution.window.stride[i];
  Value y = convolution.output(call.tensor("grad_output"), call.tensor("weight"), whole);
  for (const int64_t dim : dims_from(y, 2)) y = slice(y, dim, 0, shape[dim]);
  return y;
}

// The weight's gradient reads it batch-last too. The positions are summed first, which goes along whole rows.
// Negating twice keeps OpenVINO from merging the two sums.
Value bias_gradient(const Value& gradient) { return -sum(-sum(to_batch_last(gradient), {1}, false), {1}, false); }

Lowered convolution_backward(const Call& call) {
  const Value gradient = call.tensor("grad_output");
  const Value x = call.tensor("input");
  const Value weight = call.tensor("weight");
  const Convolution convolution = convolution_of(call);
  const bool transposed = call.flag("transposed");
  const auto result = [&](size_t i) {
    const Shape& shape = call.shape(i);
    if (has_no_elements(gradient) || has_no_elements(x)) return full(call.builder(), DType::f32, shape, 0);
    // oneDNN gives the gradients of the weight and of the bias together, whichever was asked for.
    if (shape.size() == 1) return bias_gradient(gradient);
    if (i > 0 || call.integers("output_mask").front() == 0) {
      return convolution.weight_gradient(transposed ? gradient : x, transposed ? x : gradient, shape);
    }
    return transposed ? transposed_input_gradient(call, convolution, shape)
                      : convolution.input_gradient(gradient, weight, shape);
  };
  std::vector<Value> results;
  results.reserve(call.result_count());
  for (size_t i = 0; i < call.result_count(); ++i) results.push_back(call.used(i) ? result(i) : Value());
  return results;
}

const Family kConvolution{
    {"aten::_convolution", convolution},
    {"aten::conv_tbc", conv_tbc},
    {"aten::convolution", convolution},
    {"aten::convolution_backward", convolution_backward},
};

}  // namespace
}  // namespace ovb::lower
