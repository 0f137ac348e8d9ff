"""What Python code reads or does outside the dispatcher is checked or left to run, and never frozen."""

import ctypes
import itertools
import logging
import random
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from support import assert_agrees, on_openvino, randomise, replay, warm_up
from torch import nn

import ovbridge

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore:Part of this model")]
T = torch.tensor


def causes(fast):
    return " ".join(f"{entry.module}: {entry.op}: {entry.cause}" for entry in fast.report().fell_back)


def test_a_branch_on_a_float():
    fast = on_openvino(lambda x: x * 2 if x.sum().item() > 0 else -x)
    for _ in range(4):
        assert fast(T([1.0])).tolist() == [2]
    assert fast(T([-3.0])).tolist() == [3]


def test_each_side_of_a_branch_gets_a_plan():
    fast = on_openvino(lambda x: x * 2 if x.sum() > 0 else -x, fallback=False)
    warm_up(warm_up(fast, T([1.0])), T([-1.0]))
    assert [replay(fast, T([value])).item() for value in (3.0, -3.0, 4.0)] == [6, 3, 8]


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.neg, x).result()


def through_a_pointer(x):
    return T(ctypes.c_float.from_address(x.data_ptr()).value)


def writing_through_numpy(x):
    y = x.clone()
    y.numpy()[0] *= 5
    return y


def writing_to_an_array(x):
    array = numpy.zeros(6, numpy.float32)
    torch.from_numpy(array).add_(x)
    return x * float(array[0])


torch.library.define("ovbridge_test::scaled", "(Tensor x, Tensor n) -> Tensor")
torch.library.impl("ovbridge_test::scaled", "CompositeImplicitAutograd", lambda x, n: x * n.tolist()[0])


def packed(x, n):
    lengths = torch.cat([n.clamp(min=1) + 2, n.clamp(min=1)])
    sequence = nn.utils.rnn.pack_padded_sequence(x.view(6, 1, 1).expand(6, 2, 1), lengths)
    return nn.utils.rnn.pad_packed_sequence(sequence)[0]


READS = {
    "item": lambda x, n: x[: n.item()] * 2,
    "index": lambda x, n: x[: n[0]] * 2,
    "tolist": lambda x, n: x * sum(n.tolist()),
    "tolist of floats": lambda x, n: x * max(x.tolist()),
    "tolist by map": lambda x, n: x * next(map(torch.Tensor.tolist, [n]))[0],
    "numpy": lambda x, n: torch.from_numpy(numpy.sort(x.numpy())),
    "numpy function": lambda x, n: x * float(numpy.median(x)),
    "write through numpy": lambda x, n: writing_through_numpy(x),
    "write to an array": lambda x, n: writing_to_an_array(x),
    "pointer": lambda x, n: through_a_pointer(x),
    "text": lambda x, n: x * sum(map(ord, str(n))),
    "format": lambda x, n: x * int(f"{n[0]:d}"),
    "format of a vector": lambda x, n: x * sum(map(ord, f"{n}")),
    "long index list": lambda x, n: x[[n[0]] * 40],
    "composite custom op": lambda x, n: torch.ops.ovbridge_test.scaled(x, n),
    "tensor of tensors": lambda x, n: T([x.sum(), x.max()]),
    "legacy tensor of tensors": lambda x, n: torch.Tensor([x.sum(), x.max()]),
    "index list of tensors": lambda x, n: x.view(1, 6)[:, [n[0], n[0] + 1]],
    "copy by constructor": lambda x, n: torch.as_tensor(x, dtype=torch.float64) + torch.asarray(x, copy=True),
    "size from a tensor": lambda x, n: x.repeat(n[0]).view(n[0], -1) + torch.arange(n[0])[:, None],
    "tensor_split": lambda x, n: [part * 2 for part in x.tensor_split(n)],
    "packed sequence": packed,
    "equal": lambda x, n: x * torch.equal(n, T([1])),
    "allclose": lambda x, n: x * torch.allclose(n.float(), T([1.0])),
    "contains": lambda x, n: x * (1 in n),
    "nonzero": lambda x, n: x * len(torch.nonzero(x > 0)),
    "mask": lambda x, n: x[x > 0] * 2,
    "unique": lambda x, n: torch.unique(x.round()) + 1,
    "one_hot": lambda x, n: nn.functional.one_hot(n) * x[0],
    "loop": lambda x, n: sum(x * i for i in range(n + 1)),
    "thread": lambda x, n: in_a_thread(x) + 1,
}


