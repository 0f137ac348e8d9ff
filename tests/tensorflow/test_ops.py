"""Each row of the table against TensorFlow. The cases of one test share a function, which saves compiling each."""

# ruff: noqa: B023
import itertools

import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_replays, fallen, floats, ints, on_openvino, replay

from ovbridge.tensorflow._table import TABLE

raw = tf.raw_ops
GROUPS = {}


def group(make_args):
    """Register a generator of results as a case."""

    def register(results):
        GROUPS[results.__name__] = (tf.autograph.experimental.do_not_convert(lambda *a: [*results(*a)]), make_args)

    return register


def with_gradients(function, *sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = function(*sources)
    return y, tape.gradient(y, sources, tf.sin(y) + 0.5)


@group(lambda: (floats(3, 5) * 3, floats(3, 5, low=0.1, high=0.9)))
def functions(x, unit):
    anywhere = "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Neg Relu Relu6 Rint Round Selu Sigmoid"
    for name in [*anywhere.split(), "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Square", "Tanh"]:
        yield getattr(raw, name)(**{"features" if name.endswith(("lu", "lu6", "plus", "tsign")) else "x": x})
    for name in ("Acos", "Asin", "Atanh", "Inv", "Lgamma", "Log", "Log1p", "Reciprocal", "Rsqrt", "Sqrt", "Tan"):
        yield getattr(raw, name)(x=unit)
    yield tf.acosh(unit + 1), tf.nn.leaky_relu(x, 0.3), tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)


@group(lambda: (floats(2, 1, 5), floats(3, 5, low=0.5, high=2)))
def arithmetic(a, b):
    names = "Add AddV2 Div FloorDiv FloorMod Maximum Minimum Mod Mul RealDiv SquaredDifference Sub TruncateMod"
    for name in [*names.split(), "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]:
        yield getattr(raw, name)(x=a, y=b)
    yield tf.round(a) == tf.round(b), tf.round(a) != 0
    yield tf.atan2(a, b), b**a, a**3, b**-0.5, tf.add_n([b, b * b, -b])
    yield raw.ClipByValue(t=a, clip_value_min=-0.5, clip_value_max=0.3)
    zeros = tf.nn.relu(a)
    yield raw.DivNoNan(x=b, y=zeros), raw.MulNoNan(x=1 / zeros, y=zeros), raw.Xdivy(x=zeros, y=zeros)
    yield raw.Xlogy(x=zeros, y=zeros), raw.ZerosLike(x=a), raw.OnesLike(x=a)
    yield (a > 0) & (b > 1), (a > 0) | ~(b > 1), tf.where(a > 0, a, b), raw.Select(condition=b[:, 0] > 1, x=b, y=-b)
    yield [tf.cast(a * 9, dtype) for dtype in (tf.int32, tf.int64, tf.int8, tf.bool)], tf.cast(a > 0, tf.float32)


@group(lambda: (tf.constant(numpy.random.permutation([numpy.nan, numpy.inf, -numpy.inf, 0, -2, 3]), tf.float32),))
def not_finite(x):
    yield tf.math.is_nan(x), tf.math.is_inf(x), tf.math.is_finite(x), tf.sign(x), tf.nn.relu(x), tf.nn.relu6(x)
    yield tf.maximum(x, 1), tf.minimum(1.0, x), tf.reduce_max(x), tf.argmax(x), tf.argmin(x), tf.exp(x), x > 0
    yield tf.nn.elu(x), tf.nn.softplus(x), tf.nn.leaky_relu(x), tf.sigmoid(x)
    yield tf.nn.softmax(tf.where(x < 9, x, 1))  # With NaN or +inf, TensorFlow's own result depends on the CPU.
    yield raw.ReluGrad(gradients=x[::-1], features=x)


def integer_results(a, b):
    yield a + b, a - b, a * b, a // b, a % b, tf.maximum(a, b), tf.minimum(a, b), tf.equal(a, b), a < b
    yield tf.bitwise.bitwise_and(a, b), tf.bitwise.bitwise_or(a, b), tf.bitwise.bitwise_xor(a, b), tf.bitwise.invert(a)
    yield tf.reduce_sum(a, -1), tf.reduce_max(a, 0), tf.argmax(a, -1), tf.cumsum(a, 1), tf.cast(a, tf.float32)
    yield tf.concat([a, b], -1)[::-1, 1::3], tf.transpose(a), tf.pad(a, [[1, 0], [0, 2]], constant_values=3)
    if not a.dtype.is_unsigned:
        yield -a, tf.abs(a), tf.sign(a), a // -b, a % -b, raw.Div(x=a, y=b)
    if a.dtype.size >= 4:
        yield tf.square(a), a**2, raw.Mod(x=a, y=b), tf.reduce_prod(b, 0)


for _dtype in (tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64):
    GROUPS[f"integers_{_dtype.name}"] = (
        lambda a, b: [*integer_results(a, b)],
        lambda dtype=_dtype: (  # The products overflow the narrow types.
            ints(3, 4, low=0 if dtype.is_unsigned else -120, high=120, dtype=dtype),
            ints(3, 4, low=1, dtype=dtype),
        ),
    )


@group(lambda: (floats(2, 3, 4), floats(2, 1, 4)))
def movement(x, y):
    yield tf.reshape(x, [-1, 6]), tf.expand_dims(x, -2), tf.squeeze(y), tf.squeeze(y, [-2]), tf.transpose(x, [2, 0, 1])
    yield tf.concat([x, y, x[:, :0]], -2), tf.stack([x, -x], -1), tf.stack([x, -x], 0), tf.unstack(x, axis=-2)
    yield tf.split(x, 2, -1), tf.split(x, [1, -1, 0], -2), tf.tile(y, [2, 3, 1]), tf.broadcast_to(y, [2, 2, 5, 4])
    yield tf.reverse(x, [-1, 0]), tf.ensure_shape(x, [None, 3, 4]), tf.fill([2, 3], x[0, 0, 0])
    for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        yield tf.pad(x, [[0, 1], [2, 0], [1, 3]], mode)
    yield tf.pad(x, [[0, 0], [1, 1], [0, 0]], constant_values=-2.5), tf.slice(x, [1, 0, 1], [1, -1, 2])
    yield tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 0, 1), tf.range(5, 200_000, 3)[::999] + tf.size(x)


