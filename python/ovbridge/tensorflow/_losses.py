"""Replays what a call does to `model.losses`: it clears those of a model's layers, and may add new ones."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._results import Result, Untraceable

_lock = threading.RLock()  # Two functions may reach the same layers.


class _Spy(list[Any]):
    """Stands in for a layer's own list of losses while a call is traced."""

    def __init__(self, original: list[Any]) -> None:
        super().__init__(original)
        self.original = original
        self.is_cleared = self.is_read_before = False

    def clear(self) -> None:
        self.is_cleared = True
        super().clear()

    def __getitem__(self, index: Any) -> Any:
        self.is_read_before |= not self.is_cleared
        return super().__getitem__(index)


class Losses:
    """Those of some layers, during one trace."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers
        self._spies: list[_Spy] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _lock:
            self._spies = [_Spy(layer._losses) for layer in self._layers]
            try:
                for layer, spy in zip(self._layers, self._spies, strict=True):
                    vars(layer)["_losses"] = spy
                yield
            finally:
                for layer, spy in zip(self._layers, self._spies, strict=True):
                    vars(layer)["_losses"] = spy.original

    def found_empty(self) -> list[list[Any]]:
        """The lists that the code has read without clearing them. The trace holds only while they stay empty."""
        return [spy.original for spy in self._spies if spy.is_read_before]

    def result(self, returned: Any) -> Result:
        if any(self.found_empty()) or any(len(spy) > len(spy.original) for spy in self._spies if not spy.is_cleared):
            raise Untraceable("it reads or adds to the losses that an earlier call has left in `model.losses`")
        cleared = [spy for spy in self._spies if spy.is_cleared]
        return _WithLosses(returned, cleared) if cleared else Result(returned)


class _WithLosses(Result):
    """The new losses follow the tensors that the call returns."""

    def __init__(self, returned: Any, cleared: Sequence[_Spy]) -> None:
        super().__init__(returned)
        self._count = len(super().tensors())
        self._cleared = [spy.original for spy in cleared]
        self._owners = [spy.original for spy in cleared for _ in spy]
        self._losses = Result([loss for spy in cleared for loss in spy])
        self.outline = self.outline, self._losses.outline, [*map(id, self._cleared)], [*map(id, self._owners)]

    def tensors(self) -> list[Any]:
        return super().tensors() + self._losses.tensors()

    def pack(self, tensors: Sequence[Eager]) -> Any:
        for losses in filter(None, self._cleared):
            losses.clear()
        if self._owners:
            for losses, loss in zip(self._owners, self._losses.pack(tensors[self._count :]), strict=True):
                losses.append(loss)
        return super().pack(tensors[: self._count])
