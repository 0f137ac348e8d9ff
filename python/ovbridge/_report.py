"""What ran on OpenVINO, and what stayed in the framework and why."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ovbridge._native import encode_path, ffi, lib, raise_if_set, take_text


class Fallback(NamedTuple):
    """Something that ran in the framework."""

    op: str
    module: str
    """The path of the module that called it, which is empty at the root."""
    cause: str
    remedy: str


class Report:
    """A live view of compiled functions at work. It prints as a table."""

    def __init__(self, handle: Any) -> None:
        self._handle = ffi.gc(handle, lib.ovb_report_free)

    def _write(self, form: Callable[[Any, Any], Any]) -> str:
        out = ffi.new("char**")
        raise_if_set(form(self._handle, out))
        return take_text(out)

    def _read(self, key: str) -> Any:
        return json.loads(self.to_json())[key]

    @property
    def ran_on_openvino(self) -> dict[str, int]:
        """A count for each ATen op that OpenVINO ran, by a name such as `aten::relu`."""
        return dict(self._read("ran_on_openvino"))

    @property
    def fell_back(self) -> list[Fallback]:
        """What ran in the framework instead."""
        return [Fallback(**entry) for entry in self._read("fell_back")]

    @property
    def traces(self) -> int:
        """How many calls ran eagerly to be recorded."""
        return int(self._read("traces"))

    @property
    def compiles(self) -> int:
        """How many plans were compiled."""
        return int(self._read("compiles"))

    @property
    def replays(self) -> int:
        """How many calls a compiled plan served."""
        return int(self._read("replays"))

    @property
    def precision(self) -> str:
        """The precision that OpenVINO computes in."""
        return str(self._read("precision"))

    @property
    def error(self) -> float:
        """The error that the accuracy gate measured for the precision, or 0 at f32."""
        return float(self._read("error"))

    @property
    def kept_in_float(self) -> list[str]:
        """The layers that the accuracy gate keeps in f32, by the paths of their modules."""
        return list(self._read("kept_in_float"))

    @property
    def notes(self) -> list[str]:
        """What else is worth knowing, such as a name in `disabled_ops` that no op has."""
        return list(self._read("notes"))

    @property
    def seconds_by_module(self) -> dict[str, float]:
        """With `profile=True`: OpenVINO's time over all replays for each module and its children. The root is `""`."""
        return dict(self._read("seconds_by_module"))

    @property
    def seconds_by_op(self) -> dict[str, float]:
        """With `profile=True`: OpenVINO's time over all replays for each op, the slowest first."""
        return dict(self._read("seconds_by_op"))

    def to_json(self) -> str:
        """All of the report, as JSON."""
        return self._write(lib.ovb_report_json)

    def to_html(self) -> str:
        """A page with the module tree, which needs no other file."""
        return self._write(lib.ovb_report_html)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write or replace a file, in the form that its extension names: `.html`, `.json` or `.txt`."""
        raise_if_set(lib.ovb_report_save(self._handle, encode_path(path)))

    def __repr__(self) -> str:
        return self._write(lib.ovb_report_table)


@contextmanager
def report() -> Iterator[Report]:
    """Report on every compiled function in the process until the block ends. The report stays readable afterwards."""
    out = ffi.new("ovb_report**")
    raise_if_set(lib.ovb_report_start(out))
    started = Report(out[0])
    try:
        yield started
    finally:
        lib.ovb_report_stop(out[0])