@group(lambda: (floats(2, 4, 6, 8),))
def blocks(x):
    yield tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)
    yield (batches := tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]]))
    yield tf.batch_to_space(batches, [2, 3], [[0, 1], [2, 0]]), tf.space_to_batch(x, [2], [[0, 0]])


@group(lambda: (floats(4, 5, 6),))
def strided_slices(x):
    _ = numpy.s_
    new = tf.newaxis
    for key in (
        *(_[1], _[-1, 2], _[1:], _[:-1], _[::2], _[::-1], _[3:0:-2], _[-2::-1], _[:1:-1], _[2:2], _[3:1], _[-9:9]),
        *(_[9:-9:-3], _[..., 1], _[..., ::-4], _[1, ..., 2:], _[new], _[:, new, 1], _[..., new], _[new, ..., new, -1]),
        *(_[1, 2, 3], _[1:3, -1, ::-1], _[1, 2, ..., 3]),
    ):
        yield with_gradients(lambda x, key=key: x[key], x)


@group(lambda: (floats(3, 4, 5), ints(3, 2, low=0, high=3), ints(3, 4, low=-1, high=4, dtype=tf.int64)))
def gathers(x, index, ids):
    yield tf.gather(x, index), tf.gather(x, index, axis=-1), tf.gather(x, index[0, 0], axis=1), tf.gather_nd(x, index)
    yield tf.gather(x, index, axis=2, batch_dims=1), tf.gather(x, index, batch_dims=-1, axis=1)
    yield tf.one_hot(ids, 3), tf.one_hot(index, 4, 5, -1, axis=0), tf.math.unsorted_segment_sum(x, ids, 4)


