"""pickle, deepcopy and torch.save."""

import copy
import importlib
import io
import pickle
import shutil

import cloudpickle
import ir_files
import numpy as np
import pytest
import torch
from distributed.protocol import deserialize_bytes, serialize_bytes
from processes import run_python
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

import ovbridge


def through_torch(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def through_cloudpickle(value):
    return pickle.loads(cloudpickle.dumps(value))


each_way = pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle, through_cloudpickle, through_torch])


def shifted(x):
    return x.sin() + 1


@ovbridge.compile
def decorated(x):
    return x.cos() + 1


@each_way
def test_a_compiled_module(duplicate, no_grad):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).eval(), torch.randn(2, 4)
    twin = duplicate(warm_up(on_openvino(model), torch.ones(2, 4)))
    assert list(twin.state_dict()) == list(model.state_dict())
    expected = model(x)
    model[0].weight.zero_()
    assert_agrees(replay(warm_up(twin, torch.ones(2, 4)), x), expected)


def test_a_compiled_module_that_dask_takes_apart(no_grad):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(2, 4)
    twin = deserialize_bytes(serialize_bytes(on_openvino(model, fallback=False)))
    assert isinstance(twin, nn.Sequential) and list(twin.state_dict()) == list(model.state_dict())
    assert_agrees(replay(warm_up(twin, torch.ones(2, 4)), x), model(x))
    assert torch._C._is_cow_tensor(twin[0].weight), "it cannot be folded"
    for each in (twin, model):
        each[0].weight.mul_(2)
    assert_agrees(replay(warm_up(twin, x), x), model(x))


@each_way
def test_a_compiled_function(duplicate):
    twin, x = duplicate(warm_up(on_openvino(shifted), torch.ones(3))), torch.randn(3)
    assert twin.report().traces == 0 and twin.__name__ == "shifted"
    assert_agrees(replay(warm_up(twin, torch.ones(3)), x), shifted(x))


@each_way
def test_a_decorated_function(duplicate):
    twin, x = duplicate(duplicate(decorated)), torch.randn(3)
    assert_agrees(twin(x), x.cos() + 1)
    assert twin.report().traces == 1


def test_a_decorated_function_reaches_a_process_that_has_never_pickled_it(tmp_path):
    (tmp_path / "own.py").write_text("import ovbridge\n@ovbridge.compile\ndef twice(x): return 2 * x")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        import own

        pickled = pickle.dumps(own.twice)
        importlib.reload(own)
        assert pickle.loads(pickled)(torch.ones(1)).item() == 2


@each_way
@pytest.mark.parametrize("name", ["model.xml", "model.blob"])
def test_a_loaded_model_needs_no_file(duplicate, name, tmp_path, no_grad):
    table, indices = nn.Embedding(10, 2), torch.tensor([9, 0])
    ovbridge.export(table, (torch.tensor([1, 2]),), tmp_path / name, metadata={"labels": "a\nb"})
    model = ovbridge.load(tmp_path / name, threads=1)
    shutil.rmtree(tmp_path)
    twin = duplicate(duplicate(model))
    assert (twin.inputs, twin.outputs, twin.metadata) == (model.inputs, model.outputs, {"labels": "a\nb"})
    del model
    assert_agrees(twin(indices), table(indices))
    with pytest.raises(ovbridge.InvalidArgumentError, match="between 0 and 9"):
        twin(indices + 1)


def test_a_pickled_model_runs_in_a_process_without_pytorch(tmp_path):
    path = ir_files.linear(tmp_path, 3 * np.eye(2))
    path.write_bytes(pickle.dumps(ovbridge.load(path)))
    path.with_suffix(".bin").unlink()
    script = """
        import numpy, pickle, sys
        print(pickle.load(open(sys.argv[1], "rb"))(numpy.float32([[1, 2]])), "torch" in sys.modules)
    """
    assert run_python(script, path) == "[[3. 6.]] False"


def test_several_outputs_keep_their_names(tmp_path):
    outputs = ovbridge.load(ir_files.sum_and_difference(tmp_path, [1]))(np.float32([3]), np.float32([1]))
    assert through_pickle(outputs)["difference"] == 2


def test_a_damaged_pickle_is_refused(tmp_path):
    pickled = pickle.dumps(ovbridge.load(ir_files.doubling(tmp_path, [1])))
    with pytest.raises(ovbridge.FileError, match="checksum"):
        pickle.loads(pickled.replace(b"Add", b"Mod"))
