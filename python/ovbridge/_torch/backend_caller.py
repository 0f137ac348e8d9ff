"""What the code around a graph of Dynamo knows and the graph does not: whose tensors it gets, and their names."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import orig_code_map
from torch.nn import Module

from ovbridge._torch.backend_graph import Placeholder

# Dynamo names a value by an expression, such as `L['self'].layers[0].weight`, in a frame's locals or globals.
_VARIABLE = re.compile(r"([LG])\['(\w+)'\]")
_STEP = re.compile(r"(?<=\.)\w+|(?<=\[)\d+(?=\])|(?<=')[^',()\[\]]+(?=')")
_MARKS = "_dynamo_weak_dynamic_indices"
_WRAPPERS = frozenset({"_modules", "_orig_mod"})


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def outer_call() -> tuple[Any, Sequence[Any], Mapping[str, Any]] | None:
    """What was given to `torch.compile`, and the arguments of its call that is under way."""
    for frame in _frames():
        if frame.f_code.co_name == "compile_wrapper" and frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
            target = getattr(frame.f_locals["fn"], "__wrapped__", None)
            target = target if isinstance(target, Module) else frame.f_locals["fn"]
            if getattr(target, "__name__", "") in ("_wrapped_call_impl", "_call_impl"):
                target = target.__self__
            return target, frame.f_locals["args"], frame.f_locals["kwargs"]
    return None


def _steps(expression: str) -> list[str]:
    """The variable that an expression starts from, and the attributes and keys after it."""
    return [step for step in _STEP.findall(expression) if step not in _WRAPPERS]


class Caller:
    """The innermost frame that Dynamo has rewritten, and the model that it is a part of."""

    def __init__(self) -> None:
        rewritten = next((frame for frame in _frames() if frame.f_code in orig_code_map), None)
        self._scope = {"L": rewritten.f_locals, "G": rewritten.f_globals} if rewritten else {"L": {}, "G": {}}
        self._values: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        methods = (frame for frame in _frames() if frame.f_code.co_name in ("forward", "_call_impl"))
        selves = [self._scope["L"].get("self"), *(frame.f_locals.get("self") for frame in methods)]
        modules = [each for each in selves if isinstance(each, Module)]
        named = modules[-1].named_modules() if modules else ()
        self._paths = {
            id(module): [step for step in path.split(".") if step not in _WRAPPERS] for path, module in named
        }
        self.path = ".".join(self._paths.get(id(modules[0]), ())) if modules else ""

    def owner(self, source: Any) -> Module | None:
        """The nearest module on the way to a value."""
        while source := getattr(source, "base", None):
            try:
                value = source.get_value(dict(self._scope), {}, self._values)
            except Exception:  # Only Dynamo's guards can follow some sources. Their tensors are served as inputs.
                return None
            if isinstance(value, Module):
                return value
        return None

    def path_of(self, expression: str) -> str:
        """A module's path in the model, or else from the variable that leads to it."""
        if not (variable := _VARIABLE.search(expression)):
            return expression
        start = self._paths.get(id(self._scope[variable[1]].get(variable[2])), [variable[2]])
        return ".".join(filter(None, [*start, *_steps(expression[variable.end() :])]))


def mark_dynamic(
    dynamic: Mapping[Any, Mapping[Any, Any]], placeholders: Sequence[Placeholder], examples: Sequence[Any]
) -> None:
    """Have Dynamo capture the frame again if it has fixed a size that the `dynamic` option says will vary."""
    if not dynamic:
        return
    translator = InstructionTranslator.current_tx()
    code = translator.f_code
    parameters = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
    again = False
    for each, tensor in zip(placeholders, examples, strict=True):
        if not each.is_tensor or each.source is None:
            continue
        steps = _steps(each.source.name)
        if steps[:1] in (["args"], ["kwargs"]):  # A decorator's.
            del steps[0]
        names = {".".join(steps[:end]) for end in range(1, len(steps) + 1)}
        names |= {str(position) for position, name in enumerate(parameters) if name in names}
        dims = {int(dim) for argument, sizes in dynamic.items() if str(argument).strip() in names for dim in sizes}
        for dim in {dim % tensor.ndim for dim in dims if -tensor.ndim <= dim < tensor.ndim}:
            if isinstance(each.example.shape[dim], int) and dim not in getattr(tensor, _MARKS, ()):
                torch._dynamo.maybe_mark_dynamic(tensor, dim)
                again = True
    if again:
        translator.speculation_log.clear()
        raise TensorifyScalarRestartAnalysis  # The one request for a restart that Dynamo takes from a backend.
