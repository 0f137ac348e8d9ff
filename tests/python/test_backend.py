"""`torch.compile(backend="ovbridge")`."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from processes import run_python
from support import StraightThrough, assert_agrees, assert_differ, randomise, replay_graphs, through_dynamo
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import ovbridge

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.first, self.act, self.second, self.breaks = nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4), breaks

    def forward(self, x):
        x = self.first(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.second(self.act(x))


def assert_follows(fast, model, *shape):
    """The next call may trace, and the one after it too. Then a replay is eager's."""
    for _ in range(2):
        x = torch.randn(shape)
        assert_agrees(fast(x), model(x))
    x = torch.randn(shape)
    assert_agrees(replay_graphs(fast, x), model(x))


def test_it_needs_no_import():
    code = """
        import sys, torch
        fast = torch.compile(lambda x: x.relu() + 1, backend="ovbridge", options={"fallback": False})
        fast(torch.zeros(2))
        with sys.modules["ovbridge"].report() as report:
            print(fast(torch.tensor([-1.0, 2.0])).tolist(), report.replays)
    """
    assert run_python(code) == "[1.0, 3.0] 1"


def test_the_second_call_is_a_replay(no_grad):
    model = randomise(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
    fast, first, second = through_dynamo(model, fullgraph=True), torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8)
    with ovbridge.report() as report:
        assert_agrees(fast(first), model(first))
        assert_agrees(replay_graphs(fast, second), model(second))
    assert_differ(model(first), model(second))
    assert (report.traces, report.compiles, report.replays) == (1, 1, 1)


def test_the_report_has_the_modules_paths_across_graph_breaks(no_grad):
    model = nn.Sequential(Block(), Block(True), Block(True))
    fast = through_dynamo(model, options={"placement": "openvino", "disabled_ops": ["tanh"]})
    with ovbridge.report() as report, pytest.warns(UserWarning, match="aten::tanh"):
        for _ in range(3):
            x = torch.randn(2, 4)
            assert_agrees(fast(x), model(x))
    assert {each.module for each in report.fell_back} == {"0.act", "1.act", "2.act"}
    assert report.replays >= 2 * 5


def test_options_are_checked_and_heeded(no_grad):
    with pytest.raises(Exception, match=r"Unknown option.*fallbak"):
        through_dynamo(Block(), options={"fallbak": False})(torch.randn(2, 4))
    with pytest.raises(ovbridge.UnsupportedOpError, match=r"aten::tanh in module act \(Tanh\)"):
        through_dynamo(Block(), options={"fallback": False, "disabled_ops": ["tanh"]})(torch.randn(2, 4))


