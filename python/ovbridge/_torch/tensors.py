"""Describes tensors to the core. Nothing here clears a copy-on-write mark, as `data_ptr()` would."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ovbridge._native import MAX_RANK, ffi, lib, pack_tensor, raise_if_set, tensor_array

# PyTorch's private bindings, which have no complete type stubs.
torch_c: Any = torch._C

DTYPES: dict[int, torch.dtype] = {
    getattr(lib, name): getattr(torch, name.removeprefix("OVB_DTYPE_").lower())
    for name in dir(lib)
    if name.startswith("OVB_DTYPE_")
}
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

# As `torch.empty_strided` on the CPU, without the dispatcher.
allocate: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor] = torch_c._dynamo.guards._empty_strided_cpu
storage_id: Callable[[Tensor], int] = torch_c._storage_id
_storage_address: Callable[[Tensor], int] = torch_c._data_address


def oddity(tensor: Tensor) -> str | None:
    """What keeps the core from reading a tensor, if anything does."""
    if type(tensor) not in PLAIN_TENSORS:
        return f"a tensor of class {type(tensor).__name__}"
    if not tensor.is_cpu:
        return f"a tensor on device {tensor.device}"
    if tensor.is_nested:
        return "a nested tensor"
    if tensor.layout is not torch.strided:
        return f"a tensor with layout {tensor.layout}"
    if tensor.dtype not in DTYPE_NUMBERS:
        return f"a tensor of type {tensor.dtype}"
    if tensor.is_conj() or tensor.is_neg():
        return "a lazily conjugated or negated tensor"
    if tensor.ndim > MAX_RANK:
        return f"a tensor of more than {MAX_RANK} dimensions"
    if tensor.has_names():
        return "a tensor with named dimensions"
    if not torch_c._has_storage(tensor) or (not _storage_address(tensor) and tensor.numel()):
        return "a tensor without memory of its own"
    return None


def address(tensor: Tensor) -> int:
    """Where the first element is."""
    offset: Any = tensor.storage_offset()
    return _storage_address(tensor) + (offset and offset * tensor.itemsize)  # type: ignore[no-any-return]


def pack(tensor: Tensor) -> bytes:
    """An `ovb_tensor` that borrows the tensor's memory."""
    offset: Any = tensor.storage_offset()
    dtype = DTYPE_NUMBERS[tensor.dtype]
    return pack_tensor(tensor._cdata, storage_id(tensor), address(tensor), offset, dtype, tensor.shape, tensor.stride())


def describe(tensors: Iterable[Tensor]) -> Any:
    """An `ovb_tensor[]` that borrows the tensors' memory."""
    return tensor_array([pack(tensor) for tensor in tensors])


def digest(tensor: Tensor) -> int:
    """A hash of a tensor's type, sizes and values."""
    out = ffi.new("uint64_t*")
    raise_if_set(lib.ovb_tensor_digest(describe([tensor]), out))
    return int(out[0])


def geometry(tensor: Tensor) -> tuple[object, ...]:
    """All that code can learn about a plain tensor without reading its values."""
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.device


def placement(tensor: Tensor) -> tuple[int, int]:
    """Which memory a plain tensor looks at."""
    return storage_id(tensor), int(tensor.storage_offset())


def tensors_in(value: object) -> list[Tensor]:
    """The tensors among an op's arguments or results, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def copy_of_storage(tensor: Tensor) -> torch.UntypedStorage:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone().untyped_storage()


def view_like(tensor: Tensor, storage: torch.UntypedStorage) -> Tensor:
    """A tensor that lies in `storage` as `tensor` lies in its own."""
    return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def layout_check(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """A quick test for as many distinct tensors, of the same classes, dispatch keys, dtypes, sizes and strides."""
    guards = torch_c._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check  # type: ignore[no-any-return]
