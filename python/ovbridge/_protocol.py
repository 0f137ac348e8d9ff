"""What every Python host does alike in the host protocol."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from ovbridge._native import ffi, lib, raise_if_set, take_json
from ovbridge._report import Report

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def to_document(value: object) -> bytes:
    """Names from the model may hold any text, even what UTF-8 cannot."""
    return _encode(value).encode(errors="replace")


def positional_parameters(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def read_document(write: Callable[[Any, Any], Any], handle: Any) -> Any:
    """What a function such as `ovb_plan_json` says of a handle."""
    out = ffi.new("char**")
    raise_if_set(write(handle, out))
    return take_json(out)


def create_function(options: bytes, path: str = "", parent: Any = None) -> Any:
    out = ffi.new("ovb_function**")
    raise_if_set(lib.ovb_function_create(options, path.encode(errors="replace"), parent or ffi.NULL, out))
    return ffi.gc(out[0], lib.ovb_function_free)


def function_report(function: Any) -> Report:
    out = ffi.new("ovb_report**")
    raise_if_set(lib.ovb_function_report(function, out))
    return Report(out[0])


def begin_trace(function: Any, context: int, document: dict[str, Any], inputs: Any) -> Any:
    """A new trace, or None while another thread traces the function."""
    out = ffi.new("ovb_trace**")
    try:
        raise_if_set(lib.ovb_trace_begin(function, context, to_document(document), inputs, len(inputs), out))
    except BaseException:  # A trace that Ctrl-C left open would keep all later calls eager.
        lib.ovb_trace_free(out[0])
        raise
    return ffi.gc(out[0], lib.ovb_trace_free) if out[0] else None


def begin_side_trace(document: dict[str, Any], inputs: Any) -> Any:
    out = ffi.new("ovb_trace**")
    raise_if_set(lib.ovb_trace_begin_side(to_document(document), inputs, len(inputs), out))
    return ffi.gc(out[0], lib.ovb_trace_free)


def trace_document(trace: Any) -> Any:
    return read_document(lib.ovb_trace_json, trace)
