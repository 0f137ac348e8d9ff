"""Loading and running IR that another tool wrote."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import ir_files
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python

import ovbridge

# Small tensors are copied to OpenVINO, and large ones are passed by address.
SMALL, LARGE = 6, 40_000
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE])


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_describes_its_ports(tmp_path):
    model = ovbridge.load(ir_files.doubling(tmp_path, [-1, 3], "int64"))
    ports = [(port.name, port.dtype, port.shape) for port in model.inputs + model.outputs]
    assert ports == [("x", "int64", (-1, 3)), ("y", "int64", (-1, 3))]


@pytest.mark.parametrize("shape", [[2, 3], [-1, 3]], ids=str)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_gives_the_kind_that_it_was_given(tmp_path, convert, shape):
    x = convert(random(2, 3))
    y = ovbridge.load(ir_files.doubling(tmp_path, shape))(x)
    assert (type(y), y.dtype) == (type(x), x.dtype)
    assert y.tolist() == (x + x).tolist()


def test_inputs_and_outputs_go_by_position_or_name(tmp_path):
    model = ovbridge.load(ir_files.sum_and_difference(tmp_path, [1]))
    a, b = np.float32([5]), np.float32([3])
    for outputs in (model(a, b), model(a, b=b), model(b=b, a=a), model(torch.from_numpy(a), b)):
        total, difference = outputs
        assert (total.item(), difference.item()) == (8, 2)
        assert outputs["difference"] is outputs[1]
    assert pickle.loads(pickle.dumps(model(a, b)))["sum"] == 8


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1],
        lambda x: np.broadcast_to(x[0], (4, 4)),
        lambda x: x.astype(">f4"),
        lambda x: torch.from_numpy(x).T,
        lambda x: torch.from_numpy(x)[1].expand(4, 4),
        lambda x: torch.from_numpy(x).requires_grad_(),
        lambda x: torch._neg_view(torch.from_numpy(x)),
    ],
)
def test_takes_any_layout(tmp_path, view):
    x = view(random(4, 4))
    assert ovbridge.load(ir_files.doubling(tmp_path, [4, 4]))(x).tolist() == (x + x).tolist()


@pytest.mark.parametrize(
    ("declared", "x"),
    [
        ([], np.float32(1.5)),
        ([0, 3], np.zeros((0, 3), np.float32)),
        ([-1, 3], np.zeros((0, 3), np.float32)),
        ([2], np.int64([-7, 1000])),
    ],
)
def test_scalars_empty_tensors_and_integers(tmp_path, declared, x):
    y = ovbridge.load(ir_files.doubling(tmp_path, declared, x.dtype.name))(x)
    assert_array_equal(y, x + x, strict=True)


def test_booleans(tmp_path):
    ir = ir_files.Ir()
    model = ovbridge.load(ir.save(tmp_path, ir.layer("LogicalNot", ir.input("x", [3], "bool"))))
    assert_array_equal(model(np.array([True, False, True])), [False, True, False], strict=True)


@both_sizes
@pytest.mark.parametrize("varying", [False, True])
def test_outputs_that_are_inputs_constants_or_each_other(tmp_path, size, varying):
    ir = ir_files.Ir()
    x = ir.input("x", [-1 if varying else size])
    doubled = ir.layer("Add", x, x)
    constant = random(size, seed=9)
    model = ovbridge.load(ir.save(tmp_path, x, doubled, doubled, ir.constant(constant)))
    value = np.empty(size, np.float32)
    for seed in range(3):
        value[:] = expected = random(size, seed=seed)
        assert_array_equal(model(value), [expected, 2 * expected, 2 * expected, constant])


@both_sizes
@pytest.mark.parametrize("options", [{}, {"config": {"NUM_STREAMS": 2}}, {"device": "AUTO"}], ids=str)
def test_feeding_a_result_back_changes_no_earlier_result(tmp_path, size, options):
    ir = ir_files.Ir()
    x = ir.input("x", [1, size])
    reversed_x = ir.layer("Gather", x, ir.constant(np.arange(size)[::-1]), ir.constant(np.array(1)), opset=8)
    model = ovbridge.load(ir.save(tmp_path, ir.layer("Subtract", x, reversed_x)), **options)
    history, expected = [random(1, size)], [random(1, size)]
    for _ in range(5):
        history.append(model(history[-1]))
        expected.append(expected[-1] - expected[-1][:, ::-1])
    assert_array_equal(history, expected)


@both_sizes
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_runs_into_the_callers_memory(tmp_path, size, varying, convert):
    model = ovbridge.load(ir_files.sum_and_difference(tmp_path, [-1 if varying else size]))
    a, b, total, difference = (random(size, seed=seed) for seed in range(4))
    model.run_into({"difference": convert(difference), "sum": convert(total)}, a, b=b)
    assert_array_equal([total, difference], [a + b, a - b])
    model.run_into((convert(b), convert(a)), convert(a), convert(b))  # Over its own inputs.
    assert_array_equal([b, a], [total, difference])


@pytest.mark.parametrize("declared", [4, -1])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda y: y, r"the outputs \(sum, difference\), but found 1"),
        (lambda y: {"sum": y, "other": y}, "but found sum, other"),
        (lambda y: (y, y), "share memory"),
        (lambda y: (y, np.zeros(3, "f")), r"`difference` to be float32\[4\], but found float32\[3\]"),
        (lambda y: (y, np.zeros(4, "i")), r"but found int32\[4\]"),
        (lambda y: (y, np.zeros(8, "f")[::2]), "contiguous"),
        (lambda y: (y, np.frombuffer(bytes(16), "f")), "writable"),
        (lambda y: (y, torch.zeros(4, requires_grad=True)), "no gradient"),
    ],
)
def test_memory_that_does_not_fit_is_refused(tmp_path, declared, make, message):
    model, y = ovbridge.load(ir_files.sum_and_difference(tmp_path, [declared])), np.zeros(4, "f")
    with pytest.raises(ovbridge.InvalidArgumentError, match=message):
        model.run_into(make(y), random(4), random(4))
    assert not y.any()


@pytest.mark.parametrize("dtype", ir_files.ELEMENT_TYPES)
def test_every_dtype(tmp_path, dtype):
    ir = ir_files.Ir()
    x = ir.input("x", [2, 2], dtype)
    model = ovbridge.load(ir.save(tmp_path, ir.layer("Transpose", x, ir.constant(np.array([1, 0])))))
    value = torch.tensor([[0, 1], [100, 7]]).to(getattr(torch, dtype))
    assert (model(value).dtype, model(value).tolist()) == (value.dtype, value.T.tolist())


def test_sizes_grow_and_shrink(tmp_path):
    model = ovbridge.load(ir_files.doubling(tmp_path, [-1]))
    inputs = [random(size, seed=size) for size in (3, LARGE, 0, 5, 2 * LARGE, 3)]
    for x, y in zip(inputs, [model(x) for x in inputs], strict=True):
        assert_array_equal(y, x + x)


@both_sizes
def test_each_thread_gets_its_own_result(tmp_path, size):
    model = ovbridge.load(ir_files.doubling(tmp_path, [size]))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: model(np.full(size, i, np.float32)), range(200)))
    assert [(y.min(), y.max()) for y in results] == [(2 * i, 2 * i) for i in range(200)]


@pytest.mark.parametrize("device", ["CPU", " cpu ", "AUTO", "AUTO:CPU", "HETERO:CPU"])
def test_computes_in_float32(tmp_path, device):
    x = np.full((1, 64), 1 + 2**-12, np.float32)  # bfloat16 would round it to 1.
    assert_array_equal(ovbridge.load(ir_files.linear(tmp_path, np.eye(64)), device=device)(x), x)


def test_outlives_its_files(tmp_path):
    weight, x = random(64, 64), random(1, 64, seed=1)
    path = ir_files.linear(tmp_path, weight)
    model = ovbridge.load(path)
    path.with_suffix(".bin").write_bytes(b"")
    assert_allclose(model(x), x @ weight, atol=1e-4)


def test_leaves_the_callers_affinity_alone(tmp_path):
    before = os.sched_getaffinity(0)
    ovbridge.load(ir_files.linear(tmp_path, random(512, 512), rows=64))(random(64, 512))
    assert os.sched_getaffinity(0) == before


def test_needs_no_pytorch(tmp_path):
    script = """
        import sys, numpy, ovbridge
        print(ovbridge.load(sys.argv[1])(numpy.float32([4])), "torch" in sys.modules)
    """
    assert run_python(script, ir_files.doubling(tmp_path, [1])) == "[8.] False"


def test_exits_cleanly_while_other_threads_run(tmp_path):
    script = """
        import sys, threading, numpy, ovbridge
        model = ovbridge.load(sys.argv[1])
        started = threading.Semaphore(0)
        def serve():
            while True:
                model(numpy.ones((256, 512), "f"))
                started.release()
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        print(started.acquire())
    """
    assert run_python(script, ir_files.linear(tmp_path, np.ones((512, 512)), rows=256)) == "True"
