"""Takes what `torch.export` makes in place of a module."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._pytree import tree_unflatten

from ovbridge._errors import InvalidArgumentError
from ovbridge._torch.calls import Call
from ovbridge._torch.fx_graphs import prepare, ranges_of
from ovbridge._torch.tracer import positional_parameters


def to_compile(program: ExportedProgram, options: Mapping[str, Any]) -> tuple[GraphModule, dict[str, Any]]:
    """A module that shares the program's weights, and options in which its dynamic sizes are declared."""
    module = prepare(program.module())
    module.training = False  # The mode is part of the graph, and `eval()` is refused.
    if options.get("dynamic") is not None:
        return module, dict(options)
    return module, {**options, "dynamic": _dynamic_sizes(program, module)}


def to_export(program: ExportedProgram, examples: Any, options: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The module, the examples and the options. Without examples, the program's own serve."""
    module, options = to_compile(program, options)
    if examples is None:
        if program.example_inputs is None:
            raise InvalidArgumentError("Expected example arguments, since this ExportedProgram has none of its own.")
        args, kwargs = program.example_inputs
        examples = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    # Its hooks insist that each argument comes by position or by keyword as it first did.
    return module.forward, examples, options


def _dynamic_sizes(program: ExportedProgram, module: GraphModule) -> dict[str, dict[int, tuple[int, int]]]:
    fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    stand_ins = [torch.empty(0) if isinstance(fake, Tensor) else None for fake in fakes]
    call = Call(*tree_unflatten(stand_ins, program.call_spec.in_spec))
    names = [each["name"] for each in call.input_descriptions(positional_parameters(module.forward))]
    fake_of = dict(zip(map(id, stand_ins), fakes, strict=True))
    ranges = {name: ranges_of(fake_of[id(tensor)]) for name, tensor in zip(names, call.inputs, strict=True)}
    # A program takes a size of one where it says "at least two".
    return {
        name: {dim: (1 if low == 2 else low, high) for dim, (low, high) in sizes.items()}
        for name, sizes in ranges.items()
        if sizes
    }
