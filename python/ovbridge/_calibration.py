"""Streams the `calibration` option through a model, as the core directs. It knows no framework."""

import contextlib
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol
from weakref import WeakSet

from ovbridge._errors import Error, InvalidArgumentError
from ovbridge._native import ffi, lib, raise_if_set, take_text
from ovbridge._options import to_json
from ovbridge._samples import Binder, Sample, arrays_in

HOST_OPTIONS = ("calibration", "metric")

_SECONDS_BETWEEN_UPDATES = 0.1


class Rehearsal(Protocol):
    """The model, compiled once more for a calibration alone."""

    handle: Any
    """Its `ovb_function`, which has not been called yet."""
    parameters: Sequence[str]
    """The names of its positional parameters."""

    def adopt(self, array: Any, like: Any) -> Any:
        """A copy of a tensor or an array, as a tensor that can stand in for `like`, which may be None."""

    def describe(self, value: Any) -> Any:
        """An `ovb_tensor[]` of the tensors in arguments or in a result."""

    def run(self, sample: Sample) -> Any:
        """Call it, with no effect on the sample, the model or a random generator."""


def core_options(options: Mapping[str, Any]) -> bytes:
    """The options as the core reads them, without those that only a host can hold."""
    return to_json({name: value for name, value in options.items() if name not in HOST_OPTIONS})


class Calibrator:
    """The data and the metric of one model. Several functions may share it, and then share its calibrations."""

    def __init__(self, data: Iterable[Any], metric: Callable[..., Any] | None) -> None:
        self._data, self._metric = data, metric
        self._calibration: Any = None
        self._served: WeakSet[Any] = WeakSet()  # The functions that have it.
        self._lock = threading.RLock()
        self._is_running = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Calibrator | None":
        data, metric = (options.get(name) for name in HOST_OPTIONS)
        if metric is not None and (not callable(metric) or data is None):
            found = "no `calibration`" if callable(metric) else type(metric).__name__
            raise InvalidArgumentError(f"Expected `metric` to be a function of calibration outputs, but found {found}.")
        if data is None:
            return None
        if isinstance(data, (str, bytes)) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
            expected = "an iterable of sample inputs, such as a DataLoader"
            raise InvalidArgumentError(f"Expected `calibration` to be {expected}, but found {type(data).__name__}.")
        return cls([data] if isinstance(data, Mapping) else data, metric)

    def prepare(self, function: Any, rehearse: Callable[[], AbstractContextManager[tuple[Rehearsal, Sample]]]) -> None:
        """Calibrate an `ovb_function` if it asks for that. `rehearse` gives the model, and the call that is waiting."""
        if not lib.ovb_function_wants_calibration(function):
            return
        with self._lock:
            if self._is_running or not lib.ovb_function_wants_calibration(function):
                return
            if self._calibration is None or function in self._served:
                if self._calibration is not None and isinstance(self._data, Iterator):
                    return raise_if_set(lib.ovb_function_adopt(function, ffi.NULL))
                self._is_running = True
                try:
                    with rehearse() as (rehearsal, call):
                        self._calibration = _Run(rehearsal, self._metric).calibrate(call, self._data)
                finally:
                    self._is_running = False
                self._served.clear()
            raise_if_set(lib.ovb_function_adopt(function, self._calibration))
            self._served.add(function)


class _Run:
    def __init__(self, rehearsal: Rehearsal, metric: Callable[..., Any] | None) -> None:
        self._rehearsal, self._metric = rehearsal, metric
        out = ffi.new("ovb_calibration**")
        raise_if_set(lib.ovb_calibration_begin(rehearsal.handle, out))
        self._handle = ffi.gc(out[0], lib.ovb_calibration_free)
        self._shown = ("", 0.0)

    def calibrate(self, call: Sample, data: Iterable[Any]) -> Any:
        kept, answer = [], ffi.new("int64_t*")
        for sample in self._samples(call, data):
            inputs = self._rehearsal.describe((sample.args, sample.kwargs))
            raise_if_set(lib.ovb_calibration_offer(self._handle, inputs, len(inputs), answer))
            if answer[0] == lib.OVB_SAMPLE_USE_ENOUGH:
                break
            result = self._run(sample, is_call=sample is call)
            if answer[0] == lib.OVB_SAMPLE_USE_KEEP:
                kept.append((sample, result if self._metric and sample is not call else None))
        while True:
            raise_if_set(lib.ovb_calibration_next(self._handle, answer))
            if answer[0] < 0:
                break
            self._run(*kept[answer[0]], is_call=answer[0] == 0)
        self._show_progress(is_last=True)
        return self._handle

    def _samples(self, call: Sample, data: Iterable[Any]) -> Iterator[Sample]:
        binder = Binder(call, self._rehearsal.parameters, self._rehearsal.adopt)
        yield call
        for item in data:
            yield from binder.samples(item)

    def _run(self, sample: Sample, expected: Any = None, *, is_call: bool) -> Any:
        self._show_progress()
        again = ffi.new("int32_t*", 1)
        while again[0]:
            try:
                result = self._rehearsal.run(sample)
            except Exception as cause:
                if is_call or isinstance(cause, Error):
                    raise
                found = [f"{array.dtype}{list(array.shape)}" for array in arrays_in((sample.args, sample.kwargs))]
                raise InvalidArgumentError(
                    f"Expected `calibration` to give inputs like the call's, but on {', '.join(found)} the model "
                    f"raised {type(cause).__name__}: {cause}"
                ) from cause
            score = ffi.NULL if expected is None else ffi.new("double*", self._score(result, expected, sample.labels))
            outputs = self._rehearsal.describe(result)
            raise_if_set(lib.ovb_calibration_take(self._handle, outputs, len(outputs), score, again))
        return result

    def _score(self, actual: Any, expected: Any, labels: Any) -> float:
        assert self._metric is not None
        if _needs_labels(self._metric):
            if labels is None:
                raise InvalidArgumentError(
                    "Expected `calibration` to hold the labels that `metric` takes, but found none."
                )
            return float(self._metric(actual, expected, labels))
        return float(self._metric(actual, expected))

    def _show_progress(self, *, is_last: bool = False) -> None:
        """A terminal gets one line that changes, and anything else a line for each stage."""
        if sys.stderr is None:
            return
        out = ffi.new("char**")
        raise_if_set(lib.ovb_calibration_progress(self._handle, out))
        text, now, is_terminal = take_text(out), time.monotonic(), sys.stderr.isatty()
        stage = text.partition(":")[0]
        if stage != self._shown[0] or (is_terminal and now > self._shown[1] + _SECONDS_BETWEEN_UPDATES):
            self._shown = stage, now
            line = f"\r\x1b[Kovbridge: {text}" if is_terminal else f"ovbridge: {stage}"
            print(line, end="" if is_terminal and not is_last else "\n", file=sys.stderr, flush=True)


def _needs_labels(metric: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError):  # A built-in function has no signature.
        try:
            inspect.signature(getattr(metric, "forward", metric)).bind(None, None)
        except TypeError:
            return True
    return False
