"""Sizes that vary: one plan serves them where that is right, and never where it is not."""

import collections
import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_agrees, on_openvino, randomise, replay, warm_up
from torch import nn

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")

ANY = (1, 64)
BATCH = {0: {0: ANY}}
BATCH_AND_LENGTH = {0: {0: ANY, 1: ANY}}
IMAGES = {0: {0: ANY, 2: (8, 64), 3: (8, 64)}}


def assert_one_plan_serves(model, dynamic, traced, *shapes):
    fast = warm_up(ovbridge.compile(model, dynamic=dynamic, fallback=False), torch.randn(traced))
    for shape in shapes:
        x = torch.randn(shape)
        assert_agrees(replay(fast, x), model(x))
    assert fast.report().compiles == 1


def assert_like_eager(function, dynamic, *shapes):
    """Call each shape a few times, however it is served. Effects on the input count too."""
    fast = on_openvino(function, dynamic=dynamic)
    for shape in shapes:
        for _ in range(3):
            x = torch.randn(shape)
            twin = x.clone()
            assert_agrees((fast(x), x), (function(twin), twin))
    assert fast.report().replays >= len(shapes)
    return fast


@pytest.mark.parametrize("traced", [(1, 1, 4), (1, 6, 4), (4, 4, 4)], ids=str)
def test_traced_sizes_may_be_one_or_equal(traced):
    linear = nn.Linear(4, 6, bias=False)

    def function(x):
        y = linear(x).view(*x.shape[:2], 2, 3).transpose(1, 2).contiguous()
        return y.softmax(2).flatten(1), x @ x.transpose(1, 2), x.sum(1) / x.shape[1]

    assert_one_plan_serves(function, BATCH_AND_LENGTH, traced, (3, 5, 4), (1, 7, 4), (6, 1, 4), (1, 1, 4), (64, 64, 4))


SEQUENCE_CODE = {
    "slices": lambda x: (x[:, :5] + 1, x[:, -3:] * 2, x[:, ::2] - 1, x[:, -1].exp()),
    "positions": lambda x: x + torch.arange(x.shape[1])[:, None],
    "causal mask": lambda x: (x @ x.mT).masked_fill(torch.ones(x.shape[1], x.shape[1]).triu(1).bool(), -9).softmax(-1),
    "attention": lambda x: F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], is_causal=True),
    "einsum": lambda x: torch.einsum("bij,bkj->bik", x, x),
    "join and pad": lambda x: F.pad(torch.cat([x, x * 2], 1), (0, 0, 1, 2)).flip(1),
    "repeat": lambda x: x.repeat(1, 2, 1) + x.mean(1, keepdim=True).expand(-1, 2 * x.shape[1], -1),
    "write through a view": lambda x: (y := x.clone(), y[:, 0].add_(1), y.mul_(x))[0],
    "sizes in the result": lambda x: (x * 2, x.shape, {"tokens": x.shape[0] * x.shape[1]}),
}


@pytest.mark.parametrize("name", SEQUENCE_CODE)
def test_sequence_code(name):
    assert_one_plan_serves(SEQUENCE_CODE[name], BATCH_AND_LENGTH, (2, 7, 4), (3, 9, 4), (1, 2, 4), (5, 1, 4))


IMAGE_LAYERS = {
    "network": lambda: nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)),
    ),
    "ceiling": lambda: nn.MaxPool2d(3, 2, ceil_mode=True),
    "average": lambda: nn.AvgPool2d(2),
    "transposed": lambda: nn.ConvTranspose2d(3, 2, 3, 2, 1, output_padding=1),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: lambda x: F.interpolate(x[..., ::2, ::2], x.shape[2:], mode="bilinear"),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_image_layers(name):
    layer = IMAGE_LAYERS[name]()
    model = randomise(layer) if isinstance(layer, nn.Module) else layer
    assert_one_plan_serves(model, IMAGES, (4, 3, 8, 8), (2, 3, 9, 14), (1, 3, 31, 8), (5, 3, 12, 63))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers(layer):
    model = layer(4, 3, batch_first=True, bidirectional=True).eval()
    assert_one_plan_serves(model, BATCH_AND_LENGTH, (2, 5, 4), (3, 9, 4), (1, 1, 4))


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_encoder_layer_does_not_freeze_its_length(batch_first):
    model = randomise(nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first))
    assert_one_plan_serves(model, BATCH_AND_LENGTH, (2, 5, 8), (3, 9, 8), (1, 4, 8), (4, 1, 8))
    assert_like_eager(model, None, (2, 5, 8), (3, 9, 8))


def test_shapes_that_keep_changing_share_one_plan():
    model = nn.Conv1d(4, 4, 3).eval()
    fast = on_openvino(model)
    for length in range(8, 200):
        x = torch.randn(1, 4, length)
        assert_agrees(fast(x), model(x))
    report = fast.report()
    assert report.compiles == 1 and report.traces <= 4, report


