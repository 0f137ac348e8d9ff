"""Exports one entry as ONNX, and compares ONNX Runtime with eager."""

import tempfile
import warnings
from pathlib import Path

import torch
from onnx_files import checked_session
from torch.utils import _pytree as pytree

import ovbridge
from conformance import tables, values
from conformance.check import difference, run
from conformance.outcome import Outcome, Status


def check_entry(name, dtype, limit):
    """Wrong if a sample exports as IR, and its ONNX is refused, malformed or not eager's on new values."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    outcome = Outcome(name, dtype, Status.SKIPPED)
    for sample in [] if tables.is_uninitialised(name) else tables.samples(name, getattr(torch, dtype), limit)[0]:
        with tempfile.TemporaryDirectory() as folder:
            refusal = export(sample, Path(folder, "model.onnx"))
            if refusal and export(sample, Path(folder, "model.xml")):
                continue
            fault = refusal or compare(name, sample, Path(folder, "model.onnx"))
        if fault:
            return Outcome(name, dtype, Status.WRONG, f"sample {sample.number}: {sample.text}: {fault}")
        outcome.status, outcome.samples = Status.OPENVINO, outcome.samples + 1
    return outcome


def export(sample, path):
    """Returns why it failed, if it did."""
    try:
        ovbridge.export(sample.function, sample.tensors, path, threads=1)
    except Exception as error:
        return " ".join(str(error).split())
    return None


def compare(name, sample, path):
    try:
        session = checked_session(path)
    except Exception as error:
        return str(error)
    for views in values.fresh(name, sample.tensors):
        tensors = [view.clone() for view in views]  # A file cannot see the memory around its inputs.
        expected, actual = run(sample.function, tensors), run(session, tensors)
        if isinstance(expected, Exception) or "ovbridge found that" in str(actual):
            continue
        wanted = [leaf for leaf in pytree.tree_leaves(expected[0]) if isinstance(leaf, torch.Tensor)]
        return difference(actual if isinstance(actual, Exception) else actual[0], wanted)
    return None
