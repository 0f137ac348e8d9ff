"""What the recorder and the replay need to know about each op, and how its arguments are written in JSON."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ovbridge._native import lib
from ovbridge._torch.tensors import DTYPE_NUMBERS, tensors_in, torch_c

_ENUM_NUMBERS: dict[Any, int] = {
    **DTYPE_NUMBERS,
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}
_COMPOSITE = torch_c.DispatchKey.CompositeImplicitAutograd
_PRIMITIVE = torch_c.DispatchKey.CompositeExplicitAutograd

# The core turns these into checks.
_CHECKS = frozenset({"aten::_local_scalar_dense", "aten::equal", "aten::is_nonzero"})
# These answer from sizes and types alone.
_QUERIES = frozenset(
    {"aten::is_same_size", "aten::is_pinned", "aten::_fused_sdp_choice", "aten::dense_dim", "aten::sparse_dim"}
)
# Taken apart, these would be a dozen ops for each step of time.
_RECURRENT = frozenset({"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"})
# Under a dispatch mode these would compute the vectors too, and fail on values that eager accepts.
_SPECTRA = frozenset({"aten::linalg_svdvals", "aten::linalg_eigvals", "aten::linalg_eigvalsh"})
# Their schemas do not say that they write the running statistics in training mode.
_BATCH_NORMS = frozenset({"aten::native_batch_norm", "aten::batch_norm_update_stats"})


class Op:
    """One overload of an op."""

    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.overload = overload
        self.name: str = schema.name
        self.overload_name: str = schema.overload_name
        self.defaults: dict[str, Any] = {each.name: each.default_value for each in schema.arguments}
        self._writes = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        self.is_primitive = overload.namespace == "prims"
        self.is_custom = overload.namespace != "aten" and not lib.ovb_has_lowering(self.name.encode())
        self.is_random = torch.Tag.nondeterministic_seeded in overload.tags
        self.varies = torch.Tag.dynamic_output_shape in overload.tags or self.is_custom
        self.is_composite = (
            not self.is_custom
            and self.name not in _CHECKS
            and (
                torch_c._dispatch_has_kernel_for_dispatch_key(overload.name(), _COMPOSITE)
                and not torch_c._dispatch_has_kernel_for_dispatch_key(overload.name(), torch_c.DispatchKey.CPU)
            )
        )
        self.is_query = self.name in _QUERIES or overload.namespace in ("profiler", "prim")
        self.returns_host_values = self.name not in _CHECKS and any(
            "Tensor" not in str(each.type) for each in schema.returns
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument by name, in the schema's order."""
        return {**self.defaults, **dict(zip(self.defaults, args, strict=False)), **kwargs}

    def writes(self, arguments: Mapping[str, Any]) -> list[str]:
        if self.name in _BATCH_NORMS and arguments.get("training", True):
            return [name for name in ("running_mean", "running_var") if arguments[name] is not None]
        return self._writes

    def run_composite(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the kernel that eager runs, which calls other ops."""
        return self.overload._op_dk(_PRIMITIVE if self.is_primitive else _COMPOSITE, *args, **kwargs)

    @cached_property
    def decomposition(self) -> Callable[..., Any] | None:
        """PyTorch's definition of an op that has no lowering, in terms of other ops. It writes to nothing."""
        if self.is_custom or self.is_random or self.overload.is_view or self.name in _CHECKS:
            return None
        if lib.ovb_has_lowering(self.name.encode()):
            return None
        if not self._writes:
            return decomposition_table.get(self.overload)
        functional = getattr(torch.ops.aten, self.name.removeprefix("aten::").removesuffix("_"), None)
        variant: Any = getattr(functional, self.overload_name or "default", None)
        return decomposition_table.get(variant) if self._writes == ["self"] and variant is not self.overload else None


op_of = lru_cache(maxsize=4096)(Op)


def is_recorded_whole(name: str, args: Sequence[Any]) -> bool:
    """Whether a call of a composite op is best recorded as one op, and not taken apart."""
    if name in _RECURRENT:
        is_plain = len(args) == 9 and isinstance(args[3], bool) and not (args[5] and args[6])  # Unpacked, no dropout.
        return is_plain and not torch.is_autocast_enabled("cpu") and not _needs_autograd(args)
    # The other two fill a tensor with lengths through a pointer, which no mode sees.
    return (name in _SPECTRA or name in ("aten::ctc_loss", "aten::_pad_packed_sequence")) and not _needs_autograd(args)


def skips_autograd(function_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether to run a function of PyTorch below autograd, where the ops that are recorded whole arrive whole."""
    if function_name.startswith("linalg_") or function_name in ("norm", "nuclear_norm"):
        return not _needs_autograd([*args, *kwargs.values()])
    return is_recorded_whole(f"aten::{function_name}", args)


def _needs_autograd(args: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(args))


def find_overload(name: str, overload_name: str) -> Any:
    namespace, _, short_name = name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), short_name), overload_name or "default")


def encode_constant(value: object, host_values: dict[str, object]) -> object:
    """An argument that holds no tensor. One that only the host understands is added to `host_values`."""
    if value is None or isinstance(value, (bool, str)) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)) and value in _ENUM_NUMBERS:
        return _ENUM_NUMBERS[value]
    host_values[repr(value)] = value
    return {"host": repr(value)}


def decode(value: Any, slots: Sequence[Tensor | None], sizes: Sequence[int], host_values: Mapping[str, object]) -> Any:
    """An argument of a plan's step."""
    if type(value) is list:
        return [decode(item, slots, sizes, host_values) for item in value]
    if type(value) is not dict:
        return value
    if "tensor" in value:
        return slots[value["tensor"]]
    if "size" in value:
        return sizes[value["size"]]
    return float(value["float"]) if "float" in value else host_values[value["host"]]