@group(lambda: (floats(3, 4, 5), ints(3, low=0, high=5)))
def reductions(x, labels):
    for axes, keep in ((None, False), (-1, True), ([0, -1], False), ([], False)):
        for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod):
            yield reduce(x, axes, keep)
        yield tf.reduce_all(x > -1, axes, keep), tf.reduce_any(x > 1, axes, keep)
    yield tf.argmax(x, -2), tf.argmin(tf.round(x), -1, tf.int32), tuple(tf.math.top_k(x, 2)), tf.nn.l2_loss(x)
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        yield tf.cumsum(x, -2, exclusive, reverse), tf.math.cumprod(x, 0, exclusive, reverse)
    yield tf.nn.softmax(x), tf.nn.softmax(x, 0), tf.nn.log_softmax(x)
    yield tuple(raw.SparseSoftmaxCrossEntropyWithLogits(features=x[:, 0], labels=labels))
    yield tuple(raw.SoftmaxCrossEntropyWithLogits(features=x[0], labels=tf.nn.softmax(x[1])))


@group(lambda: (floats(2, 3, 4, 5), floats(3, 5, 4)))
def products(a, b):
    yield (
        a[0, 0] @ b[0],
        tf.matmul(a[0, 0], b[0], True, True),
        a @ b,
        a @ b[0],
        tf.matmul(a, b, adjoint_a=True, adjoint_b=True),
    )
    yield raw.BatchMatMul(x=a[0], y=b), raw.BatchMatMulV3(x=a, y=b, Tout=tf.float32)
    for equation in ("abcd,bde->aecb", "abcd,edc->abe", "...cd,...de->...ce", "abcd,bdc->a", "abcd,efg->ae"):
        yield tf.einsum(equation, a, b)
    yield tf.einsum("abcd->db", a)


PADDINGS = list(itertools.product(("SAME", "VALID"), (1, 2, 3)))


@group(lambda: (floats(2, 8, 7, 4), floats(3, 2, 4, 6), floats(6)))
def convolutions(x, kernel, bias):
    for padding, stride in PADDINGS:
        yield with_gradients(lambda x, k, b: tf.nn.bias_add(tf.nn.conv2d(x, k, stride, padding), b), x, kernel, bias)
        strides = [1, stride, stride, 1]
        yield with_gradients(lambda x, k: tf.nn.depthwise_conv2d(x, k, strides, padding), x, kernel[..., :2])
    yield tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2), tf.nn.conv2d(x, kernel[:, :, :2], [2, 1], "SAME")
    yield tf.nn.conv2d(x, kernel, 2, [[0, 0], [2, 1], [0, 3], [0, 0]]), tf.nn.conv2d(x, kernel[:1, :1], 2, "SAME")
    yield tf.nn.conv2d_transpose(x, tf.transpose(kernel, [0, 1, 3, 2]), [2, 16, 13, 6], 2, "SAME")
    yield tf.nn.conv1d(x[0], kernel[0], 2, "SAME"), tf.nn.conv3d(x[None], kernel[None], [1, 2, 2, 2, 1], "SAME")


@group(lambda: (floats(2, 8, 7, 3) - 2,))
def poolings(x):
    for pool, (padding, stride), size in itertools.product((tf.nn.max_pool2d, tf.nn.avg_pool2d), PADDINGS, (2, 3)):
        yield pool(x, size, stride, padding)
        if padding == "VALID" or (size, stride) in ((3, 1), (2, 2), (3, 2)):
            yield with_gradients(lambda x: pool(x, size, stride, padding), x)
    yield tf.nn.max_pool2d(x[:, :2, :1], 3, 2, "SAME"), tf.nn.avg_pool2d(x[:, :2, :1], 3, 2, "SAME")
    yield tf.nn.max_pool3d(x[None], 2, [1, 2, 1], "SAME"), tf.nn.avg_pool3d(x[None], 2, 2, "SAME")


