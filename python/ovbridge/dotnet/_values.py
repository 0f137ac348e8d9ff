"""Passes values between the languages. A tensor on either side is a handle to the same tensor of libtorch."""

import ctypes
import functools
import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from ovbridge._torch.tensors import torch_c
from ovbridge.dotnet._assemblies import system

_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def sharp() -> Any:
    """TorchSharp's class `torch`."""
    return importlib.import_module("TorchSharp").torch


@contextmanager
def dispose_scope() -> Iterator[None]:
    """Free the handles that C# makes meanwhile. Its collector would be late, as it does not see their memory."""
    scope = sharp().NewDisposeScope()
    try:
        yield
    finally:
        scope.Dispose()


def to_dotnet(value: Any) -> Any:
    """Tensors, and tuples, lists and mappings of them. pythonnet converts the rest."""
    tensor = sharp().Tensor
    if isinstance(value, torch.Tensor):
        handle = _address(torch_c._aoti.unsafe_alloc_void_ptr_from_tensor(value), None)
        return tensor.UnsafeCreateTensor(system().IntPtr(system().Int64(handle)))
    if isinstance(value, Mapping) and all(map(torch.is_tensor, value.values())):
        tensors = system("Collections.Generic").Dictionary[str, tensor]()
        for name, item in value.items():
            tensors[name] = to_dotnet(item)
        return tensors
    if isinstance(value, (tuple, list)) and value and all(map(torch.is_tensor, value)):
        items = list(map(to_dotnet, value))
        if isinstance(value, list):
            return system().Array[tensor](items)
        return system().ValueTuple[(tensor,) * len(items)](*items)
    return value


def to_python(value: Any) -> Any:
    """Tuples, collections and records are rebuilt around PyTorch's tensors, so they outlive the dispose scope."""
    if not isinstance(value, system().Object):
        return value
    value = getattr(value, "__raw_implementation__", value)  # pythonnet shows an interface as only that.
    kind = value.GetType()
    if isinstance(value, sharp().Tensor):
        return None if value.IsInvalid else _tensor_at(value.Handle.ToInt64())
    if kind.GetInterface("ITuple"):
        items = system("Runtime.CompilerServices").ITuple(value)
        return tuple(to_python(items.get_Item(i)) for i in range(items.Length))
    if kind.GetInterface("IDictionary"):
        return {pair.Key: to_python(pair.Value) for pair in value}
    if kind.GetInterface("IEnumerable"):
        return list(map(to_python, value))
    if kind.IsEnum or (kind.Namespace or "").partition(".")[0] in ("System", "TorchSharp"):
        return value
    flags = system("Reflection").BindingFlags
    public = flags.Public | flags.Instance
    fields = [*kind.GetFields(public), *(each for each in kind.GetProperties(public) if not each.GetIndexParameters())]
    return SimpleNamespace(**{field.Name: to_python(field.GetValue(value)) for field in fields})


def _tensor_at(handle: int) -> torch.Tensor:
    # Despite its name, this copies the handle and leaves it to its owner.
    tensor: torch.Tensor = torch_c._aoti.alloc_tensor_by_stealing_from_void_ptr(_capsule(handle, None, None))
    return tensor
