"""Runs a C# module and its PyTorch twin, and finds the first layer at which they part."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ovbridge._errors import InvalidArgumentError
from ovbridge.dotnet._assemblies import system
from ovbridge.dotnet._module import Module, require_examples, require_module
from ovbridge.dotnet._values import to_python


class Layer(NamedTuple):
    """One call of a module that both models have. An error is a share of the largest value that PyTorch gave."""

    path: str
    """Empty for the model itself."""
    call: int
    """How often the module had been called before."""
    input_error: float
    output_error: float


@dataclass(frozen=True)
class Comparison:
    """True if the models agree throughout. It prints as a table."""

    layers: list[Layer]
    """In the order in which they return in PyTorch."""
    first: Layer | None
    """Where the models first differ."""
    cause: str | None
    only_in_csharp: list[str]
    only_in_python: list[str]
    """Modules that ran on one side alone, or more often there. Hooks see `call`, and not `forward`."""

    def __bool__(self) -> bool:
        return self.first is None

    def __repr__(self) -> str:
        width = max(len(_label(layer)) for layer in self.layers)
        lines = [f"{'layer':{width}}  {'input':>8}  {'output':>8}"]
        for layer in self.layers:
            mark = "  <-" if layer == self.first else ""
            lines.append(f"{_label(layer):{width}}  {layer.input_error:8.1e}  {layer.output_error:8.1e}{mark}")
        for side, paths in (("C#", self.only_in_csharp), ("Python", self.only_in_python)):
            if paths:
                lines.append(f"Called only in {side}: {', '.join(paths)}")
        lines.append(f"They part at {_label(self.first)}: {self.cause}." if self.first else "They agree.")
        return "\n".join(lines)


def _label(layer: Layer) -> str:
    return (layer.path or "(model)") + (f" (call {layer.call + 1})" if layer.call else "")


class _Event(NamedTuple):
    path: str
    call: int
    side: Literal["input", "output"]


class _Log:
    """Copies of what goes into and comes out of each module, in order. Later layers may overwrite the originals."""

    def __init__(self) -> None:
        self.events: dict[_Event, list[Tensor]] = {}
        self._counts = Counter[tuple[str, str]]()

    def add(self, path: str, side: Literal["input", "output"], value: Any) -> None:
        self.events[_Event(path, self._counts[path, side], side)] = [tensor.clone() for tensor in _tensors(value)]
        self._counts[path, side] += 1

    def missing_from(self, other: "_Log") -> list[str]:
        return list(dict.fromkeys(event.path for event in self.events if event not in other.events))


def compare(port: Module, twin: torch.nn.Module, examples: Sequence[Any], *, tolerance: float = 1e-4) -> Comparison:
    """Call both models on copies of the arguments, with the same random numbers, and compare modules of equal path.

    `tolerance` is a share of a tensor's largest value. The calls have their usual effects, so use evaluation mode.

    Raises:
        ovbridge.InvalidArgumentError: A model is of the wrong kind, or the examples are not a tuple.
    """
    port, examples = Module(require_module(port, "compare").clr), require_examples(examples)
    if not isinstance(twin, torch.nn.Module):
        raise InvalidArgumentError(f"Expected a torch.nn.Module as the twin, but found {type(twin).__name__}.")
    expected, found = _observe(twin, _hook_python, examples), _observe(port, _hook_csharp, examples)
    errors = {
        event: _error(found.events[event], tensors, event.side)
        for event, tensors in expected.events.items()
        if event in found.events
    }
    layers = {
        (path, call): Layer(path, call, errors[_Event(path, call, "input")], error)
        for (path, call, side), error in errors.items()
        if side == "output"
    }
    first = next((event for event, error in errors.items() if error > tolerance), None)
    return Comparison(
        list(layers.values()),
        first and layers[first.path, first.call],
        first and _cause(first, found.events[first], expected.events[first], port, twin, tolerance),
        found.missing_from(expected),
        expected.missing_from(found),
    )


def _observe(model: Any, hook: Any, examples: tuple[Any, ...]) -> _Log:
    log = _Log()
    with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for path, module in model.named_modules():
            for handle in hook(module, path, log) if path else ():
                stack.callback(handle.remove)
        log.add("", "input", examples)
        log.add("", "output", model(*tree_map_only(Tensor, torch.clone, examples)))
    return log


def _hook_python(module: torch.nn.Module, path: str, log: _Log) -> Iterator[Any]:
    yield module.register_forward_pre_hook(lambda _, args: log.add(path, "input", args))
    yield module.register_forward_hook(lambda _, args, result: log.add(path, "output", result))


def _hook_csharp(module: Module, path: str, log: _Log) -> Iterator[Any]:
    kind = module.clr.GetType()
    while kind is not None and not kind.Name.startswith("HookableModule`"):
        kind = kind.BaseType
    if kind is not None:
        pre, post = kind.GetGenericArguments()
        before = _delegate(pre, lambda values: log.add(path, "input", values), passes_on=False)
        after = _delegate(post, lambda values: log.add(path, "output", values[-1]), passes_on=True)
        yield module.clr.register_forward_pre_hook(before)
        yield module.clr.register_forward_hook(after)


def _delegate(kind: Any, observe: Callable[[list[Any]], None], *, passes_on: bool) -> Any:
    """A hook that shows `observe` all but the module, and returns its last argument or null.

    pythonnet aborts the process when it makes a delegate whose type has as long a name as these can have.
    """
    system("Reflection").Assembly.Load("System.Linq.Expressions")
    build, anything = system("Linq.Expressions").Expression, system().Object
    *types, result = kind.GetGenericArguments()
    parameters = [build.Parameter(each) for each in types]
    action = system().Action[system().Array[anything]](lambda values: observe(list(map(to_python, values))))
    values = build.NewArrayInit(anything, *(build.Convert(each, anything) for each in parameters[1:]))
    body = build.Block(
        build.Invoke(build.Constant(action), values), parameters[-1] if passes_on else build.Default(result)
    )
    return build.Lambda(kind, body, *parameters).Compile()


def _tensors(value: Any) -> Iterator[Tensor]:
    for leaf in tree_leaves(value):
        if isinstance(leaf, SimpleNamespace):
            yield from _tensors(vars(leaf))
        elif isinstance(leaf, Tensor):
            yield leaf


def _error(found: list[Tensor], expected: list[Tensor], side: str) -> float:
    """Tensors pair up in order. Either side may pass optional ones that the other leaves out or passes by keyword."""
    if side == "output" and len(found) != len(expected):
        return math.inf
    return max(map(_tensor_error, found, expected), default=0.0)


def _tensor_error(found: Tensor, expected: Tensor) -> float:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return math.inf
    differs = (found != expected) & ~(found.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    if not (expected.is_floating_point() or expected.is_complex()):
        return math.inf
    gap = (found - expected)[differs].abs().max() / expected.abs().nan_to_num(0, 0, 0).max()
    return math.inf if gap.isnan() else gap.item()


def _cause(
    event: _Event, found: list[Tensor], expected: list[Tensor], port: Module, twin: torch.nn.Module, tolerance: float
) -> str:
    csharp, python = (
        ", ".join(_describe(tensor) for tensor in tensors) or "no tensor" for tensors in (found, expected)
    )
    if event.side == "input":
        how = "" if csharp == python else f" ({csharp} in C#, {python} in Python)"
        return f"its input differs{how}, so look at the code that runs just before it"
    if csharp != python:
        return f"it returns {csharp} in C# and {python} in Python"
    ours, theirs = dict(port.named_modules())[event.path], twin.get_submodule(event.path)
    weights, reference = ours.state_dict(), theirs.state_dict()
    for name in (*reference, *weights):
        if name not in weights or name not in reference:
            return f"only {'C#' if name in weights else 'Python'} has `{name}`"
        if _tensor_error(weights[name], reference[name]) > tolerance:
            return f"its `{name}` differs, so copy the weights with load_state_dict"
    if ours.training != theirs.training:
        return f"it is in training mode only in {'C#' if ours.training else 'Python'}"
    return f"C#'s {ours} and Python's {type(theirs).__name__} give other results for the same input and weights"


def _describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