def test_the_common_shape_gets_a_plan_of_its_own():
    model = nn.Conv1d(4, 4, 3).eval()
    fast = on_openvino(model)
    for length in [*range(8, 14), *[20] * 100]:
        fast(torch.randn(1, 4, length))
    for length in (20, 33):
        x = torch.randn(1, 4, length)
        assert_agrees(replay(fast, x), model(x))
    assert fast.report().compiles == 2


SIZE_DEPENDENT_CODE = {
    "branch": lambda x: x * 2 if x.shape[0] > 3 else -x,
    "branch on one": lambda x: x * 2 if x.shape[0] == 1 else -x,
    "parity": lambda x: x + len(x) % 2,
    "loop": lambda x: sum(row * index for index, row in enumerate(x)),
    "squeeze": lambda x: (x * 2).squeeze(),
    "squeeze a dimension": lambda x: (x * 2).squeeze(0),
    "float": lambda x: x * x.shape[0] ** -0.5,
    "rounding": lambda x: x[: int(x.shape[0] * 0.7) + 1] * 2,
    "chunks": lambda x: (x * 2).chunk(3),
    "empty": lambda x: x[1:].mean(0),
    "table": lambda x: x * {1: 5.0, 2: 7.0}.get(x.shape[0], 9.0),
    "text": lambda x: (x * 2, f"{x.shape[0]} rows", str(x.shape)),
    "type test": lambda x: x * (2 if isinstance(x.shape[0], int) else 3),
    "strides": lambda x: (x * 2).as_strided((x.shape[0], 2), (3, 1)) + 1,
    "copy that may be a view": lambda x: x.t().contiguous().add_(1) * 2,
}


@pytest.mark.parametrize("first", [1, 4])
@pytest.mark.parametrize("name", SIZE_DEPENDENT_CODE)
def test_code_that_depends_on_a_size(name, first):
    assert_like_eager(SIZE_DEPENDENT_CODE[name], BATCH, *[(rows, 3) for rows in (first, 2, 5 - first)])


def test_each_side_of_a_branch_serves_its_own_sizes():
    function = SIZE_DEPENDENT_CODE["branch"]
    fast = assert_like_eager(function, BATCH, (5, 3), (2, 3))
    for rows in (1, 3, 4, 60):
        x = torch.randn(rows, 3)
        assert_agrees(replay(fast, x), function(x))


def test_a_size_outside_the_range_still_works():
    assert_like_eager(lambda x: x * 2, {0: {0: (2, 4)}}, (3, 2), (9, 2), (1, 2), (0, 2))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x[4] * 2, IndexError),
        (lambda x: x + torch.ones(6, 3)[: x.shape[0] + 1][1:], RuntimeError),
        (lambda x: x.view(2, -1) * 2, RuntimeError),
        (lambda x: F.avg_pool1d(x.t(), 4), RuntimeError),
    ],
)
def test_a_size_that_eager_refuses_is_refused(function, error):
    fast = warm_up(
        on_openvino(function, dynamic=BATCH), torch.randn(6, 3)[:6] if error is IndexError else torch.randn(4, 3)
    )
    refused = 0
    for rows in (1, 3, 7):
        x = torch.randn(rows, 3)
        try:
            expected = function(x)
        except error:
            refused += 1
            with pytest.raises(error):
                fast(x)
        else:
            assert_agrees(fast(x), expected)
    assert refused


def test_inputs_that_must_match_or_broadcast():
    fast = on_openvino(torch.add, dynamic={0: {0: ANY}, 1: {0: ANY}})
    warm_up(fast, torch.randn(3, 2), torch.randn(3, 2))
    a, b = torch.randn(2, 5, 2)
    assert_agrees(replay(fast, a, b), a + b)
    for _ in range(3):
        assert_agrees(fast(a, b[:1]), a + b[:1])
    with pytest.raises(RuntimeError, match="must match"):
        fast(a, b[:2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rows: x.index_add(0, torch.tensor([0, 2]), rows),
        lambda x, rows: x.index_put((torch.tensor([0, 2]),), rows),
        lambda x, rows: x.select_scatter(rows[0], 0, 1),
    ],
    ids=["index_add", "index_put", "select_scatter"],
)
def test_sizes_that_only_the_kernel_checks(function):
    fast = on_openvino(function, dynamic={0: {1: ANY}, 1: {1: ANY}})
    warm_up(fast, torch.randn(3, 5), torch.randn(2, 5))
    x, rows = torch.randn(3, 9), torch.randn(2, 9)
    assert_agrees(replay(fast, x, rows), function(x, rows))
    with pytest.raises(RuntimeError):
        fast(torch.randn(3, 1), rows)


def test_a_window_that_holds_only_padding():
    assert_like_eager(lambda x: F.max_pool1d(x[None].mT, 2, padding=1, dilation=2), BATCH, (6, 3), (1, 3))


def test_a_read_value_stays_a_check():
    def function(x):
        return x * 2 if (x > 0).all() else -x

    fast = warm_up(on_openvino(function, dynamic=BATCH), torch.rand(3, 2))
    x = torch.rand(7, 2)
    assert_agrees(replay(fast, x), x * 2)
    assert_agrees(fast(x - 0.9), 0.9 - x)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("written", torch.zeros(2))
        self.register_buffer("rebound", torch.zeros(2))

    def forward(self, x, history):
        self.written += x.sum(0)
        self.rebound = self.rebound + 1
        history["last"] = x.mul_(2) + self.written + self.rebound
        return history["last"] + torch.rand(x.shape)


