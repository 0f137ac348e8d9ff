"""Pointwise ops and reductions where OpenVINO's own arithmetic differs from PyTorch's."""

import math
import xml.etree.ElementTree as ET

import pytest
import torch
import torch.nn.functional as F
from support import assert_agrees, on_openvino, replay, warm_up

import ovbridge

T = torch.tensor
SPECIAL = T([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 100.0, -100.0, 3e38, -3e38])
LIMIT = 2**24 - 1


def replayed(function, *args, **options):
    """The result of a replay that ran wholly on OpenVINO."""
    fast = warm_up(on_openvino(function, **options), *args)
    result = replay(fast, *args)
    assert fast.report().ran_on_openvino and not fast.report().fell_back, fast.report()
    return result


def assert_identical(function, *args):
    torch.testing.assert_close(replayed(function, *args), function(*args), rtol=0, atol=0, equal_nan=True)


def assert_each_close(function, *args, atol=2e-6):
    """Stricter than the promise, which would let one large value hide errors in the others."""
    torch.testing.assert_close(replayed(function, *args), function(*args), rtol=5e-5, atol=atol, equal_nan=True)


def all_pairs(values):
    return values[:, None].clone(), values[None, :].clone()


def layer_types(function, args, folder):
    ovbridge.export(function, args, folder / "model.xml", overwrite=True)
    return [layer.get("type") for layer in ET.parse(folder / "model.xml").iter("layer")]


def named(namespace, names):
    return [pytest.param(getattr(namespace, name), id=name) for name in names.split()]


@pytest.mark.parametrize(
    "function",
    named(F, "relu relu6 leaky_relu elu selu celu silu mish hardswish hardsigmoid softplus logsigmoid softshrink")
    + named(torch, "exp expm1 log log1p log2 sqrt rsqrt reciprocal tanh sigmoid erf erfc sign round trunc frac sinh"),
)
def test_functions_of_special_values(function):
    assert_each_close(function, SPECIAL[:-2])


@pytest.mark.parametrize("function", named(torch, "lt le gt ge eq ne maximum minimum fmax fmin atan2 logaddexp pow"))
def test_pairs_of_special_values(function):
    assert_each_close(function, *all_pairs(SPECIAL[:-2]))


@pytest.mark.parametrize(
    "function", named(torch, "amax amin argmax argmin max min logsumexp softmax log_softmax cummax cummin")
)
def test_reductions_of_special_values_and_ties(function):
    assert_each_close(lambda x: function(x, 1), torch.cartesian_prod(*[SPECIAL[[0, 1, 2, 5, 6]]] * 3))


@pytest.mark.parametrize(
    "function",
    named(torch, "lgamma digamma erfc i0")
    + named(torch.special, "erfcx log_ndtr i0e i1 i1e modified_bessel_k0 scaled_modified_bessel_k1"),
)
def test_special_functions_across_their_branches(function):
    assert_each_close(function, torch.linspace(-8.99, 30, 2000), atol=5e-6)


@pytest.mark.parametrize("function", named(torch.special, "bessel_j0 bessel_j1 bessel_y0 bessel_y1"))
def test_oscillating_bessel_functions(function):
    x = torch.linspace(0.01, 40, 2000)
    torch.testing.assert_close(replayed(function, x), function(x.double()).float(), rtol=5e-5, atol=5e-6)


@pytest.mark.parametrize("function", named(torch, "expm1 log1p erfinv") + named(torch.special, "ndtri"))
def test_small_arguments_keep_their_digits(function):
    assert_each_close(function, torch.logspace(-20, -0.0001, 2000), atol=0)


@pytest.mark.parametrize("function", named(torch, "floor_divide remainder fmod"))
def test_rounded_division_of_floats(function):
    assert_each_close(function, *all_pairs(T([1.0, 0.1, -0.1, 0.3, 7.0, -21.0, 49.0, 1000.0, 2.5])), atol=0)


def test_rounding_a_quotient_by_a_number():
    def rounded(x):
        return [f(x / n) for n in (3, 41, 47, 255) for f in (torch.floor, torch.ceil, torch.round, torch.Tensor.long)]

    assert_identical(rounded, torch.arange(-3000.0, 3000.0, 0.5))


