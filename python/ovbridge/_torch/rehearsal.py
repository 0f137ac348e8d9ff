"""Runs a PyTorch model on calibration data, and leaves it and the random generators as they were."""

import random
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn import Parameter

from ovbridge._calibration import Calibrator, core_options
from ovbridge._samples import Sample, arrays_in, map_arrays
from ovbridge._torch import tracer
from ovbridge._torch.calls import Call, Unreplayable, substituted
from ovbridge._torch.function import Calibrate, Function
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.tensors import describe, digest, oddity


def calibrate_with(options: Mapping[str, Any], target: Any) -> Calibrate | None:
    """What calibrates a function that is compiled from `target`, if the options have data."""
    if (calibrator := Calibrator.of(options)) is None:
        return None
    text = core_options({**options, "enabled": True})  # An export ignores that option.
    return lambda handle, args, kwargs: calibrator.prepare(handle, lambda: rehearse(target, text, args, kwargs))


@contextmanager
def rehearse(
    target: Any, options: bytes, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple["_Rehearsal", Sample]]:
    rehearsal = _Rehearsal(target, options)
    try:
        with _generators_kept():
            yield rehearsal, Sample(args, kwargs)
    finally:
        rehearsal.reset()
        rehearsal.state.restore(thoroughly=True)


@contextmanager
def _generators_kept() -> Iterator[None]:
    states = torch.get_rng_state(), random.getstate(), numpy.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        numpy.random.set_state(states[2])


class _State:
    """All that a call may change in a model."""

    def __init__(self, target: Any, eager: Callable[..., Any]) -> None:
        self._snapshot = snapshot = Snapshot([target])
        seen: set[object] = set()
        # Closures and globals are otherwise taken in only as a trace reaches their code.
        while callees := {eager, *(module.forward for module, _ in snapshot.modules.values())} - seen:
            seen |= callees
            for callee in callees:
                if isinstance(function := getattr(callee, "__func__", callee), types.FunctionType):
                    snapshot.add_code(function.__code__, function.__globals__)
        self._copies = [(tensor, tensor.detach().clone()) for tensor in snapshot.tensors]

    def restore(self, *, thoroughly: bool = False) -> None:
        """Calls seldom write to parameters, so those are compared only at the end."""
        self._snapshot.restore()
        with torch.inference_mode():
            for tensor, copy in self._copies:
                if (thoroughly or not isinstance(tensor, Parameter)) and digest(tensor) != digest(copy):
                    (tensor if tensor.shape == copy.shape else tensor.resize_as_(copy)).copy_(copy)


class _Rehearsal(Function):
    def __init__(self, target: Any, options: bytes) -> None:
        super().__init__(target, options)
        self.handle = self._handle
        self.parameters: Sequence[str] = tracer.positional_parameters(self._eager)
        self.state = _State(target, self._eager)
        self._generator = torch.get_rng_state()

    def adopt(self, array: Any, like: Any) -> Tensor:
        tensor = torch.as_tensor(array).detach()
        is_float = isinstance(like, Tensor) and like.is_floating_point() and tensor.is_floating_point()
        copy = tensor.to("cpu", like.dtype if is_float else tensor.dtype, copy=True)
        return (
            torch.empty_like(like, requires_grad=False).copy_(copy) if is_float and like.shape == copy.shape else copy
        )

    def describe(self, value: Any) -> Any:
        try:
            tensors = Call([value], {}).inputs
        except Unreplayable:
            tensors = [array for array in arrays_in(value) if isinstance(array, Tensor)]
        return describe([tensor for tensor in tensors if not oddity(tensor)])

    def run(self, sample: Sample) -> Any:
        try:
            with _generators_kept(), _on_copies(sample) as (args, kwargs):
                torch.set_rng_state(self._generator)  # Each run of a sample draws the same numbers.
                return self.call(args, kwargs)
        finally:
            self.state.restore()


@contextmanager
def _on_copies(sample: Sample) -> Iterator[tuple[Sequence[Any], Mapping[str, Any]]]:
    def clone(array: Any) -> Any:
        return array.detach().clone() if isinstance(array, Tensor) else array

    try:
        call = Call(sample.args, sample.kwargs)
    except Unreplayable:
        call = None
    if call is None:
        yield map_arrays(clone, (sample.args, sample.kwargs))
        return
    with substituted(call.spec, (), [*map(clone, call.inputs)]) as copy:
        yield copy.args, copy.kwargs