@pytest.mark.parametrize("name", READS)
def test_values_that_the_host_reads_are_not_frozen(name):
    function = READS[name]
    fast, x = on_openvino(function), torch.randn(6)
    for _ in range(5):  # The same values each time, so that no comparison of traces can reveal the read.
        fast(x.clone(), T([1]))
    for n in (2, 3, 1):
        x = torch.randn(6) * 3
        assert_agrees(fast(x, T([n])), function(x, T([n])))


def test_a_read_integer_that_stays_the_same_is_replayed():
    fast, x = warm_up(on_openvino(READS["tensor_split"], fallback=False), torch.randn(6), T([2])), torch.randn(6)
    assert_agrees(replay(fast, x, T([2])), [x[:2] * 2, x[2:] * 2])


SOURCES = {
    "random": lambda: (random.seed(0), random.random)[1],
    "random instance": lambda: random.Random(0).random,
    "rare random": lambda: (random.seed(0), lambda: random.random() < 0.3)[1],
    "numpy": lambda: (numpy.random.seed(0), lambda: numpy.random.rand())[1],
    "numpy generator": lambda: (lambda generator: lambda: generator.random() < 0.3)(numpy.random.default_rng(0)),
    "torch generator": lambda: (lambda g: lambda: torch.rand(3, generator=g))(torch.Generator().manual_seed(0)),
    "iterator": lambda: (lambda counter: lambda: next(counter) // 6)(itertools.count()),
    "seed": lambda: lambda: (torch.manual_seed(1), torch.rand(3))[1],
}


@pytest.mark.parametrize("name", SOURCES)
def test_host_generators_are_not_frozen(name):
    def results(wrap):
        draw = SOURCES[name]()
        function = wrap(lambda x: x * draw())
        return [function(torch.ones(3)) for _ in range(12)]

    assert_agrees(results(on_openvino), results(lambda function: function))


def test_a_clock_is_not_frozen():
    fast = on_openvino(lambda x: x * (time.time() > 0))
    for _ in range(4):
        fast(torch.ones(1))
    assert fast.report().replays == 0 and "time.time" in causes(fast)


def test_printing_and_logging_happen_on_every_call(capsys, caplog):
    def talk(x):
        print("called")
        return x + 1

    def log(x):
        logging.getLogger("model").warning("called")
        return x + 1

    for fast in (on_openvino(talk), on_openvino(log)):
        for _ in range(5):
            fast(torch.ones(1))
    assert capsys.readouterr().out == "called\n" * 5 and caplog.messages == ["called"] * 5


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.layers = 0, nn.ModuleList([nn.Linear(3, 3), nn.ModuleDict({"inner": nn.Linear(3, 3)})])

    def forward(self, x):
        self.calls += 1
        assert type(self.layers[0]) is nn.Linear
        return self.layers[1]["inner"](self.layers[0](x)) * (self.calls // 4)


def test_a_counter_runs_its_own_code_with_its_children_compiled():
    counting = Counting()
    model = nn.Sequential(nn.Linear(3, 3), counting).eval()
    fast = on_openvino(model)
    for call in range(1, 13):
        x = torch.randn(3)
        result = fast(x)
        assert counting.calls == call
        counting.calls -= 1
        assert_agrees(result, model(x))
    replays = fast.report().replays
    fast(x)
    assert fast.report().replays == replays + 3
    assert "1: host state: every call changes 1.calls" in causes(fast)
    assert nn.Module._call_impl.__name__ == "_call_impl"


def test_a_child_that_is_replaced_after_a_retreat_is_compiled():
    model = Counting().eval()
    fast, x = warm_up(on_openvino(model), torch.randn(3)), torch.randn(3)
    model.layers[0] = nn.Linear(3, 3).eval()
    for _ in range(4):
        replays = fast.report().replays
        result = fast(x)
    model.calls -= 1
    assert_agrees(result, model(x))
    assert fast.report().replays == replays + 2


def test_a_list_that_grows():
    history = []
    fast = on_openvino(lambda x: history.append(x + 1))
    for value in range(6):
        fast(T(float(value)))
    assert torch.stack(history).tolist() == [1, 2, 3, 4, 5, 6] and "history" in causes(fast)


def test_the_modules_that_a_function_calls_are_compiled_in_its_place():
    layer = nn.Linear(3, 3).eval()

    def function(x):
        return layer(x) / x.norm().item()

    fast, x = warm_up(on_openvino(function), torch.randn(3)), torch.randn(3)
    assert_agrees(replay(fast, x), function(x))
    assert "reads a float" in causes(fast)


def test_hooks_run_on_every_call_and_get_the_original_module():
    model = randomise(nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Tanh())))
    fast, seen = warm_up(on_openvino(model), torch.randn(3)), []
    handles = [
        model[1].register_forward_hook(lambda module, args, output: seen.append((module, output))),
        model[0].register_forward_pre_hook(lambda module, args: args[0] * 2),
        fast.register_forward_hook(lambda module, args, output: seen.append((module, output))),
    ]
    for _ in range(8):
        x = torch.randn(3)
        replays, result = fast.report().replays, fast(x)
        assert seen == [(model[1], result), (model, result)]
        assert_agrees(result, model(x))
        seen.clear()
    assert fast.report().replays == replays + 2 and "forward hook" in causes(fast)
    for handle in handles:
        handle.remove()
    assert_agrees(fast(x), model(x))


