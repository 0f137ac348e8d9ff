"""Runs a module's own code with its children compiled in its place.

The code sees the original objects throughout, so `type(child)`, identity and hooks behave as they do in eager. For as
long as any thread is in such a call, `Module._call_impl` is replaced by a function that diverts that thread's calls.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from ovbridge._torch.locks import after_fork, fork_safe_lock

type Forward = Callable[..., Any]
type FindForward = Callable[[Module], Forward | None]

_call_impl: Callable[..., Any] = Module._call_impl
_finders: dict[int, FindForward | None] = {}  # By thread.
_lock = fork_safe_lock()


class Children:
    """The modules that a target's code may call, and the compiled forwards of those that it has called."""

    def __init__(self, target: object, path: str) -> None:
        self._target, self._path = target, path
        self._modules: Mapping[int, tuple[Module, str]] = {}
        self._forwards: dict[int, Forward] = {}

    def adopt(self, modules: Mapping[int, tuple[Module, str]]) -> None:
        """Take these modules and paths, by id, in place of the earlier ones."""
        if modules is not self._modules:
            self._modules = modules
            self._forwards = {key: forward for key, forward in list(self._forwards.items()) if key in modules}

    def diverted(self, compile_child: Callable[[Module, str], Forward], search: bool) -> AbstractContextManager[None]:
        """Divert this thread's calls of the children. With `search`, an unknown module is looked for in the target."""
        root = self._target if isinstance(self._target, Module) else None
        if self._modules.keys() <= {id(root)} and (root is None or not root._modules):
            return nullcontext()

        def find(module: Module) -> Forward | None:
            nonlocal search
            key = id(module)
            if search and root is not None and key not in self._modules:
                search = False
                named = {id(each): (each, path) for path, each in root.named_modules(prefix=self._path)}
                if key in named:
                    self.adopt(named)
                return None  # One that is replaced before every call is never worth a trace.
            if (
                (forward := self._forwards.get(key)) is None
                and module is not root
                and (known := self._modules.get(key))
            ):
                forward = self._forwards[key] = compile_child(*known)
            return forward

        return diverting(find)


class _WithForward:
    """What `Module._call_impl` needs to run a module's hooks around another forward. The hooks get the module."""

    def __init__(self, module: Module, forward: Forward) -> None:
        self._module, self.forward = module, forward

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if name in ("_forward_hooks", "_forward_pre_hooks"):
            return {key: lambda _, *rest, hook=hook: hook(self._module, *rest) for key, hook in value.items()}
        return value


def needs_its_own_call(module: Module) -> bool:
    """Whether there are hooks that `call_with_hooks` cannot run."""
    if _global_forward_hooks or _global_forward_pre_hooks:
        return True
    return torch.is_grad_enabled() and bool(
        module._backward_hooks or module._backward_pre_hooks or _global_backward_hooks or _global_backward_pre_hooks
    )


def call_with_hooks(module: Module, forward: Forward, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a module with `forward` in place of its own."""
    if module._forward_hooks or module._forward_pre_hooks:
        return _call_impl(_WithForward(module, forward), *args, **kwargs)
    return forward(*args, **kwargs)


def _diverted_call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    find = _finders.get(thread := threading.get_ident())
    if find is None or needs_its_own_call(module) or (forward := find(module)) is None:
        return _call_impl(module, *args, **kwargs)
    _finders[thread] = None
    try:
        return call_with_hooks(module, forward, args, kwargs)
    finally:
        _finders[thread] = find


@contextmanager
def diverting(find: FindForward) -> Iterator[None]:
    """Have this thread's calls of modules run what `find` gives for each, if it gives anything."""
    global _call_impl
    thread = threading.get_ident()
    with _lock:
        nested, outer = thread in _finders, _finders.get(thread)
        if not _finders:
            _call_impl = Module._call_impl
            Module._call_impl = _diverted_call  # type: ignore[method-assign, assignment]
        _finders[thread] = find
    try:
        yield
    finally:
        with _lock:
            _finders[thread] = outer
            if not nested:
                _leave(thread)


def _leave(thread: int) -> None:
    del _finders[thread]
    if not _finders:
        Module._call_impl = _call_impl  # type: ignore[method-assign]


def _forget_other_threads() -> None:
    for thread in _finders.keys() - {threading.get_ident()}:
        _leave(thread)


after_fork(_forget_other_threads)
