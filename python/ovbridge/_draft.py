"""Ends an export: tries the draft in ONNX Runtime if that can run it, and gives it its name."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

from ovbridge._errors import InvalidArgumentError, UnsupportedOpError
from ovbridge._model import ARRAYS
from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._protocol import read_document


def export_trace(
    trace: Any, side_traces: Sequence[Any], examples: Any, path: bytes, as_arrays: Callable[[], Sequence[Any] | None]
) -> None:
    """Write a finished trace. `as_arrays` gives the examples in NumPy, or None if it lacks one of the dtypes."""
    if path.lower().endswith(b".pt"):
        raise InvalidArgumentError(
            f"Expected a path that ends in .xml, .onnx or .blob, but found {os.fsdecode(path)}. "
            "Only TorchSharp needs ovbridge for TorchScript: in Python, use torch.jit.trace."
        )
    out = ffi.new("ovb_draft**")
    try:
        raise_if_set(lib.ovb_trace_export(trace, side_traces, len(side_traces), examples, len(examples), path, out))
        is_onnx = read_document(lib.ovb_draft_json, out[0])["extension"] == ".onnx"
        if is_onnx and importlib.util.find_spec("onnxruntime") and (arrays := as_arrays()) is not None:
            results = _run_in_onnx_runtime(os.fsdecode(ffi.string(lib.ovb_draft_path(out[0]))), arrays)
            described = list(map(ARRAYS.fields, results))
            raise_if_set(lib.ovb_draft_check(out[0], trace, b"ONNX Runtime", described, len(results)))
        raise_if_set(lib.ovb_draft_publish(out[0]))
    finally:
        lib.ovb_draft_free(out[0])


def _run_in_onnx_runtime(path: str, arrays: Sequence[Any]) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # The exception says it all.
    try:
        session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)})
    except Exception as cause:  # Its errors share no other base.
        raise UnsupportedOpError(
            f"The model cannot be exported. ONNX Runtime {runtime.__version__} fails to run it: {cause}\n"
            "Install a newer ONNX Runtime, or export it as .xml."
        ) from cause
