"""Begins a trace, and has the core check the plan that it makes from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ovbridge import _protocol
from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._torch.calls import Call
from ovbridge._torch.plans import Plan, Run
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.tensors import describe
from ovbridge._torch.tickets import Ticket


def positional_parameters(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, torch.ScriptMethod):
        return [each.name for each in function.schema.arguments[1:] if not each.kwarg_only]
    return _protocol.positional_parameters(function)


def begin_trace(function_handle: Any, context: int, document: dict[str, Any], call: Call) -> Any:
    return _protocol.begin_trace(function_handle, context, document, describe(call.inputs))


def begin_side_trace(descriptions: Sequence[Mapping[str, Any]], inputs: Sequence[torch.Tensor]) -> Any:
    return _protocol.begin_side_trace({"inputs": descriptions}, describe(inputs))


def verify(
    function_handle: Any,
    plan: Plan,
    recorder: Recorder,
    ticket: Ticket,
    generator: torch.Tensor,
    seeds: Sequence[Sequence[torch.Tensor]],
) -> Any:
    """Run a plan on what the traced call was given, and return the core's next decision."""
    results, failure = [], ffi.NULL
    moved = torch.get_rng_state()
    torch.set_rng_state(generator)
    try:
        inputs = recorder.externals[: recorder.input_count]
        custom_results = dict(zip(ticket.custom_calls, recorder.custom_results.values(), strict=True))
        run = Run(plan, recorder.as_before([*inputs, *ticket.captured]), inputs)
        run.compute(custom_results)
        results, after_call = run.tensors("verify"), torch.get_rng_state()
        for backward, its_seeds in zip(plan.backward, seeds, strict=True):
            torch.set_rng_state(after_call)
            its_run = Run(backward, [*run.tensors("saved"), *its_seeds], inputs)
            its_run.compute(custom_results)
            results += its_run.tensors("verify")
    except Exception as error:
        failure = str(error).encode(errors="replace")
    finally:
        torch.set_rng_state(moved)
    decision = ffi.new("ovb_decision*")
    raise_if_set(
        lib.ovb_function_verify(function_handle, recorder.handle, describe(results), len(results), failure, decision)
    )
    return decision