def test_a_value_over_itself_is_one():
    assert_identical(lambda a, b: ((a / b).floor(), a / b == 1), torch.arange(1.0, 500), torch.arange(1.0, 500))


def test_relative_position_buckets():
    def buckets(distance):  # As in T5, where 16, 32 and 64 lie on the edges of buckets.
        return (torch.log(distance.float() / 8) / math.log(128 / 8) * 8).long()

    assert_identical(buckets, torch.arange(1, 600))


def test_pixels_survive_scaling_down_and_up():
    assert_identical(lambda x: (x / 255 * 255).byte(), torch.arange(256, dtype=torch.uint8))


def test_logarithms_of_powers_are_whole():
    assert_identical(lambda a, b: (a.log2(), b.log10()), 2 ** torch.arange(-30.0, 30), 10 ** torch.arange(10.0))


def test_rounded_division_of_integers():
    def divide(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // 41, a % -3

    assert_identical(divide, *all_pairs(T([-7, 7, 2, -2, 1, -1, 41, 3, LIMIT, -LIMIT, LIMIT - 1, 4099])))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16], ids=str)
def test_narrow_integers_wrap(dtype):
    def compute(a, b):
        return a + b, a - b, a * 100, -a, a.abs(), ~a, a ^ b, a & b, a << 3, a >> b, a.to(torch.int8), a.byte(), a < b

    limits = torch.iinfo(dtype)
    assert_identical(compute, *all_pairs(T([limits.min, limits.max, 0, 9, 120], dtype=dtype)))


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: x + 1, [2**40, 1]),
        (lambda x: x + 2, [LIMIT, 1]),
        (lambda x: x * x, [4097, 2**16]),
        (lambda x: x.sum(), [LIMIT, 2]),
        (lambda x: x.cumsum(0), [LIMIT, 2]),
        (lambda x: x.prod(), [4097, 4097]),
        (lambda x: (x.float() * 1e6).long(), [12345, 1]),
    ],
)
def test_wide_integers_after_small_ones(function, values):
    fast = warm_up(on_openvino(function), T([1, 2]))
    assert not fast.report().fell_back
    for _ in range(4):
        assert_agrees(fast(T(values)), function(T(values)))


def test_division_in_place_by_a_wider_type():
    assert_identical(lambda a, b: (a + 1).floor_divide_(b), T([200, 9], dtype=torch.uint8), T([258, 3]))


def test_integer_division_by_zero_raises():
    fast = warm_up(on_openvino(torch.floor_divide), T([4]), T([2]))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(T([4]), T([0]))


def test_abs_of_a_vector():
    def compute(x):
        joined = torch.cat([x, x * 2])
        return joined + 1, joined.abs(), x + torch.linspace(-1, 1, 3).abs()

    assert_identical(compute, T([-1.0, 2.0, -3.0]))


def test_a_product_squeezed_to_a_number():
    assert_each_close(lambda a, b: (a @ b).squeeze() * 3, torch.rand(1, 2), torch.rand(2, 1))


def test_parts_of_floats():
    x = torch.cat([2 ** torch.arange(-20.0, 20), -(2 ** torch.arange(5.0)), torch.randn(100) * 100])
    x = torch.cat([x, x.nextafter(T(0.0))])
    assert_identical(lambda x: (*x.frexp(), x.nextafter(x * 2), x.nextafter(x / 2), x.nextafter(x)), x)


@pytest.mark.parametrize("function", named(torch, "igamma igammac"))
def test_incomplete_gamma(function):
    assert_each_close(function, torch.linspace(0.01, 16, 50)[:, None], torch.linspace(0, 40, 200), atol=5e-6)


def test_float64_keeps_its_range():
    fast = on_openvino(lambda x: x * 2)
    for _ in range(4):
        assert fast(T([math.inf, 1e200], dtype=torch.float64)).tolist() == [math.inf, 2e200]


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_gelu_of_infinity_after_nan():
    fast = warm_up(on_openvino(F.gelu), T(math.nan))
    assert fast(T(math.inf)) == math.inf


def test_nan_after_finite_values():
    fast = warm_up(on_openvino(F.relu), T([-2.0, 1.0, 3.0]))
    for _ in range(4):
        assert_agrees(fast(T([-2, math.nan, 3])), T([0, math.nan, 3]))


