"""Catches the uses of a tensor that never reach the dispatcher."""

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch.ops import skips_autograd
from ovbridge._torch.origins import is_library_file
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.tensors import tensors_in, torch_c

_MEMORY = ("the model's code reaches into a tensor's memory", "compute with PyTorch ops")
_GRADIENTS = ("the model's code works with gradients itself", "do that outside the compiled call")
_REFUSED = {
    **dict.fromkeys(("numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage"), _MEMORY),
    **dict.fromkeys(("__reduce_ex__", "__deepcopy__", "share_memory_", "apply_", "map_", "map2_"), _MEMORY),
    **dict.fromkeys(("backward", "grad", "register_hook", "retain_grad"), _GRADIENTS),
    "__repr__": ("the model's code formats a tensor's values", "remove the printing"),
    "data=": ("the model's code rebinds a tensor's data", "use copy_()"),
    "grad=": _GRADIENTS,
    "_version": ("the model's code counts the writes to a tensor", "do without that"),
}
# These call `item()`, which the dispatcher sees unless a constructor such as `torch.Tensor([x])` has switched it off.
_CONVERSIONS = frozenset({"__float__", "__int__", "__index__", "__bool__", "__complex__", "__format__"})
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_INDEXING = frozenset({"__getitem__", "__setitem__"})
_SHORTEST_INDEX_LIST = 32  # As an index, a shorter list of tensors counts as a tuple.
# Composite ops that read an argument's values themselves: its position and its keyword.
_READ_ARGUMENTS = {
    "tolist": (0, "self"),
    "tensor_split": (1, "tensor_indices_or_sections"),
    "tensordot": (2, "dims"),
    "_pad_packed_sequence": (1, "batch_sizes"),
    "_pack_padded_sequence": (1, "lengths"),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), (1, "batch_sizes")),
}


def _name_of(function: Any) -> str:
    """The name of a function or of a property. That of a property that is being set ends in `=`."""
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(function.__self__, "__name__", "") + ("=" if name == "__set__" else "")
    return name.partition(".")[0]


def _is_foreign(function: Any) -> bool:
    """Whether a function that defers to function modes may be written by someone other than PyTorch."""
    if isinstance(function, types.FunctionType):
        return not is_library_file(function.__code__.co_filename)
    return isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))


class HostReads:
    """A torch function mode that tells a recorder what it would otherwise take for constants."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.asked_about_gradients: dict[int, Tensor] = {}  # Tensors of the model whose `requires_grad` was read.

    @contextmanager
    def watching(self) -> Iterator[None]:
        torch_c._push_on_torch_function_stack(self)
        try:
            yield
        finally:
            torch_c._pop_torch_function_stack()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        classes: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        recorder = self._recorder
        if recorder.problem or recorder.busy:
            return function(*args, **kwargs)
        name = _name_of(function)
        if name in _REFUSED:
            recorder.give_up(name.rstrip("="), *_REFUSED[name])
        elif name == "requires_grad" and id(args[0]) in recorder.snapshot.objects:
            self.asked_about_gradients[id(args[0])] = args[0]
        for tensor in self._read_by(name, args, kwargs):
            recorder.read(name, tensor)
        if skips_autograd(name, args, kwargs):
            with torch_c._AutoDispatchBelowAutograd():
                return function(*args, **kwargs)
        ops_before = recorder.op_count
        recorder.torch_function, recorder.is_function_foreign = name, _is_foreign(function)
        try:
            result = function(*args, **kwargs)
        finally:
            recorder.torch_function, recorder.is_function_foreign = "", False
        if name in _CONVERSIONS and recorder.op_count == ops_before:
            recorder.read(name, args[0])
        return result

    @staticmethod
    def _read_by(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        if name in _CONSTRUCTORS:
            return tensors_in([data for data in (*args, *kwargs.values()) if isinstance(data, (list, tuple))])
        if name in _INDEXING:
            # A list inside an index becomes a tensor, as it would in `torch.tensor`.
            parts = args[1] if isinstance(args[1], (tuple, list)) else ()
            if isinstance(parts, list) and len(parts) >= _SHORTEST_INDEX_LIST:
                return tensors_in(parts)
            return tensors_in([part for part in parts if isinstance(part, (list, tuple))])
        if name in _READ_ARGUMENTS:
            position, keyword = _READ_ARGUMENTS[name]
            value = args[position] if position < len(args) else kwargs.get(keyword)
            return [value] if isinstance(value, Tensor) and (name == "tolist" or value.dtype == torch.int64) else []
        return []