def test_a_global_hook_sees_every_module():
    model, seen = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).eval(), []
    fast = warm_up(on_openvino(model), torch.randn(3))
    with nn.modules.module.register_module_forward_hook(lambda module, args, output: seen.append(module)):
        fast(torch.randn(3))
    assert seen == [*model, model] and "hook expects" in causes(fast)


def test_another_mode_sees_every_op():
    from torch.utils.flop_counter import FlopCounterMode

    fast = warm_up(on_openvino(nn.Linear(3, 3).eval()), torch.randn(2, 3))
    with FlopCounterMode(display=False) as counter:
        fast(torch.randn(2, 3))
    assert counter.get_total_flops() == 36
    assert_agrees(torch.vmap(fast)(torch.ones(4, 2, 3))[0], fast(torch.ones(2, 3)))


ODD_INPUTS = {
    "sparse": lambda: torch.eye(3).to_sparse(),
    "compressed": lambda: torch.eye(3).to_sparse_csr(),
    "conjugate": lambda: torch.randn(3, 3, dtype=torch.complex64).conj(),
    "negated": lambda: torch.randn(3, 3, dtype=torch.complex64).conj().imag,
    "subclass": lambda: torch.randn(3, 3).as_subclass(type("Tagged", (torch.Tensor,), {})),
}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("name", ODD_INPUTS)
def test_tensors_that_the_core_cannot_read(name):
    fast, x = warm_up(on_openvino(lambda x: x * 2), torch.randn(3, 3)), ODD_INPUTS[name]()
    for _ in range(4):
        result = fast(x)
        assert type(result) is type(x) and torch.equal(result.to_dense(), (x * 2).to_dense())


def test_one_warning_for_each_model():
    fast = on_openvino(nn.Sequential(Counting(), Counting()).eval())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(10):
            fast(torch.randn(3))
    assert [each.filename for each in caught] == [__file__]


def test_without_fallback_host_state_is_an_error():
    fast = ovbridge.compile(Counting().eval(), fallback=False)
    with pytest.raises(ovbridge.UnsupportedOpError, match="every call changes calls"):
        warm_up(fast, torch.randn(3))


def _draws_aside(x):
    with torch.random.fork_rng():
        return x + torch.rand(3)


@pytest.mark.parametrize("function", [_draws_aside, lambda x: (torch.manual_seed(1), x + 1)[1]])
def test_setting_the_generator_happens_on_every_call(function):
    def results(function):
        torch.manual_seed(0)
        return [(function(torch.ones(3)), torch.rand(3)) for _ in range(6)]

    assert_agrees(results(on_openvino(function)), results(function))


def test_a_log_that_is_switched_on_later_is_written(caplog):
    log = logging.getLogger("quiet at first")
    fast = warm_up(on_openvino(lambda x: (log.debug("called"), x + 1)[1]), torch.ones(1))
    with caplog.at_level(logging.DEBUG, log.name):
        fast(torch.ones(1))
    assert caplog.messages == ["called"]
    replay(fast, torch.ones(1))
