"""What `compile` returns for a function, in any framework."""

import functools
import pkgutil
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ovbridge._report import Report


class Function(Protocol):
    @property
    def target(self) -> Any: ...

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...

    def report(self) -> Report: ...


class CompiledFunction:
    """Stands in for a function, also as a method. It is a class so that it can be pickled."""

    __slots__ = ("__dict__", "__weakref__", "_call", "_compile", "report", "target")

    def __init__(self, function: Function, compile_again: Callable[[Any], Any]) -> None:
        self._call, self._compile = function.call, compile_again
        self.report, self.target = function.report, function.target
        functools.update_wrapper(self, function.target, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"ovbridge.compile({self.target!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle finds a function by its name, which after `@ovbridge.compile` leads to this object.
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.target.__module__}:{self.target.__qualname__}") is self:
                self.target.__qualname__ += ".__wrapped__"
        return self._compile, (self.target,)
