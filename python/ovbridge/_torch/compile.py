"""`ovbridge.compile`, and the stand-in that it returns for a module."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.nn import Module
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from ovbridge._calibration import core_options
from ovbridge._errors import InvalidArgumentError
from ovbridge._torch import programs
from ovbridge._torch.function import OBSERVED, Function
from ovbridge._torch.locks import fork_safe_lock
from ovbridge._torch.rehearsal import calibrate_with
from ovbridge._torch.retreat import call_with_hooks, needs_its_own_call
from ovbridge._torch.tensors import oddity
from ovbridge._wrapper import CompiledFunction


def compile(model: Callable[..., Any] | ExportedProgram, /, **options: Any) -> Any:
    """Make a module or a function run on OpenVINO. Its first calls run in PyTorch and are traced.

    What is returned stands in for `model`. For a module it has the same class, attributes and state, and its methods
    reach the compiled `forward`. `model` itself stays eager. `report()` tells what ran where.
    For an `ExportedProgram` it stands in for its `module()`, and the sizes that are dynamic there are so here.

    Raises:
        ovbridge.InvalidArgumentError: `model` is not callable, or an option is unknown or has a wrong value.
    """
    if isinstance(model, ExportedProgram):
        model, options = programs.to_compile(model, options)
    model = original(model, "compile")
    function = Function(model, core_options(options), calibrate=calibrate_with(options, model))
    if isinstance(model, Module):
        return _stand_in(model, function, options)
    return CompiledFunction(function, functools.partial(compile, **options))


def original(model: Any, purpose: str) -> Any:
    """The module that `model` stands in for, or `model` itself."""
    if not callable(model) or isinstance(model, type):
        found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise InvalidArgumentError(f"Expected a torch.nn.Module or a function to {purpose}, but found {found}.")
    return model._ovbridge_function.target if isinstance(model, _StandIn) else model


def _wrap(eager: Callable[..., Any], function: Function) -> Callable[..., Any]:
    call = function.call

    @functools.wraps(eager, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    vars(compiled)["report"] = function.report
    return compiled


class _Forward:
    """A stand-in's `forward`. On its class it is the model's own, which is where torch.fx looks for the code."""

    def __get__(self, stand_in: Any, cls: type) -> Any:
        return cls.__bases__[1].forward if stand_in is None else stand_in._ovbridge_forward  # type: ignore[attr-defined]

    def __set__(self, stand_in: Any, forward: Any) -> None:
        object.__setattr__(stand_in, "_ovbridge_forward", forward)
        object.__setattr__(stand_in, "_ovbridge_call", lambda args, kwargs: forward(*args, **kwargs))


class _StandIn:
    """Comes before the model's class among the bases of its stand-in."""

    __slots__ = ()
    _ovbridge_call: Callable[[Any, Any], Any]  # The same as `forward`, without packing the arguments again.
    _ovbridge_forward: Callable[..., Any]
    _ovbridge_function: Function
    _ovbridge_options: dict[str, Any]
    forward: Any = _Forward()

    def __init_subclass__(cls) -> None:
        """Keep the model's class from registering the stand-in as a new subclass."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._ovbridge_function.target)

    def __getattr__(self, name: str) -> Any:
        if name in type(self).__slots__:
            return getattr(_revived(self), name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return functools.partial(compile, **self._ovbridge_options), (self._ovbridge_function.target,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The class of a graph or a script has its own, which would not take a stand-in."""
        return compile(copy.deepcopy(self._ovbridge_function.target, memo), **self._ovbridge_options)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._ovbridge_function
        state = function.target.__dict__  # A class with `__getattr__` makes each attribute slow.
        hooked = (
            state["_forward_hooks"]
            or state["_forward_pre_hooks"]
            or state["_backward_hooks"]
            or state["_backward_pre_hooks"]
        )
        if not (
            hooked
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
        ):
            return self._ovbridge_call(args, kwargs)
        if needs_its_own_call(function.target):
            function.fall_back(OBSERVED)
            return Module._call_impl(function.target, *args, **kwargs)  # type: ignore[no-untyped-call]
        return call_with_hooks(function.target, self._ovbridge_forward, args, kwargs)


_revivals: dict[int, Module] = {}
_reviving = fork_safe_lock()


def _revived(shell: Any) -> Module:
    """The working stand-in for one that was rebuilt from its class and its `__dict__` alone, as Dask sends modules."""
    with _reviving:
        if id(shell) not in _revivals:
            model: Module = object.__new__(type(shell).__bases__[1])
            object.__setattr__(model, "__dict__", vars(shell))
            # What arrives in a message's buffers cannot be marked, and so would not be folded.
            for tensor in (*model.parameters(), *model.buffers()):
                if not oddity(tensor) and not tensor.untyped_storage().resizable():
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.data = tensor.detach().clone()
            _revivals[id(shell)] = compile(model, **type(shell)._ovbridge_options)
            weakref.finalize(shell, _revivals.pop, id(shell))
        return _revivals[id(shell)]


def _stand_in(model: Module, function: Function, options: dict[str, Any]) -> Module:
    """An instance of a new subclass that shares the model's `__dict__`, and keeps what is its own in slots."""
    cls = type(model)
    own = {
        "_ovbridge_call": function.call,
        "_ovbridge_forward": _wrap(model.forward if function.by_forward else model, function),
        "_ovbridge_function": function,
    }
    if not hasattr(model, "report"):
        own["report"] = function.report
    namespace = {"__slots__": tuple(own), "_ovbridge_stand_in": True, "__qualname__": cls.__qualname__}
    namespace |= {"__module__": cls.__module__, "__doc__": cls.__doc__, "_ovbridge_options": options}
    if not function.by_forward:
        namespace["__call__"] = lambda self, /, *args, **kwargs: self.forward(*args, **kwargs)
    stand_in: Module = object.__new__(type.__new__(type(cls), cls.__name__, (_StandIn, cls), namespace))
    for name, value in {**own, "__dict__": vars(model)}.items():
        object.__setattr__(stand_in, name, value)
    return stand_in