@group(lambda: (floats(2, 4, 6, 3), floats(4, 3, low=0.5, high=2)))
def images(x, vectors):
    yield tf.compat.v1.nn.fused_batch_norm(x, *tf.unstack(vectors), is_training=False)[0]
    yield tf.nn.batch_normalization(x, *tf.unstack(vectors), 1e-3)
    yield tf.nn.batch_normalization(x, vectors[0], vectors[1], None, None, 1e-3)
    yield tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), vectors[0], vectors[1], 1e-3)
    yield tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), vectors[0], vectors[1], 1e-3)
    for size in ((8, 12), (7, 5)):
        yield tf.image.resize(x, size), tf.image.resize(x, size, "nearest")
        yield (
            raw.ResizeBilinear(images=x, size=size, align_corners=True),
            raw.ResizeNearestNeighbor(images=x, size=size),
        )


@group(lambda: (floats(1, 5, 6, 2), floats(1, 1, 2, 4)))
def after_a_convolution(x, kernel):
    """These ops then compute in channels-first order."""
    y = tf.nn.conv2d(x, kernel, 1, "SAME")
    yield tf.concat([y, x], -1), tf.concat([y, y], 1), tf.split(y, 2, -1), y[:, 1:, ::-2, 1], y * y[0, 0] + y[..., :1]
    yield tf.reduce_mean(y, [1, 2]), tf.reduce_max(y, -1, True), tf.nn.softmax(y), tf.argmax(y, 1), y[None] + y
    yield tf.pad(y, [[0, 0], [1, 2], [0, 1], [3, 0]]), tf.pad(y, [[0, 0], [1, 2], [0, 1], [3, 0]], "REFLECT")


@group(lambda: (floats(4, 5) * 4, floats(4, 5, low=0.5, high=2)))
def gradients(x, positive):
    for function in (tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.nn.selu, tf.sigmoid, tf.tanh):
        yield with_gradients(function, x)
    yield raw.SoftplusGrad(gradients=positive, features=x)
    for function in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal):
        yield with_gradients(function, positive)


@pytest.mark.parametrize("name", GROUPS)
def test_matches_tensorflow(name):
    assert_replays(*GROUPS[name], fallback=False)


def test_every_row_has_a_case():
    tested = set()
    for function, make_args in GROUPS.values():
        tested.update(
            op.type for op in tf.function(function).get_concrete_function(*make_args()).graph.get_operations()
        )
    assert not TABLE.keys() - tested


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float16, 1e-2), (tf.bfloat16, 5e-2)])
def test_half_types(dtype, tolerance):
    def function(x):
        return tf.nn.relu(tf.cast(x, dtype) @ tf.cast(x, dtype)) + 1

    fast, x = on_openvino(function, fallback=False), floats(4, 4)
    fast(floats(4, 4))
    assert_agrees(tf.cast(replay(fast, x), tf.float32), tf.cast(function(x), tf.float32), tolerance)


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize(
    ("function", "x", "op"),
    [
        (lambda x: x * 3 + 1, tf.constant([2**40 + 1, 5]), "tf::Mul"),
        (lambda x: x * x, tf.constant([50_000, 3]), "tf::Mul"),
        (lambda x: x / 3, tf.constant([1.0, 2.0], tf.float64), "tf::RealDiv"),
        (lambda x: tf.reduce_mean(x), tf.constant([1, -4]), "tf::Mean"),
    ],
)
def test_what_openvino_would_get_wrong_runs_in_tensorflow(function, x, op):
    fast = on_openvino(function)
    fast(x)
    numpy.testing.assert_array_equal(replay(fast, x), function(x))
    assert op in fallen(fast)


@pytest.mark.parametrize("gather", [tf.gather, lambda x, index: tf.gather_nd(x, index[:, None])])
@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_raises_as_in_tensorflow(gather, bad):
    fast = assert_replays(gather, lambda: (floats(3, 2), ints(2, low=0, high=3)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        fast(floats(3, 2), tf.constant([0, bad]))
