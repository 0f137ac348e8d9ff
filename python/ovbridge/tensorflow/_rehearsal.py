"""Runs a TensorFlow model on calibration data, and leaves its variables as they were."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy
import tensorflow as tf

from ovbridge._calibration import Calibrator, core_options
from ovbridge._native import tensor_array
from ovbridge._protocol import positional_parameters
from ovbridge._samples import Sample, arrays_in
from ovbridge.tensorflow._calls import Call
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._function import Calibrate, Function
from ovbridge.tensorflow._recording import pack_inputs
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._targets import Target, target_of
from ovbridge.tensorflow._tracing import Run


def calibrate_with(options: Mapping[str, Any], model: Any) -> Calibrate | None:
    """What calibrates a function that is compiled from `model`, if the options have data."""
    if (calibrator := Calibrator.of(options)) is None:
        return None
    text = core_options(options)
    return lambda handle, args, kwargs: calibrator.prepare(handle, lambda: _rehearse(model, text, args, kwargs))


@contextlib.contextmanager
def _rehearse(
    model: Any, options: bytes, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple["_Rehearsal", Sample]]:
    rehearsal = _Rehearsal(target_of(model, "calibrate"), options)
    try:
        yield rehearsal, Sample(args, kwargs)
    finally:
        rehearsal.reset()


class _Rehearsal(Function):
    def __init__(self, target: Target, options: bytes) -> None:
        super().__init__(target, options)
        self.handle = self._handle
        self.parameters: Sequence[str] = positional_parameters(target.signature)

    def adopt(self, array: Any, like: Any) -> Eager:
        tensor = tf.convert_to_tensor(numpy.asarray(array))
        dtype = tensor.dtype if like is None else self._target.convert(like).dtype
        return tf.cast(tensor, dtype) if dtype.is_floating or tensor.dtype.is_integer else tensor

    def describe(self, value: Any) -> Any:
        self._described = [self._target.convert(array) for array in arrays_in(value)]  # The core borrows them.
        return tensor_array(pack_inputs(self._described))

    def run(self, sample: Sample) -> Any:
        before = [(variable, variable.read_value()) for variable in self._may_assign(sample)]
        try:
            return self.call(sample.args, sample.kwargs, self._target.function)
        finally:
            for variable, value in before:
                variable.assign(value)

    def _may_assign(self, sample: Sample) -> Sequence[Any]:
        try:
            run = Run(Call(sample.args, sample.kwargs, self._target.convert))
            program = self.context(run).program(run)
        except Untraceable:
            return ()
        return program.concrete.variables if program.changes or program.has_effects else ()
