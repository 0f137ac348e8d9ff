"""Each core takes its own part of a batch through the network, as far as the parts do not need each other."""

import concurrent.futures
from xml.etree import ElementTree

import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, replay
from torch import nn
from torch.nn import functional

import ovbridge
from ovbridge._torch.plans import Run

pytestmark = pytest.mark.usefixtures("no_grad")

SIZES = (4, 32, 1024)
WEIGHT = torch.randn(SIZES[1:], generator=torch.Generator().manual_seed(0))


def after_work(function):
    """Only a long run is worth sharding."""

    def run(x, other):
        for _ in range(24):
            x = x * 0.9 + 0.01
        return function(x, other)

    return run


def arguments():
    return torch.randn(SIZES) * 10, torch.randn(SIZES)


def layers(folder, part):
    return [layer.get("type") for file in folder.glob(f"*/*-{part}.xml") for layer in ElementTree.parse(file).iter()]


def compiled(function, folder, threads=2, **options):
    return assert_replays_like_eager(after_work(function), arguments, dump_dir=folder, threads=threads, **options)


def indices(other, count):
    """Of an input as it came: a computed value could round to either side of a whole number."""
    return (other.abs() * 10).clamp(0, count - 1).long()


APART = [
    ("Tanh", lambda x, other: (x * other).tanh()),
    ("Tanh", lambda x, other: (x.permute(1, 2, 0).reshape(32, 4096) * torch.arange(4096.0).cos()).tanh()),
    ("MatMul", lambda x, other: x @ WEIGHT.T),
    ("MatMul", lambda x, other: WEIGHT @ x.flatten(0, 1).T),
    ("MatMul", lambda x, other: x @ other.mT),
    ("MatMul", lambda x, other: x.flatten(0, 1).T[:64] @ other.flatten(0, 1)[:, :8]),
    ("ReduceSum", lambda x, other: x.sum((0, 2))),
    ("ReduceMax", lambda x, other: x.transpose(0, 1).amax(0)),
    ("ReduceLogicalOr", lambda x, other: ((x > 3).any(0), x[:, 0])),
    ("SoftMax", lambda x, other: x.softmax(1)),
    ("MVN", lambda x, other: functional.layer_norm(x, (1024,))),
    ("Concat", lambda x, other: torch.cat([x, other, torch.ones(4, 1, 1024)], 1).tanh()),
    ("Pad", lambda x, other: functional.pad(x, (1, 2, 3, 4))),
    ("CumSum", lambda x, other: x.cumsum(1)),
    ("GatherElements", lambda x, other: x.gather(1, indices(other, 32))),
    ("Gather", lambda x, other: WEIGHT[:, :2][indices(other, 32)] * x[..., None]),
    ("ScaledDotProductAttention", lambda x, other: functional.scaled_dot_product_attention(*[x[:, None] / 9] * 3)),
]


@pytest.mark.parametrize(("layer", "function"), APART)
def test_samples_that_do_not_meet_stay_in_their_shards(tmp_path, layer, function):
    compiled(function, tmp_path)
    assert layer in layers(tmp_path, "shard")
    assert layer == "Concat" or layer not in layers(tmp_path, "rest")


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        ("SoftMax", lambda x, other: x[:, 0].softmax(0)),
        ("CumSum", lambda x, other: x[:, 0].cumsum(0)),
        ("ReduceMax", lambda x, other: x[:, 0].amax(0)),
        ("Tanh", lambda x, other: (x[:, 0] - x[:, 0].sum(0)).tanh()),
        ("MatMul", lambda x, other: x[:, 0] @ x[:, 1].T),
        ("Tanh", lambda x, other: (x[:, 0, :4] + x[:, 1, :4].T).tanh()),
        ("Tanh", lambda x, other: x[:, 0, :3].T.reshape(4, 3).tanh()),
        ("Tanh", lambda x, other: x[:, 0].flip(0).tanh()),
    ],
)
def test_samples_meet_after_the_shards(tmp_path, layer, function):
    compiled(function, tmp_path)
    assert layer in layers(tmp_path, "rest")


@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"threads": 3}, {"rewrites": False}, {"optimize_for": "throughput"}], ids=str
)
def test_options_that_leave_no_room_for_shards(tmp_path, options):
    compiled(lambda x, other: x.sum(2), tmp_path, **options)
    assert not layers(tmp_path, "shard")


def test_a_small_network_is_not_sharded(tmp_path):
    assert_replays_like_eager(nn.Linear(8, 8), lambda: [torch.randn(4, 8)], dump_dir=tmp_path, threads=2)
    assert not layers(tmp_path, "shard")


@pytest.mark.parametrize(("batch", "threads", "samples"), [(24, 2, 4), (20, 1, 4), (10, 2, 5), (2, 2, None)])
def test_large_images_go_through_convolutions_a_few_at_a_time(tmp_path, batch, threads, samples):
    blocks = [layer for width in (3, 16, 16) for layer in (nn.Conv2d(width, 16, 1), nn.Tanh())]
    model = nn.Sequential(*blocks, nn.AvgPool2d(16), nn.Flatten(), nn.Softmax(0))
    assert_replays_like_eager(model, lambda: [torch.randn(batch, 3, 128, 128)], dump_dir=tmp_path, threads=threads)
    parts = [ovbridge.load(file).outputs[0].shape[0] for file in tmp_path.glob("*/*-shard.xml")]
    assert parts == ([samples] if samples else [])


def test_each_caller_gets_its_own_result(tmp_path):
    def function(x, other):
        return (x * other).sum(0)

    fast = compiled(function, tmp_path, threads=4)
    assert layers(tmp_path, "shard")
    calls = [arguments() for _ in range(12)]
    replays = fast.report().replays
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(lambda call: fast(*call)), calls))
    assert fast.report().replays == replays + len(calls)
    assert_agrees(results, [after_work(function)(*call) for call in calls])


def test_a_check_that_fails_in_one_shard_is_noticed(tmp_path):
    def function(x, other):
        return x.sum(2) if (x[:, 0, 0] < 1e3).all() else x.amax(2)

    fast = compiled(function, tmp_path)
    assert "ReduceLogicalAnd" in layers(tmp_path, "shard")
    x, other = arguments()
    replay(fast, x, other)
    x[3, 0, 0] = 1e6
    assert_agrees(fast(x, other), after_work(function)(x, other))


def test_a_plan_whose_shards_fail_their_check_is_built_again_without(tmp_path, monkeypatch):
    tensors, spoilt = Run.tensors, []

    def wrong_at_first(run, key):
        found = tensors(run, key)
        if key != "verify" or len(list(tmp_path.iterdir())) > 1:
            return found
        spoilt.append(key)
        return [tensor + 1 for tensor in found]

    monkeypatch.setattr(Run, "tensors", wrong_at_first)
    compiled(lambda x, other: x.sum(2), tmp_path)
    assert spoilt and len(list(tmp_path.glob("*/*-shard.xml"))) == 1
