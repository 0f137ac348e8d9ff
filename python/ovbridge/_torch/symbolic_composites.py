"""Stand-ins for the composite ops whose kernels in C++ reject symbolic sizes, or guard on them for no good reason.

Each calls the ops that the kernel would call, or returns NotImplemented to leave the case to it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.utils._mode_utils import no_dispatch

from ovbridge._torch.symbolic_rules import RESIZES
from ovbridge._torch.symbolic_tensors import shadow

aten = torch.ops.aten


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    with no_dispatch():
        tensors = [shadow(tensor) for tensor in (query, key, value, attn_mask)]
        backend = aten._fused_sdp_choice(*tensors, dropout_p, is_causal, enable_gqa=enable_gqa)
    if backend != SDPBackend.FLASH_ATTENTION.value:
        return NotImplemented
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        kept, masked = (torch.scalar_tensor(score, dtype=query.dtype) for score in (0.0, -torch.inf))
        attn_mask = torch.where(attn_mask, kept, masked)
    flash = aten._scaled_dot_product_flash_attention_for_cpu
    return flash(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)[0]


def _resize(op: Any, x: Tensor, sizes: Sequence[int] | None, *rest: Any) -> Any:
    *corners, scales = rest
    if sizes is None:
        sizes = [math.trunc(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    return op(x, sizes, *corners, *(scales or ()))


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten.matmul.default: aten.matmul.default.decompose,
    aten.scaled_dot_product_attention.default: _attention,
    **{getattr(aten, name).vec: partial(_resize, getattr(aten, name).default) for name in RESIZES},
}