@pytest.mark.parametrize("function", [torch.sqrt, torch.log, lambda x: 0 / (x + 1), lambda x: (x * -200).exp() * 0])
def test_nan_that_the_model_makes_reaches_the_output(function):
    fast = warm_up(on_openvino(lambda x: function(x).relu()), T([1.0, 2.0]))
    assert replay(fast, T([-1.0, 2.0]))[0].isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_trip_through_a_half_type_rounds(dtype):
    ties = 1 + torch.arange(4096) * 2.0**-12
    x = torch.cat([SPECIAL, ties, torch.logspace(-9, 6, 500), T([65519.0, 65520.0])])
    assert_identical(lambda x: x.to(dtype).float(), x)


def test_comparisons_promote_as_in_pytorch():
    def compare(narrow, wide, half):
        return narrow == wide, narrow == wide[0], narrow < 2.5, wide > half, half == 0.1, (narrow > 1) == wide

    assert_identical(compare, T([2, 255, 1], dtype=torch.uint8), T([258, -1, 0]), T([0.1, -1, 3], dtype=torch.float16))


@pytest.mark.parametrize("shape", [(200_001,), (20_000, 3), (2, 300, 500)], ids=str)
def test_long_sums_do_not_drift(shape):
    def compute(x):
        return x.sum(), x.mean(), x.sum(0), x.cumsum(0), x.flatten().cumsum(0)

    assert_each_close(compute, torch.full(shape, 0.1))


def test_long_sums_of_a_size_that_varies():
    def compute(x):
        return x.sum(), x.mean(1), x.cumsum(1)

    fast = warm_up(on_openvino(compute, dynamic={0: {1: (2, 100_000)}}), torch.rand(2, 5))
    for length in (7, 2048, 99_999):
        x = torch.full((2, length), 0.1)
        assert_agrees(replay(fast, x), compute(x))


def test_a_mean_after_strides_is_not_padded_to_blocks(tmp_path):
    def compute(x):
        return torch.nn.functional.max_pool2d(x, 32).mean((2, 3))

    fast = on_openvino(compute, dump_dir=tmp_path)
    for size in (64, 96, 128, 160):
        fast(torch.randn(1, 2, size, size))
    x = torch.randn(1, 2, 200, 230)
    assert_agrees(replay(fast, x), compute(x))
    assert not any('type="Pad"' in file.read_text() for file in tmp_path.glob("*/3-*.xml"))


def test_sizes_may_vary():
    def compute(x):
        return x.var(1), x.argmax(1), x.softmax(1), (x > 0).cumsum(1), x.sum(1) / x.shape[1], x.cumprod(1)

    fast = warm_up(on_openvino(compute, dynamic={0: {0: (2, 8), 1: (2, 64)}}), torch.randn(3, 5))
    x = torch.randn(6, 7)
    assert_agrees(replay(fast, x), compute(x))
    assert not fast.report().fell_back


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def layer_norm(x):
    return 2 * (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6)


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def masked_softmax(x):
    return (x + (1 - (x > 0).float()) * torch.finfo(torch.float32).min).softmax(-1)


@pytest.mark.parametrize("block", [rms_norm, layer_norm, softmax, masked_softmax, F.normalize, F.gelu, F.silu])
def test_deep_ordinary_networks_keep_the_fast_forms(block, tmp_path):
    def network(x):
        for _ in range(12):
            x = x + block(x).relu()
        return x

    types = layer_types(network, (torch.randn(2, 8),), tmp_path)
    assert types.count("ReLU") == 12 and "Select" not in types


def test_nan_survives_a_relu_on_values_that_are_bounded_but_huge(tmp_path):
    def loss(a, b):
        return torch.nn.functional.cosine_embedding_loss(a, b, -torch.ones(3), margin=0.7, reduction="none")

    a, b = torch.randn(3, 4), torch.randn(3, 4)
    fast = warm_up(on_openvino(loss), a, b)
    ovbridge.export(loss, (a, b), tmp_path / "loss.xml")
    a[1, 0] = float("nan")
    assert_agrees(replay(warm_up(fast, a, b), a, b), loss(a, b))
    with pytest.raises(ovbridge.InvalidArgumentError, match="to be finite"):
        ovbridge.load(tmp_path / "loss.xml")(a, b)
