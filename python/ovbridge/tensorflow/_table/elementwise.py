"""Arithmetic, logic and activations, and their gradients."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import tensorflow as tf

from ovbridge.tensorflow._aten import Declined, Tensor, expect_floats, pointwise, where
from ovbridge.tensorflow._ops import Op

type Row = Callable[..., Tensor]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# ATen spells these in lower case.
_FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Lgamma Log Log1p Neg Relu
Round Rsqrt Sigmoid Sin Sinh Sqrt Tan Tanh"""
_COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterEqual": "ge", "Less": "lt", "LessEqual": "le", "NotEqual": "ne"}


def unary(name: str, **arguments: Any) -> Row:
    return lambda op, x: x.map(name, **arguments)


def binary(name: str, **arguments: Any) -> Row:
    return lambda op, a, b: a.map(name, other=b, **arguments)


def comparison(name: str) -> Row:
    return lambda op, a, b: a.test(name, other=b)


def divide(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_floating else a.map("div", other=b, rounding_mode="trunc")


def floor_divide(op: Op, a: Tensor, b: Tensor) -> Tensor:
    # TensorFlow rounds the rounded quotient, where PyTorch works from the remainder.
    return (a / b).map("floor") if a.dtype.is_floating else a.map("floor_divide", other=b)


def power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.number() is None:
        expect_floats(x)  # A negative integer exponent is an error.
    return x.map("pow", exponent=exponent if exponent.number() is None else exponent.number())


def reciprocal(op: Op, x: Tensor) -> Tensor:
    expect_floats(x)
    return x.map("reciprocal")


def square(x: Tensor) -> Tensor:
    return x * x


def cast(op: Op, x: Tensor) -> Tensor:
    dtype = tf.as_dtype(op["DstT"])
    if op["Truncate"]:
        raise Declined("it truncates instead of rounding")
    return x.builder.from_sizes(x, dtype) if x.sizes is not None and dtype == tf.float32 else x.to(dtype)


def select(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector chooses among rows."""
    return where(condition.reshape(condition.shape + (1,) * (a.rank - condition.rank)), a, b)


def channel_axis(op: Op, x: Tensor) -> int:
    return 1 if op["data_format"].startswith(b"NC") else x.rank - 1


def bias_add(op: Op, x: Tensor, bias: Tensor) -> Tensor:
    return x + bias.reshape(bias.shape + (1,) * (x.rank - 1 - channel_axis(op, x)))


def bias_gradient(op: Op, gradient: Tensor) -> Tensor:
    others = [axis for axis in range(gradient.rank) if axis != channel_axis(op, gradient)]
    return gradient.reduce("sum", others).flatten()


def gated(gradient: Tensor, passes: Tensor) -> Tensor:
    """TensorFlow multiplies, so a gradient that is not finite gives NaN even where it does not pass."""
    return gradient * passes.to(gradient.dtype)


ROWS: dict[str, Row] = {
    **{name: unary(name.lower()) for name in _FUNCTIONS.split()},
    **{name: comparison(aten) for name, aten in _COMPARISONS.items()},
    "Add": binary("add", alpha=1),
    "AddN": lambda op, *terms: reduce(operator.add, terms),
    "AddV2": binary("add", alpha=1),
    "Atan2": binary("atan2"),
    "BiasAdd": bias_add,
    "BiasAddGrad": bias_gradient,
    "BitwiseAnd": binary("bitwise_and"),
    "BitwiseOr": binary("bitwise_or"),
    "BitwiseXor": binary("bitwise_xor"),
    "Cast": cast,
    "ClipByValue": lambda op, x, low, high: x.map("minimum", other=high).map("maximum", other=low),
    "Div": divide,
    "DivNoNan": lambda op, a, b: where(b.equals(0), 0, a / b),
    "Elu": unary("elu", alpha=1, scale=1, input_scale=1),
    "EluGrad": lambda op, gradient, y: where(y < 0, (y + 1) * gradient, gradient),
    "FloorDiv": floor_divide,
    "FloorMod": binary("remainder"),
    "Inv": reciprocal,
    "Invert": unary("bitwise_not"),
    "IsFinite": lambda op, x: x.test("isnan").test("logical_or", other=x.test("isinf")).test("logical_not"),
    "IsInf": lambda op, x: x.test("isinf"),
    "IsNan": lambda op, x: x.test("isnan"),
    "LeakyRelu": lambda op, x: x.map("leaky_relu", negative_slope=op["alpha"]),
    "LeakyReluGrad": lambda op, gradient, x: where(x > 0, gradient, gradient * op["alpha"]),
    "LogicalAnd": binary("logical_and"),
    "LogicalNot": unary("logical_not"),
    "LogicalOr": binary("logical_or"),
    "Maximum": binary("maximum"),
    "Minimum": binary("minimum"),
    "Mod": binary("fmod"),
    "Mul": binary("mul"),
    "MulNoNan": lambda op, a, b: where(b.equals(0), 0, a * b),
    "OnesLike": lambda op, x: x.builder.full(x.shape, 1, x.dtype),
    "Pow": power,
    "RealDiv": divide,
    "Reciprocal": reciprocal,
    "ReciprocalGrad": lambda op, y, gradient: -gradient * square(y),
    "Relu6": unary("hardtanh", min_val=0, max_val=6),
    "Relu6Grad": lambda op, gradient, x: gated(gradient, (x > 0) & (x < 6)),
    "ReluGrad": lambda op, gradient, x: gated(gradient, x > 0),
    "Rint": unary("round"),
    "RsqrtGrad": lambda op, y, gradient: gradient * -0.5 * y * square(y),
    "Select": select,
    "SelectV2": lambda op, condition, a, b: where(condition, a, b),
    "Selu": unary("elu", alpha=_SELU_ALPHA, scale=_SELU_SCALE, input_scale=1),
    "SeluGrad": lambda op, gradient, y: gradient * where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "SigmoidGrad": lambda op, y, gradient: pointwise("sigmoid_backward", y.dtype, grad_output=gradient, output=y),
    "Sign": lambda op, x: where(x.test("isnan"), x, x.map("sign")),
    "Softplus": unary("softplus", beta=1, threshold=20),
    "SoftplusGrad": lambda op, gradient, x: gradient * x.map("sigmoid"),
    "Softsign": lambda op, x: x / (x.map("abs") + 1),
    "SqrtGrad": lambda op, y, gradient: gradient * 0.5 / y,
    "Square": lambda op, x: square(x),
    "SquaredDifference": lambda op, a, b: square(a - b),
    "Sub": binary("sub", alpha=1),
    "TanhGrad": lambda op, y, gradient: pointwise("tanh_backward", y.dtype, grad_output=gradient, output=y),
    "TruncateMod": binary("fmod"),
    "Xdivy": lambda op, a, b: where(a.equals(0), 0, a / b),
    "Xlogy": lambda op, a, b: where(a.equals(0), 0, a * b.map("log")),
    "ZerosLike": lambda op, x: x.builder.full(x.shape, 0, x.dtype),
}
