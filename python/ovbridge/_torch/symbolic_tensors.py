"""Fake tensors that carry symbolic sizes, each with a real *shadow* that holds its values in the traced call."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_leaves, tree_map_only

from ovbridge._torch.ops import Op
from ovbridge._torch.symbolic_rules import SIZE_RULES, elementwise_write, require_same_matches
from ovbridge._torch.symbolic_sizes import Size, Symbols, is_symbolic, larger, require, smaller, traced_value
from ovbridge._torch.tensors import tensors_in

aten = torch.ops.aten

# Elsewhere PyTorch is told to take the general path wherever a size might be 1, so that one trace serves a batch of one
# too. These ops give other sizes on that path, so they must ask, which leaves a guard.
_SIZE_SENSITIVE = ("aten::select", "aten::slice", "aten::squeeze")
# PyTorch's rules for these, and for pointwise ops, are known to guard all that the kernels ask of their tensors' sizes.
_CHECKED = {
    *("addmm", "addmv", "baddbmm", "bmm", "mm", "mv", "cat", "stack", "masked_fill", "_prelu_kernel"),
    *("embedding", "gather", "grid_sampler_2d", "index", "index_select", "scatter", "scatter_add"),
    *("native_batch_norm", "native_group_norm", "native_layer_norm", "torchvision::roi_align"),
}


def size_oblivious(enabled: bool) -> Any:
    """A context in which PyTorch does, or does not, take the general path for a size that might be 1."""
    return shape_config.patch(backed_size_oblivious=enabled)  # type: ignore[attr-defined]


def shadow(value: Any) -> Any:
    """What a tensor or a number is in the traced call."""
    return value.real_tensor if isinstance(value, FakeTensor) else traced_value(value)


def symbolic_numbers(values: Any) -> list[Any]:
    """The symbolic numbers among nested arguments, and in the sizes of their tensors."""
    numbers = (n for leaf in tree_leaves(values) for n in (leaf.shape if isinstance(leaf, FakeTensor) else [leaf]))
    return [number for number in numbers if is_symbolic(number)]


class Fakes:
    """Makes fake tensors, and works out the symbolic sizes of an op's results."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._mode = FakeTensorMode(shape_env=symbols, allow_fallback_kernels=False)
        self._mode.cache_enabled = False  # Filling the cache guards on sizes.

    def wrap(self, real: Tensor, sizes: Sequence[Size] = ()) -> FakeTensor:
        """A fake that is laid out like a real tensor, with symbolic sizes if any are given."""
        layout = (sizes, _strides_like(real, sizes)) if any(map(is_symbolic, sizes)) else (real.shape, real.stride())
        with self._symbols.general_case():
            meta = torch.empty_strided(*layout, dtype=real.dtype, device="meta")
            return self._attach(FakeTensor(self._mode, meta, real.device), real)

    def results(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], reals: list[Tensor]) -> list[FakeTensor]:
        """Fakes for the real results of an op. Raises if its sizes cannot be worked out."""
        writes_elementwise = torch.Tag.pointwise in op.overload.tags and op.name.endswith("_")
        if rule := SIZE_RULES.get(op.name, elementwise_write if writes_elementwise else None):
            fakes = [self.wrap(*pair) for pair in zip(reals, rule(**op.bind(args, kwargs)), strict=True)]
        else:
            inferred: list[Any] = tensors_in(self.infer(op, args, kwargs))
            if torch.Tag.pointwise not in op.overload.tags and op.name.removeprefix("aten::") not in _CHECKED:
                require_same_matches(tensors_in([*args, *kwargs.values()]))
            fakes = [self._adopt(op, *pair) for pair in zip(inferred, reals, strict=True)]
        for fake, real in zip(fakes, reals, strict=True):
            if tuple(map(traced_value, fake.shape)) != real.shape:
                raise ValueError(f"Expected sizes {real.shape}, but worked out {fake.shape}.")
        return fakes

    def infer(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The op's results by PyTorch's own rule, without shadows."""
        args, kwargs = tree_map_only(Tensor, self._as_fake, (args, kwargs))
        with self._mode, enable_python_dispatcher(), size_oblivious(not op.name.startswith(_SIZE_SENSITIVE)):
            return _VIEWS.get(op.overload, op.overload)(*args, **kwargs)

    def _as_fake(self, tensor: Tensor) -> FakeTensor:
        return tensor if isinstance(tensor, FakeTensor) else self.wrap(tensor)

    def _adopt(self, op: Op, fake: FakeTensor, real: Tensor) -> FakeTensor:
        """Where PyTorch's rule and its kernel disagree on the layout of a new tensor, follow the kernel."""
        strides = zip(real.shape, real.stride(), map(traced_value, fake.stride()), strict=True)
        is_new = not op.overload.is_view and not op.overload._schema.is_mutable
        if is_new and any(size > 1 and actual != expected for size, actual, expected in strides):
            return self.wrap(real, fake.shape)
        with self._symbols.general_case():
            return self._attach(fake, real)

    @staticmethod
    def _attach(fake: FakeTensor, real: Tensor) -> FakeTensor:
        fake.real_tensor = real
        fake.is_contiguous()  # PyTorch keeps the answer. Asked outside the general case, it would guard on each size.
        return fake


def _strides_like(real: Tensor, sizes: Sequence[Size]) -> list[Size]:
    """Strides in the real tensor's order, with a gap wherever it has one. How wide a gap is matters to no rule."""
    strides: list[Size] = [0] * real.dim()
    step: Size = 1
    real_step = 1
    for dim in reversed(real.dim_order()):
        if real.shape[dim] > 1:
            if real.stride(dim) == 0:
                continue
            step += int(real.stride(dim) != real_step)
            real_step = real.stride(dim) * real.shape[dim]
        strides[dim], step = step, step * sizes[dim]
    return strides


def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1) -> Any:
    """Clamps constant bounds with min and max, where PyTorch's rule would guard on each."""
    if is_symbolic(start) or is_symbolic(end):
        return aten.slice.Tensor(x, dim, start, end, step)
    size = x.shape[dim]

    def clamp(bound: Size) -> Size:
        return larger(bound + size, 0) if bound < 0 else smaller(bound, size)

    first = clamp(start or 0)
    last = size if end is None or end == _NO_END else clamp(end)
    sizes: list[Size] = list(x.shape)
    strides: list[Size] = list(x.stride())
    sizes[dim] = (larger(last - first, 0) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(sizes, strides)


def _select(x: Tensor, dim: int, index: Size) -> Any:
    """Guards the bounds, which PyTorch's rule takes on trust."""
    require(index < x.shape[dim] if index >= 0 else -index <= x.shape[dim])
    return aten.select.int(x, dim, index)


_NO_END = 2**63 - 1
_VIEWS = {aten.slice.Tensor: _slice, aten.select.int: _select}
