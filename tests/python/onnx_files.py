"""Runs exported ONNX files in ONNX Runtime."""

import ctypes
import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxruntime
import torch
from support import assert_agrees
from torch.utils import _pytree

import ovbridge


def checked_session(path):
    """A function from tensors, by position or by name, to a list of tensors. The file has passed ONNX's checker."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]

    def run(*args, **kwargs):
        given = dict(zip(names, args, strict=False)) | kwargs
        feed = {name: to_value(tensor) for name, tensor in given.items()}
        return [to_tensor(value) for value in session.run_with_ort_values(None, feed)]

    return run


def to_value(tensor):
    """NumPy has no bfloat16, so its bits travel as int16."""
    tensor = tensor.detach().contiguous()
    if tensor.dtype is torch.bfloat16:
        bits = tensor.view(torch.int16).numpy()
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy())


def to_tensor(value):
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return torch.from_numpy(value.numpy().copy())
    tensor = torch.empty(value.shape(), dtype=torch.bfloat16)
    ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor


def assert_onnx_agrees(model, traced, *others, **options):
    """Export on one set of arguments, and compare ONNX Runtime with eager on the others. Each is a tuple or a dict."""
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        ovbridge.export(model, traced, Path(folder, "model.onnx"), **options)
        session = checked_session(Path(folder, "model.onnx"))
        for given in others:
            args, kwargs = ((), given) if isinstance(given, Mapping) else (given, {})
            assert_agrees(session(*args, **kwargs), _pytree.tree_leaves(model(*args, **kwargs)))
