// Activation functions. Finite values get the single layers that the plugin fuses into convolutions and products.
#include <algorithm>

#include "lower/ops/movement.h"
#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

// Of a function that follows x upwards and dips a little below zero.
Range gated_range(const Value& x) { return {-1, std::max(1.0, x.range().high)}; }

Value silu(const Value& x) { return x.finite() ? unary_layer("Swish", 4, x, gated_range(x)) : x * sigmoid(x); }

// The layer loses digits far below zero, which shows only where there are no larger values beside them.
Value mish(const Value& x) {
  return x.rank() > 1 && x.finite() ? unary_layer("Mish", 4, x, gated_range(x)) : x * tanh(softplus(x));
}

Value hardsigmoid(const Value& x) { return keeping_nan(x, unary_layer("HSigmoid", 5, x, {0, 1})); }
Value hardswish(const Value& x) {
  return x.finite() ? unary_layer("HSwish", 4, x, gated_range(x)) : x * hardsigmoid(x);
}

Value prelu(const Value& x, const Value& slope) {
  // With any other slope, x may be a computed constant, which PReLU would overwrite (see rewrite/separation.cpp).
  const bool is_weight = (slope.layer().type == "Reshape" ? slope.input(0) : slope).layer().type == "Const";
  if (x.rank() == 0 || !is_weight || !x.finite() || !slope.finite()) return where(x > 0, x, x * slope);
  const Range range = x.range().join(product_of(x.range(), slope.range()));
  return x.builder().emit("PReLU", 1, {x, slope.rank() == 0 ? reshape(slope, {1}) : slope}, {},
                          {x.dtype(), x.shape(), range});
}

Lowered rrelu(const Call& call) {
  if (call.flag("training")) {
    throw Declined("training=True needs PyTorch's random stream, which OpenVINO cannot replay",
                   "call eval() on the model");
  }
  const Value slope = call.builder().scalar(DType::f32, (call.number("lower") + call.number("upper")) / 2);
  return {prelu(call.tensor("self"), slope), call.tensor("noise")};
}

Value elu(const Value& x, double alpha, double input_scale) {
  if (input_scale != 1 || !x.finite()) return where(x > 0, x, expm1(x * input_scale) * alpha);
  return unary_layer("Elu", 1, x, x.range().join({-std::abs(alpha), std::abs(alpha)}), {{"alpha", alpha}});
}

Lowered scaled_elu(const Call& call) {
  return elu(call.tensor("self"), call.number("alpha"), call.number("input_scale")) * call.number("scale");
}

Lowered celu(const Call& call) { return elu(call.tensor("self"), call.number("alpha"), 1 / call.number("alpha")); }

Lowered gaussian_elu(const Call& call) { return gelu(call.tensor("self"), call.string("approximate") == "tanh"); }

Lowered hardtanh(const Call& call) {
  const Value x = call.tensor("self");
  if (is_float(x.dtype())) return clamp(x, call.number("min_val"), call.number("max_val"));
  return minimum(maximum(x, operand(call, "min_val")), operand(call, "max_val"));
}

Lowered hardshrink(const Call& call) {
  const Value x = call.tensor("self");
  return where(abs(x) <= call.number("lambd"), 0, x);  // NaN compares false, so it passes through.
}

Lowered softshrink(const Call& call) {
  const Value x = call.tensor("self");
  return x - clamp(x, -call.number("lambd"), call.number("lambd"));
}

Lowered threshold(const Call& call) {
  const Value x = call.tensor("self");
  return where(x <= operand(call, "threshold"), operand(call, "value"), x);
}

Lowered smooth_relu(const Call& call) {
  const Value x = call.tensor("self");
  const Value scaled = x * call.number("beta");
  return where(scaled > call.number("threshold"), x, softplus(scaled) / call.number("beta"));
}

Lowered glu(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const Size half = floor_div(x.size(dim), 2);
  const std::vector<Value> parts = split(x, dim, {half, half});
  return parts[0] * sigmoid(parts[1]);
}

Lowering along_dim(Value (*function)(const Value&, int64_t)) {
  return [=](const Call& call) -> Lowered { return function(operand(call, "self"), call.integer("dim")); };
}

// A row that is masked throughout gives zeros.
Value safe_softmax(const Value& x, int64_t dim) {
  if (is_representable(x)) return softmax(x, dim);
  return where(all(equal(x, -kInfinity), {dim}, true), 0, softmax(x, dim));
}

// The second result is what the backward op reads.
Lowered log_sigmoid(const Call& call) {
  const Value x = call.tensor("self");
  return {-softplus(-x), exp(-abs(x))};
}

const Family kActivations = {
    {"aten::_log_softmax", along_dim(log_softmax)},
    {"aten::_prelu_kernel", binary(prelu, "self", "weight")},
    {"aten::_safe_softmax", along_dim(safe_softmax)},
    {"aten::_softmax", along_dim(softmax)},
    {"aten::celu", celu},
    {"aten::elu", scaled_elu},
    {"aten::gelu", gaussian_elu},
    {"aten::glu", glu},
    {"aten::hardshrink", hardshrink},
    {"aten::hardsigmoid", unary(hardsigmoid)},
    {"aten::hardswish", unary(hardswish)},
    {"aten::hardtanh", hardtanh},
    {"aten::leaky_relu", binary(prelu, "self", "negative_slope")},
    {"aten::log_sigmoid_forward", log_sigmoid},
    {"aten::mish", unary(mish)},
    {"aten::relu", unary(relu)},
    {"aten::rrelu_with_noise", rrelu},
    {"aten::sigmoid", unary(sigmoid)},
    {"aten::silu", unary(silu)},
    {"aten::softplus", smooth_relu},
    {"aten::softshrink", softshrink},
    {"aten::tanh", unary(tanh)},
    {"aten::threshold", threshold},
};

}  // namespace
}  // namespace ovb::lower
