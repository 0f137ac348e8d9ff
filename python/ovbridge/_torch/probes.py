"""Side traces at other sizes, from which the core learns how sizes vary in code that takes no symbols."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ovbridge._protocol import trace_document
from ovbridge._torch import tracer
from ovbridge._torch.calls import Call, substituted
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.recording import Recording
from ovbridge._torch.snapshot import Snapshot


def takes_symbols(snapshot: Snapshot) -> bool:
    """The sizes in TorchScript are plain integers."""
    return not isinstance(snapshot.root, torch.jit.ScriptModule)


def trace_probes(
    trace: Any,
    function: Callable[..., Any],
    call: Call,
    descriptions: Sequence[Mapping[str, Any]],
    snapshot: Snapshot,
    tolerated: Container[str] = (),
    ending: Callable[[Recorder], Mapping[str, Any]] = lambda _: {},
) -> list[Recording]:
    """The finished runs that a trace asks for, which leave no effect. `ending` is laid over each one's document."""
    recordings = []
    for shapes in trace_document(trace)["probes"]:
        inputs, generator = list(map(_resized, call.inputs, shapes)), torch.get_rng_state()
        with substituted(call.spec, call.variables, inputs) as probe:
            handle = tracer.begin_side_trace(descriptions, inputs)
            recorder = Recorder(handle, inputs, snapshot, tolerated)
            recordings.append(recording := Recording(recorder, probe))
            try:
                recording.run(function)
            except Exception as error:
                message = str(error).strip().rpartition("\n")[2]
                recorder.give_up("call", f"at other sizes it raises {message}", "narrow the ranges in `dynamic`")
            recording.finish(ending(recorder))
            recorder.undo_writes()
            snapshot.restore()
            torch.set_rng_state(generator)
    return recordings


def _resized(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Cut or repeated. It keeps the order of its dimensions in memory, by which ops choose their way."""
    resized = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype).zero_()
    if tensor.numel():
        values = tensor.detach()
        for dim, size in enumerate(shape):
            values = values.index_select(dim, torch.arange(size) % tensor.shape[dim])
        resized.copy_(values)
    return resized.requires_grad_(tensor.requires_grad)
