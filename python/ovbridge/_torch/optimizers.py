"""Has the core clip gradients and update weights in place of SGD, Adam and AdamW, on the optimizer's own state."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._torch.tensors import PLAIN_TENSORS, layout_check, torch_c

# The two halves of `ovb_update`.
_pack_settings = struct.Struct("2q6d").pack
# By the number of keys of the state: none, SGD's momentum, Adam's and AMSGrad's. What a rule lacks is null.
_PACK_WEIGHT = {
    count: struct.Struct(fields).pack for count, fields in {0: "q2P40x", 1: "q3P32x", 3: "q4P8xP8x", 4: "q6P8x"}.items()
}
_DOUBLE = ffi.typeof("double*")
_UPDATES = ffi.typeof("ovb_update[]")
_FUSED = (SGD, Adam, AdamW)


def zero_grad(optimizer: Optimizer) -> None:
    if type(optimizer) not in _FUSED:
        optimizer.zero_grad()
        return
    for group in optimizer.param_groups:  # The method's own wrappers take as long as a small step does.
        for weight in group["params"]:
            weight.grad = None


def clip(optimizer: Optimizer, max_norm: float | None) -> Tensor | None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return None if max_norm is None else torch.nn.utils.clip_grad_norm_(weights, max_norm)


class Updater:
    """Does what `clip_grad_norm_` and `optimizer.step()` do."""

    def __init__(self, optimizer: Optimizer, max_norm: float | None) -> None:
        self._optimizer, self._max_norm = optimizer, max_norm
        self._known_layouts: dict[tuple[int, int], Callable[..., bool]] = {}  # By a weight's id and count of tensors.

    def update(self, may_fuse: bool) -> Tensor | None:
        """Return the norm before clipping, if there is a limit."""
        optimizer, max_norm = self._optimizer, self._max_norm
        if not may_fuse or (fused := self._describe()) is None:
            total = clip(optimizer, max_norm)
            optimizer.step()
            return total
        packed, written = fused
        updates, norm = ffi.from_buffer(_UPDATES, packed), ffi.new(_DOUBLE)
        limit = -1 if max_norm is None else max_norm
        raise_if_set(lib.ovb_update_weights(updates, len(updates), limit, torch.get_num_threads(), norm))
        torch_c._increment_version(written)
        vars(optimizer)["_opt_called"] = True  # A scheduler warns if it steps first.
        return None if max_norm is None else torch.scalar_tensor(norm[0])

    def _describe(self) -> tuple[bytes, list[Tensor]] | None:
        """An `ovb_update[]` and the weights in it, or None if the optimizer has to run itself."""
        optimizer = self._optimizer
        if not _is_plain(optimizer):
            return None
        parts: list[bytes] = []
        weights: dict[int, Tensor] = {}
        for group in optimizer.param_groups:
            if group["differentiable"] or group.get("capturable"):
                return None
            settings, keys = _settings(optimizer, group)
            pack = _PACK_WEIGHT[len(keys)]
            for weight in group["params"]:
                if (gradient := weight.grad) is None:
                    continue
                tensors = (weight, gradient, *map(optimizer.state.get(weight, {}).get, keys))
                is_known = self._known_layouts.get(key := (id(weight), len(tensors)))
                if not (is_known and is_known(*tensors)):
                    if not _lie_alike(tensors, keys):
                        return None
                    self._known_layouts[key] = layout_check(tensors)
                # Asking for the address is also what tells a plan that has folded this weight.
                addresses = [*map(Tensor.data_ptr, tensors)]
                if addresses[0] in weights:  # The updates would have to follow each other.
                    return None
                weights[addresses[0]] = weight
                parts += settings, pack(weight.numel(), *addresses)
        return b"".join(parts), [*weights.values()]


def _is_plain(optimizer: Optimizer) -> bool:
    """Whether nothing but the textbook update would run in `step`."""
    own_step = vars(optimizer).get("step")
    return (
        type(optimizer) in _FUSED
        and (own_step is None or hasattr(own_step, "_wrapped_by_lr_sched"))
        and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        and not (_global_optimizer_pre_hooks or _global_optimizer_post_hooks)
    )


def _settings(optimizer: Optimizer, group: Mapping[str, Any]) -> tuple[bytes, tuple[str, ...]]:
    """A group's half of `ovb_update`, and the keys of the state that it takes, in their order there."""
    common = group["maximize"], group["lr"], group["weight_decay"]
    if isinstance(optimizer, SGD):
        rule = lib.OVB_RULE_NESTEROV if group["nesterov"] else lib.OVB_RULE_SGD
        keys: tuple[str, ...] = ("momentum_buffer",) if group["momentum"] else ()
        return _pack_settings(rule, *common, group["momentum"], group["dampening"], 0, 0), keys
    rule = lib.OVB_RULE_ADAMW if group["decoupled_weight_decay"] else lib.OVB_RULE_ADAM
    keys = (
        ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step") if group["amsgrad"] else ("exp_avg", "exp_avg_sq", "step")
    )
    return _pack_settings(rule, *common, group["betas"][0], 0, group["betas"][1], group["eps"]), keys


def _layout(tensor: Any) -> object:
    """Equal for float32 tensors whose elements lie alike, and None for anything else."""
    if type(tensor) not in PLAIN_TENSORS or tensor.dtype is not torch.float32 or not tensor.is_cpu:
        return None
    if tensor.layout is not torch.strided:
        return None
    if tensor.is_contiguous():
        return tensor.shape
    order = tensor.dim_order()
    return (tensor.shape, order) if tensor.permute(order).is_contiguous() else None


def _lie_alike(tensors: Sequence[Any], keys: Sequence[str]) -> bool:
    """`tensors` are a weight, its gradient, and its state under `keys`."""
    layout = _layout(tensors[0])
    wanted = [layout, layout, *(() if key == "step" else layout for key in keys)]
    return layout is not None and [*map(_layout, tensors)] == wanted
