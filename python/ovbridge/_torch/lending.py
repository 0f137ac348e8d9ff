"""Keeps ops that only read a weight from clearing its mark.

libtorch clears a copy-on-write mark without a lock, so two threads that did so at once would free it twice. These ops
ask for the writable address of what they read, so they are lent the memory in storages of their own.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch.tensors import oddity, torch_c, view_like

_CARELESS_READERS = ("mkldnn_rnn_layer", "_weight_norm_interface")
_BACKENDS = torch_c._dispatch_keyset_full_after(torch_c.DispatchKey.BackendSelect)
_library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def _lent(value: object) -> object:
    if not isinstance(value, Tensor) or oddity(value):
        return value
    size = value.untyped_storage().nbytes()
    return view_like(
        value, torch_c._construct_storage_from_data_pointer(torch_c._data_address(value), value.device, size)
    )


def _read(op: Any, keys: Any, /, *args: object, **kwargs: object) -> Any:
    with torch_c.DisableTorchFunction():
        return op.redispatch(keys & _BACKENDS, *map(_lent, args), **kwargs)


def lend_to_careless_readers() -> None:
    for name in _CARELESS_READERS:
        # Where C# runs in this process, its tap may have come first.
        if not torch_c._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "BackendSelect"):
            _library.impl(
                name, partial(_read, getattr(torch.ops.aten, name).default), "BackendSelect", with_keyset=True
            )
