"""Views, indexing, scatter, sorting and FFT, where PyTorch's own samples do not reach."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_agrees, assert_replays_like_eager, on_openvino, replay, warm_up

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")

T = torch.tensor
NAN, INF = math.nan, math.inf


def cases(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions.keys())


def assert_replays(function, *args):
    assert_agrees(replay(warm_up(on_openvino(function, fallback=False), *args), *args), function(*args))


def outcome(function, *args):
    try:
        return function(*args)
    except (IndexError, RuntimeError) as error:
        return repr(error)


@cases(
    embedding=lambda x, i: F.embedding(i, x),
    embedding_bag=lambda x, i: F.embedding_bag(i[None], x),
    gather=lambda x, i: x.gather(0, i[:, None]),
    index=lambda x, i: x[i],
    index_add=lambda x, i: x.index_add(0, i, x[:2]),
    index_computed=lambda x, i: x[i * 2 - i, i // 9],
    index_copy=lambda x, i: x.index_copy(0, i, x[2:]),
    index_fill=lambda x, i: x.index_fill(0, i, 7),
    index_put=lambda x, i: x.index_put((i,), x[:2]),
    index_select=lambda x, i: x.index_select(0, i),
    put=lambda x, i: x[:, 0].put(i, x[0, :2]),
    scatter=lambda x, i: x.scatter(0, i[:, None], 7),
    take=lambda x, i: x[:, 0].take(i),
)
@pytest.mark.filterwarnings("ignore")
def test_indices_at_and_past_the_ends_act_as_in_eager(function):
    x = torch.randn(4, 3)
    fast = warm_up(on_openvino(function), x, T([1, 2]))
    assert_agrees(replay(fast, x, T([3, 0])), function(x, T([3, 0])))
    assert not fast.report().fell_back
    assert isinstance(outcome(function, x, T([1, 4])), str)
    for index in (4, -1, -4, -5, 2**32 + 1):
        assert_agrees(outcome(fast, x, T([1, index])), outcome(function, x, T([1, index])))


@cases(
    index_put=lambda x, i, v: x.index_put((i,), v),
    accumulate=lambda x, i, v: x.index_put((i,), v, accumulate=True),
    amax=lambda x, i, v: x.scatter_reduce(0, i, v, "amax", include_self=False),
    mean=lambda x, i, v: x.scatter_reduce(0, i, v, "mean"),
    prod=lambda x, i, v: x.scatter_reduce(0, i, v, "prod", include_self=False),
)
@pytest.mark.parametrize("values", [[1.5, -INF, NAN, 4, -INF], [-7, 2, 3, -4, 5]], ids=["floats", "integers"])
def test_repeated_indices_combine_as_in_eager_and_leave_the_input_alone(function, values):
    x = T([1, 2, 3, 4]).to(T(values).dtype)
    assert_replays(function, x, T([0, 2, 0, 0, 2]), T(values))
    assert x.tolist() == [1, 2, 3, 4]


def test_scattered_sums_of_narrow_integers_wrap():
    x = T([120, 5], dtype=torch.int8)
    assert_replays(lambda x, i: x.index_add(0, i, x), x, T([0, 0]))


@cases(
    short=lambda x: x[:, :16].sort(),
    ascending=lambda x: x.sort(stable=True),
    descending=lambda x: x.sort(dim=0, descending=True, stable=True),
    median=lambda x: x.median(1),
    nanmedian=lambda x: x.nanmedian(1),
    topk_values=lambda x: x.topk(9).values,
    searchsorted=lambda x: torch.searchsorted(x.sort().values, x, right=True),
)
def test_ties_nan_and_infinities_are_ordered_as_in_eager(function):
    assert_replays(function, T([NAN, INF, -INF, 0.0, -0.0, 1, 2])[torch.randint(7, (20, 40))])


@cases(sort=lambda x: x.sort(), topk=lambda x: x.topk(5), kthvalue=lambda x: x.kthvalue(20))
@pytest.mark.filterwarnings("ignore")
def test_ties_that_eager_breaks_in_its_own_way_are_left_to_it(function):
    fast = assert_replays_like_eager(function, lambda: (torch.randn(3, 40),))
    assert not fast.report().fell_back
    tied = torch.randint(3, (3, 40)).float()
    assert_agrees(fast(tied), function(tied))


def test_mode_picks_the_least_value_and_its_last_place():
    assert_replays(lambda x: x.mode(), torch.randint(4, (30, 12)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x[x > 0], "mask"),
        (lambda x: x.argsort(stable=True), "quadratic"),
        (lambda x: torch.fft.rfft(x).abs(), "quadratic"),
        (lambda x: x.topk(900, sorted=False).values, "sorted=False"),
    ],
)
def test_declines_name_their_cause(function, cause):
    with pytest.raises(ovbridge.UnsupportedOpError, match=cause):
        warm_up(on_openvino(function, fallback=False), torch.randn(3000))


def assign(x, subscript, value):
    x = x.clone()
    x[subscript] = value
    return x


def rotate(x):
    turns = torch.polar(torch.ones_like(x[..., :2]), x[..., 2:])
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (2, 2))) * turns).flatten(2) + 1


@cases(
    arange=lambda x: x + torch.arange(3, x.size(1) + 3)[:, None],
    assign_by_mask=lambda x: assign(x, x > 0, -1.0),
    assign_row=lambda x: assign(x, (slice(None), -1), x[:, 0]),
    assign_strided=lambda x: assign(x, (slice(None), slice(1, None, 2)), 0.0),
    cat=lambda x: torch.cat([x, torch.empty(0), x[:, :1].long()], 1),
    diagonal=lambda x: (x @ x.mT).diagonal(1, 1, 2) + 1,
    expand=lambda x: x[:1].expand(x.size(0), -1, -1) + 1,
    flip_and_roll=lambda x: x.flip(0, 1).roll(2, 1),
    gather=lambda x: x.gather(1, x[..., :2].argmax(1, keepdim=True)),
    heads=lambda x: x.view(x.size(0), -1, 2, 2).transpose(1, 2).reshape(-1, x.size(1), 2) + 1,
    index=lambda x: x[torch.arange(x.size(0)), x[..., 0].argmax(1)],
    masked_scatter=lambda x: x.masked_scatter(x > 0, x * 2),
    pad=lambda x: F.pad(F.pad(x, (0, 0, 2, -1), value=3), (0, 0, 1, 2), "reflect"),
    repeat=lambda x: x.repeat(2, 1, x.size(1)),
    repeat_channel=lambda x: x.mT[:, None].repeat(2, 2, 1, 2),
    rotate=rotate,
    searchsorted=lambda x: torch.searchsorted(x[0, :, 0].sort().values, x[1]),
    slices=lambda x: x[:, 1:] - x[:, :-1] + x[:, -1:] + x[:, :500][:, :1],
    split=lambda x: [part + 1 for part in x.split([1, x.size(1) - 3, 2], 1)],
    sort=lambda x: (*x.sort(1), *x.topk(2, 1), *x.median(1)),
    triangle=lambda x: x.new_full((x.size(1), x.size(1)), 2).triu(1) @ x,
    unfold=lambda x: x.unfold(1, 3, 2) + 1,
)
def test_one_plan_serves_other_sizes(function):
    fast = on_openvino(function, fallback=False, dynamic={0: {0: (2, 9), 1: (6, 40)}})
    warm_up(fast, torch.randn(3, 9, 4))
    for shape in [(2, 6, 4), (9, 40, 4), (5, 17, 4)]:
        x = torch.randn(shape)
        assert_agrees(replay(fast, x), function(x))


def test_any_strided_view_can_be_read_and_written():
    rng = random.Random(0)
    views = []
    for _ in range(40):
        sizes = rng.choices(range(1, 5), k=rng.randint(0, 3))
        view = sizes, rng.choices([0, 1, 2, 5, 9, 20], k=len(sizes)), rng.randint(0, 9)
        places = torch.arange(200).as_strided(*view).flatten().tolist()
        views.append((view, max(places) + 1, len(set(places)) == len(places)))

    def use(memory, view, writable):
        seen = memory.as_strided(*view) * 2
        if writable:
            memory.as_strided(*view).copy_(seen)
        return seen, memory

    assert_replays_like_eager(
        lambda x: [use(x[:length].clone(), view, writable) for view, length, writable in views],
        lambda: (torch.randn(200),),
        fallback=False,
    )


@cases(
    spectrogram=lambda x: torch.stft(x, 40, 16, window=torch.hann_window(40), return_complex=True)[..., :-1].abs() ** 2,
    convolution=lambda x: torch.fft.irfft(torch.fft.rfft(x, 256) * torch.fft.rfft(x.flip(0), 256))[:, :100] + 1,
    mixing=lambda x: torch.fft.fftn(x).real + 1,
    spectrum=lambda x: torch.fft.rfft(x, dim=0, norm="ortho"),
)
def test_signal_processing_runs_wholly_on_openvino(function):
    assert_replays_like_eager(function, lambda: (torch.randn(3, 100),), fallback=False)


def test_complex_inputs_and_weights_in_any_layout():
    weight = torch.randn(4, dtype=torch.complex64)
    assert_replays_like_eager(
        lambda z: torch.view_as_real(z * weight - z[:1]) * 2,
        lambda: (torch.randn(4, 3, dtype=torch.complex64).T,),
        fallback=False,
    )


def test_a_file_has_no_complex_outputs(tmp_path):
    with pytest.raises(ovbridge.UnsupportedOpError, match="view_as_real"):
        ovbridge.export(lambda x: torch.fft.rfft(x), (torch.randn(8),), tmp_path / "m.xml")
