// The gradients of activation functions, softmax and dropout.
#include <numbers>

#include "lower/ops/movement.h"
#include "lower/ops/operands.h"

namespace ovb::lower {
namespace {

// hardshrink_backward alone calls it grad_out.
Value incoming(const Call& call) { return call.tensor(call.has("grad_out") ? "grad_out" : "grad_output"); }

Lowering from_input(BinaryFunction function) { return binary(function, "grad_output", "self"); }
Lowering from_output(BinaryFunction function) { return binary(function, "grad_output", "output"); }

Value sigmoid_backward(const Value& gradient, const Value& y) { return gradient * (1 - y) * y; }
Value tanh_backward(const Value& gradient, const Value& y) { return gradient * (1 - y * y); }

Value silu_backward(const Value& gradient, const Value& x) {
  const Value gate = sigmoid(x);
  return gradient * gate * (1 + x * (1 - gate));
}

Value mish_backward(const Value& gradient, const Value& x) {
  const Value gate = tanh(softplus(x));
  return gradient * (gate + x * sigmoid(x) * (1 - gate * gate));
}

Value hardsigmoid_backward(const Value& gradient, const Value& x) { return where(abs(x) < 3, gradient * (1. / 6), 0); }

Value hardswish_backward(const Value& gradient, const Value& x) {
  return where(x <= -3, 0, where(x < 3, gradient * (x * (1. / 3) + 0.5), gradient));
}

Value log_sigmoid_backward(const Value& gradient, const Value& x) {
  const Value decay = exp(-abs(x));
  return gradient * where(x < 0, 1, decay) / (1 + decay);
}

Lowered threshold_backward(const Call& call) {
  return where(operand(call, "self") <= operand(call, "threshold"), 0, operand(call, "grad_output"));
}

Lowered hardtanh_backward(const Call& call) {
  const Value x = call.tensor("self");
  return where((x <= call.number("min_val")) | (x >= call.number("max_val")), 0, incoming(call));
}

Lowered shrink_backward(const Call& call) {
  return where(abs(call.tensor("self")) <= call.number("lambd"), 0, incoming(call));
}

Value leaky_backward(const Call& call, const Operand& slope) {
  return where(call.tensor("self") > 0, incoming(call), incoming(call) * slope);
}

Lowered leaky_relu_backward(const Call& call) { return leaky_backward(call, call.number("negative_slope")); }

Lowered rrelu_backward(const Call& call) {
  if (call.flag("training")) return incoming(call) * call.tensor("noise");
  return leaky_backward(call, (call.number("lower") + call.number("upper")) / 2);
}

Lowered prelu_backward(const Call& call) {
  const Value x = call.tensor("self");
  return {leaky_backward(call, call.tensor("weight")), where(x > 0, 0, x * incoming(call))};
}

Lowered elu_backward(const Call& call) {
  const Value x = call.tensor("self_or_result");
  const double scale = call.number("scale");
  const double input_scale = call.number("input_scale");
  const double depth = call.number("alpha") * scale;
  const Value below = call.flag("is_result") ? x + depth : exp(x * input_scale) * depth;
  return incoming(call) * where(x <= 0, below * input_scale, scale);
}

Lowered gelu_backward(const Call& call) {
  constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  constexpr double kCubic = 0.044715;
  const Value x = call.tensor("self");
  const Value x2 = square(x);
  if (call.string("approximate") != "tanh") {
    return incoming(call) * (0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))) + x * exp(x2 * -0.5) * kDensityAtZero);
  }
  const Value gate = tanh(x * (1 + x2 * kCubic) * (2 * kDensityAtZero));
  return incoming(call) * (0.5 * (1 + gate) + x * (1 - gate * gate) * (1 + x2 * (3 * kCubic)) * kDensityAtZero);
}

Lowered softplus_backward(const Call& call) {
  const Value scaled = call.tensor("self") * call.number("beta");
  const Value growth = exp(scaled);
  return where(scaled > call.number("threshold"), incoming(call), incoming(call) * growth / (growth + 1));
}

Lowered logit_backward(const Call& call) {
  const Value x = call.tensor("self");
  const bool clamps = call.has("eps") && call.number("eps") >= 0;
  const double eps = clamps ? call.number("eps") : 0;
  return where((x < eps) | (x > 1 - eps), clamps ? 0 : kNaN, incoming(call) / (x * (1 - x)));
}

Lowered glu_backward(const Call& call) {
  const Value gradient = incoming(call);
  const int64_t dim = call.integer("dim");
  const std::vector<Value> parts = split(call.tensor("self"), dim, {gradient.size(dim), gradient.size(dim)});
  const Value gate = sigmoid(parts[1]);
  return concat({gradient * gate, sigmoid_backward(gradient * parts[0], gate)}, dim);
}

Lowered softmax_backward(const Call& call) {
  const Value y = call.tensor("output");
  return y * (incoming(call) - sum(incoming(call) * y, {call.integer("dim")}, true));
}

Lowered log_softmax_backward(const Call& call) {
  return incoming(call) - exp(call.tensor("output")) * sum(incoming(call), {call.integer("dim")}, true);
}

Lowered dropout_backward(const Call& call) {
  return operand(call, "grad_output") * operand(call, "mask") * operand(call, "scale");
}

const Family kActivationGradients{
    {"aten::_log_softmax_backward_data", log_softmax_backward},
    {"aten::_prelu_kernel_backward", prelu_backward},
    {"aten::_softmax_backward_data", softmax_backward},
    {"aten::elu_backward", elu_backward},
    {"aten::gelu_backward", gelu_backward},
    {"aten::glu_backward", glu_backward},
    {"aten::hardshrink_backward", shrink_backward},
    {"aten::hardsigmoid_backward", from_input(hardsigmoid_backward)},
    {"aten::hardswish_backward", from_input(hardswish_backward)},
    {"aten::hardtanh_backward", hardtanh_backward},
    {"aten::leaky_relu_backward", leaky_relu_backward},
    {"aten::log_sigmoid_backward", from_input(log_sigmoid_backward)},
    {"aten::logit_backward", logit_backward},
    {"aten::mish_backward", from_input(mish_backward)},
    {"aten::native_dropout_backward", dropout_backward},
    {"aten::rrelu_with_noise_backward", rrelu_backward},
    {"aten::sigmoid_backward", from_output(sigmoid_backward)},
    {"aten::silu_backward", from_input(silu_backward)},
    {"aten::softplus_backward", softplus_backward},
    {"aten::softshrink_backward", shrink_backward},
    {"aten::tanh_backward", from_output(tanh_backward)},
    {"aten::threshold_backward", threshold_backward},
};

}  // namespace
}  // namespace ovb::lower