def test_tracing_at_symbolic_sizes_has_no_effect():
    model, twin = Stateful(), Stateful()
    fast = on_openvino(model, dynamic=BATCH)
    for rows in range(2, 12):
        x, results = torch.randn(rows, 2), []
        for each in (fast, twin):
            torch.manual_seed(rows)
            given, history = x.clone(), {}
            results.append((each(given, history), given, history, each.written, each.rebound, torch.rand(1)))
        assert_agrees(*results)
    assert fast.report().replays >= 5


def test_a_stored_size_is_stored_on_every_call():
    class Measuring(nn.Module):
        def forward(self, x):
            self.rows = x.shape[0]
            return x * 2

    fast = on_openvino(Measuring(), dynamic=BATCH)
    for rows in (3, 3, 3, 3, 3, 5, 3, 6):
        fast(torch.randn(rows, 2))
        assert type(fast.rows) is int and fast.rows == rows


CUSTOM_CALLS = collections.Counter()


@torch.library.custom_op("test_shapes::doubled_rows", mutates_args=())
def doubled_rows(x: torch.Tensor) -> torch.Tensor:
    CUSTOM_CALLS["doubled_rows"] += 1
    return x.repeat(2, 1)


doubled_rows.register_fake(lambda x: x.new_empty(2 * x.shape[0], x.shape[1]))


def test_a_custom_op_runs_once_for_each_call():
    fast = on_openvino(lambda x: doubled_rows(x + 1).sin(), dynamic=BATCH)
    for calls, rows in enumerate(range(2, 9), 1):
        x = torch.randn(rows, 3)
        assert_agrees(fast(x), (x + 1).repeat(2, 1).sin())
        assert CUSTOM_CALLS["doubled_rows"] == calls
    assert fast.report().replays >= 4


def test_gradients_through_a_dynamic_plan():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).eval()
    with torch.enable_grad():
        fast = warm_up(on_openvino(model, dynamic=BATCH), torch.randn(2, 3))
        x = torch.randn(5, 3)
        found, expected = (torch.autograd.grad(y.sum(), model[0].weight) for y in (replay(fast, x), model(x)))
    assert_agrees(found, expected)


def test_a_cast_whose_infinities_are_discarded():
    def buckets(x):
        distance = torch.arange(x.shape[0])
        is_near = distance < 4
        far = torch.minimum(4 + (torch.log(distance / 4.3) * 2).long(), torch.full_like(distance, 7))
        return x + torch.where(is_near, distance, far)[:, None]

    assert_one_plan_serves(buckets, BATCH, (6, 2), (1, 2), (64, 2))


class Window:
    def __init__(self):
        self.rows, self.count = torch.randn(3, 2), 3


def test_an_attribute_that_counts_rows_varies_with_them():
    def append(window, x):
        window.rows = torch.cat([window.rows, x])[-12:]
        window.count += x.shape[0]
        return window.rows.sum(0) / window.count

    fast, window = on_openvino(append), Window()
    twin = copy.deepcopy(window)
    for _ in range(14):
        x = torch.randn(1, 2)
        assert_agrees((fast(window, x), vars(window)), (append(twin, x), vars(twin)))
    assert fast.report().replays >= 6


def test_a_test_for_int_is_not_answered_by_a_symbol():
    def scaled(x):
        count = x.shape[0]
        return x * (2 if isinstance(count, int) and count > 20 else 3)

    fast = ovbridge.compile(scaled, dynamic=BATCH, placement="openvino")
    for count in (5, 5, 5, 31, 31, 31):
        x = torch.randn(count)
        assert_agrees(fast(x), scaled(x))
    assert fast.report().replays == 2
    assert any("is an int" in each.cause for each in fast.report().fell_back)


def test_the_report_says_what_pins_a_declared_size():
    fast = ovbridge.compile(lambda x: x * len(x), dynamic=BATCH, placement="openvino")
    for count in (5, 5, 5, 7, 7):
        x = torch.randn(count)
        assert_agrees(fast(x), x * count)
    assert any("pins size 0" in each.cause for each in fast.report().fell_back)


def test_dynamic_must_name_an_input():
    fast = ovbridge.compile(lambda tokens: tokens + 1, dynamic={"token": {0: ANY}})
    with pytest.raises(ovbridge.InvalidArgumentError, match="`token`, but the tensor inputs are: tokens"):
        fast(torch.randn(3))


def test_contiguity_is_asked_again_at_a_size_of_one():
    def scaled(x):
        return x * (2 if x.T.is_contiguous() else 3)

    fast = warm_up(ovbridge.compile(scaled, dynamic=BATCH, placement="openvino"), torch.randn(5, 4))
    many, one = torch.randn(9, 4), torch.randn(1, 4)
    assert_agrees(replay(fast, many), many * 3)
    assert_agrees(fast(one), one * 2)