CHANGES = {
    "in place": lambda model: model.first.weight.mul_(2),
    "through data": lambda model: model.first.weight.data.mul_(2),
    "through numpy": lambda model: model.first.weight.detach().numpy().fill(0.3),
    "new data": lambda model: setattr(model.first.weight, "data", torch.randn(8, 4)),
    "new parameter": lambda model: setattr(model.first, "weight", nn.Parameter(torch.randn(8, 4))),
    "new module": lambda model: setattr(model, "first", nn.Linear(4, 8)),
    "loaded": lambda model: model.load_state_dict(Block().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_noticed(change, no_grad):
    model = Block()
    fast, x = through_dynamo(model), torch.randn(2, 4)
    assert_follows(fast, model, 2, 4)
    before = model(x)
    CHANGES[change](model)
    assert_differ(before, model(x))
    assert_follows(fast, model, 2, 4)


def test_a_tensor_that_is_replaced_on_every_call_becomes_an_input(no_grad):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.total = nn.Linear(3, 3), nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.total = self.total + self.linear(x)
            return self.total

    model, twin = Sum(), Sum()
    twin.load_state_dict(model.state_dict())
    fast = through_dynamo(model)
    with ovbridge.report() as report:
        for x in torch.randn(12, 3):
            assert_agrees(fast(x), twin(x))
    assert report.compiles <= 3 and report.replays >= 9, report


def test_instances_share_a_graph_but_not_their_weights(no_grad):
    models = [Block(), Block()]
    compiled = [through_dynamo(model) for model in models]
    with ovbridge.report() as report:
        for x in torch.randn(4, 2, 4):
            assert_agrees([fast(x) for fast in compiled], [model(x) for model in models])
    assert (report.compiles, report.replays) == (2, 6)


def test_a_dropped_model_is_freed(no_grad):
    model = Block()
    assert_follows(through_dynamo(model), model, 2, 4)
    weight = weakref.ref(model.first.weight)
    del model
    gc.collect()
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("front_end", [through_dynamo, lambda model: ovbridge.compile(model, fallback=False)])
def test_reset_drops_the_plans(front_end, no_grad):
    model = Block()
    fast = front_end(model)
    with ovbridge.report() as report:
        assert_follows(fast, model, 2, 4)
        ovbridge.reset()
        assert_follows(fast, model, 2, 4)
    assert report.compiles == 2


def reshaping(x, y):
    rows = x.shape[0]
    return (x.view(rows * 2, -1) * rows + torch.arange(rows * 2)[:, None]).sum(1)[: rows + 1], y * 2, rows * 3


@pytest.mark.parametrize(
    "settings",
    [{"dynamic": True}, {"options": {"fallback": False, "dynamic": {"x": {0: (1, 64)}, 1: {-1: (1, 64)}}}}],
    ids=["by dynamo", "by option"],
)
def test_one_plan_serves_every_size(settings):
    fast = through_dynamo(reshaping, **settings)
    fast(torch.randn(3, 4), torch.randn(7))
    for rows in (2, 5, 9):
        args = torch.randn(rows, 4), torch.randn(rows + 8)
        assert_agrees(replay_graphs(fast, *args), reshaping(*args))


def test_integers_vary_within_one_plan():
    def window(x, start, factor):
        return x[start : start + 3] * factor + start

    fast = through_dynamo(window, dynamic=True)
    fast(torch.randn(20), 2, 5)
    for start, factor in [(3, 7), (9, 2), (11, 100)]:
        x = torch.randn(21)
        assert_agrees(replay_graphs(fast, x, start, factor), window(x, start, factor))
    for start, factor in [(4, -3), (4, 0), (5, 1), (4, 2**30)] * 3:
        assert_agrees(fast(x, start, factor), window(x, start, factor))


def test_the_only_symbol_may_be_a_negative_integer():
    fast, x = through_dynamo(lambda x, count: x * count), torch.randn(3)
    for count in (-2, -3, -3, 4, 5, 6):
        assert_agrees(fast(x, count), x * count)
    assert_agrees(replay_graphs(fast, x, 7), x * 7)


def test_floats_that_change_cost_no_compiles():
    def scale(x, factor):
        return (x * factor).sin()

    fast, x = through_dynamo(scale, dynamic=True, options={"placement": "openvino"}), torch.randn(5)
    with ovbridge.report() as report:
        for factor in (0.5, 0.5, 0.6, 0.7, 0.8, 0.9):
            assert_agrees(fast(x, factor), scale(x, factor))
    assert (report.compiles, report.replays) == (1, 1)


def test_writes_reach_inputs_and_buffers(no_grad):
    class Writer(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = nn.Buffer(torch.zeros(2))

        def forward(self, x):
            x.view(2, 2)[:, 0].mul_(2)
            self.seen += x[:2]
            return x.sum() + self.seen, x[1:]

    model, twin = Writer(), Writer()
    fast = through_dynamo(model)
    for call in range(4):
        x = torch.randn(4)
        copy = x.clone()
        result = replay_graphs(fast, x) if call else fast(x)
        assert_agrees((result, x, model.seen), (twin(copy), copy, twin.seen))
        assert result[1].data_ptr() == x[1:].data_ptr()


def test_each_branch_of_a_cond_gets_a_plan(no_grad):
    model = Block()

    def choose(x):
        return torch.cond(x.sum() > 0, lambda y: model(y), lambda y: y.cos(), (x,))

    fast = through_dynamo(choose, fullgraph=True)
    for sign in (1, -1, -1):
        fast(torch.rand(2, 4) * sign)
    x = torch.rand(2, 4)
    assert_agrees(replay_graphs(fast, x), model(x))
    assert_agrees(replay_graphs(fast, -x), x.cos())


def test_a_while_loop_follows_its_condition():
    def double(x):
        return torch.while_loop(lambda y: y.sum() < 20, lambda y: (y * 2,), (x,))

    fast = through_dynamo(double, fullgraph=True)
    fast(torch.full((2,), 3.0))
    assert_agrees(replay_graphs(fast, torch.full((2,), 4.0)), (torch.full((2,), 16.0),))
    assert_agrees(fast(torch.full((2,), 1.5)), (torch.full((2,), 12.0),))


def test_a_checkpoint_is_no_obstacle_without_gradients(no_grad):
    model = Block()
    assert_follows(through_dynamo(lambda x: checkpoint(model, x, use_reentrant=False)), model, 2, 4)


def test_errors_are_eagers(no_grad):
    fast = through_dynamo(nn.Embedding(4, 2))
    fast(torch.tensor([1]))
    replay_graphs(fast, torch.tensor([2]))
    with pytest.raises(IndexError):
        fast(torch.tensor([4]))


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize("training", [False, True])
def test_gradients_are_eagers(training):
    model = nn.Sequential(Block(True), nn.BatchNorm1d(4)).train(training)

    def run(x):
        return StraightThrough.apply(model(x) * 3) * x

    fast = through_dynamo(run, options={"placement": "openvino"})
    with ovbridge.report() as report:
        for _ in range(4):
            x = torch.randn(5, 4, requires_grad=True)
            found, expected = (
                torch.autograd.grad(each(x).square().sum(), [x, model[0].first.weight]) for each in (fast, run)
            )
            assert_agrees(found, expected)
    assert report.replays, report


def modes():
    with torch.autocast("cpu"):  # The outermost one empties the cache of cast weights as it ends.
        depth = torch.autocast_increment_nesting(), torch.autocast_decrement_nesting()
    has_history = (torch.ones(1, requires_grad=True) * 2).grad_fn is not None
    return depth, has_history, torch.is_autocast_enabled("cpu"), torch.backends.cuda.flash_sdp_enabled()


@pytest.mark.parametrize(
    "block", [lambda: torch.autocast("cpu"), torch.inference_mode, torch.no_grad, lambda: sdpa_kernel(SDPBackend.MATH)]
)
def test_an_error_inside_a_with_block_ends_its_mode(block):
    def function(x, index):
        with block():
            return x.index_select(0, index)

    before, fast = modes(), through_dynamo(function, fullgraph=True, options={})
    with pytest.raises(IndexError):
        fast(torch.randn(3), torch.tensor([3]))
    assert modes() == before


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd])
def test_a_symbolic_trace_that_stops_inside_a_transform_leaves_it(transform):
    function, before = torch.vmap(transform(lambda row: row.sin().square().sum())), modes()
    fast = through_dynamo(function, dynamic=True, options={})
    for x in torch.randn(2, 4, 3):
        assert_agrees(fast(x), function(x))
    assert modes() == before


def test_threads_get_their_own_results():
    model = Block().eval().requires_grad_(False)
    fast, inputs = through_dynamo(model), list(torch.randn(60, 2, 4))
    fast(inputs[0])
    with ovbridge.report() as report, ThreadPoolExecutor(4) as pool:
        assert_agrees(list(pool.map(fast, inputs)), list(map(model, inputs)))
    assert report.replays == len(inputs)
