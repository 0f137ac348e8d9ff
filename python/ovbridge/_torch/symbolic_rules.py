"""The sizes of results, for the ops whose rule in PyTorch is missing, guards too much or guards too little.

A rule takes the op's arguments by name and gives the sizes of each result. It may take static sizes on trust, because
the real op has just accepted them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ovbridge._torch.symbolic_sizes import Size, is_symbolic, require, smaller, traced_value

type Shapes = list[Sequence[Size]]


def _convolution(*, input: Tensor, weight: Tensor, transposed: bool, groups: int, **window: Any) -> Shapes:
    require(input.shape[1] == (weight.shape[0] if transposed else weight.shape[1] * groups))
    sizes = [input.shape[0], weight.shape[1] * groups if transposed else weight.shape[0]]
    for axis, (size, kernel) in enumerate(zip(input.shape[2:], weight.shape[2:], strict=True)):
        stride, padding, dilation = (_along(window[key], axis) for key in ("stride", "padding", "dilation"))
        overhang = dilation * (kernel - 1) + 1 - 2 * padding
        if transposed:
            sizes.append((size - 1) * stride + overhang + _along(window["output_padding"], axis))
        else:
            sizes.append((size - overhang) // stride + 1)
    return [sizes]


def _pooling(rank: int, results: int) -> Callable[..., Shapes]:
    def rule(*, self: Tensor, kernel_size: Sequence[int], ceil_mode: bool, **window: Any) -> Shapes:
        sizes: list[Size] = list(self.shape[:-rank])
        for axis, size in enumerate(self.shape[-rank:]):
            stride, padding = _along(window["stride"] or kernel_size, axis), _along(window["padding"], axis)
            kernel, dilation = _along(kernel_size, axis), _along(window.get("dilation", [1]), axis)
            # Below these sizes a window can hold nothing but padding, and avg_pool3d refuses its input.
            require(size >= (kernel if rank == 3 and results == 1 else dilation))
            room = size + 2 * padding - dilation * (kernel - 1) - 1
            if ceil_mode:  # The last window must still start inside the input.
                sizes.append(smaller((room + stride - 1) // stride, (size + padding - 1) // stride) + 1)
            else:
                sizes.append(room // stride + 1)
        return [sizes] * results

    return rule


def _resized(*, self: Tensor, output_size: Sequence[Size], **_: Any) -> Shapes:
    return [[*self.shape[:2], *output_size]]


def _attention(*, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, **_: Any) -> Shapes:
    _require_equal(key.shape, value.shape)
    _require_equal(query.shape[::3], key.shape[::3])
    require(query.shape[1] % key.shape[1] == 0)
    if attn_mask is not None:
        _require_broadcast(attn_mask.shape, (*query.shape[:3], key.shape[2]))
    return [query.shape, query.shape[:3]]


def _encoder_layer(*, src: Tensor, embed_dim: int, mask: Tensor | None, mask_type: int | None, **rest: Any) -> Shapes:
    batch, length, width = src.shape
    require(width == embed_dim)
    _require_mask(mask, mask_type, (batch, rest["num_heads"], length, length))
    return [src.shape]


def _multi_head_attention(*, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **rest: Any) -> Shapes:
    batch, length, width = query.shape
    require(width == rest["embed_dim"])
    _require_equal(query.shape, key.shape)
    _require_equal(query.shape, value.shape)
    scores = (batch, rest["num_head"], length, length)
    _require_mask(mask, rest["mask_type"], scores)
    weights = (batch, length, length) if rest["average_attn_weights"] else scores
    return [query.shape, weights] if rest["need_weights"] else [query.shape]


def _recurrent(*, input: Tensor, hx: Any, bidirectional: bool, batch_first: bool, **_: Any) -> Shapes:
    states = [hx] if isinstance(hx, Tensor) else hx
    for state in states:
        require(state.shape[1] == input.shape[0 if batch_first else 1])
    return [(*input.shape[:2], states[0].shape[2] * (1 + bidirectional)), *(state.shape for state in states)]


def elementwise_write(*, self: Tensor, **operands: Any) -> Shapes:
    """The rule for an in-place op whose operands broadcast to its target."""
    for operand in operands.values():
        if isinstance(operand, Tensor):
            _require_broadcast(operand.shape, self.shape)
    return [self.shape]


def require_same_matches(tensors: Sequence[Tensor]) -> None:
    """Keep the sizes equal that an op's tensors have in common, since many of PyTorch's rules check none of them."""
    for first, second in itertools.permutations(tensors, 2):
        for size in filter(is_symbolic, first.shape if second.dim() else ()):
            matches = [other for other in second.shape if traced_value(other) == traced_value(size)]
            if not matches or any(statically_known_true(size == other) for other in matches):
                continue
            # A size of 1 may be there to match or to broadcast.
            require(size == (1 if traced_value(size) == 1 else max(matches, key=is_symbolic)))


def _require_broadcast(sizes: Sequence[Size], targets: Sequence[Size]) -> None:
    for size, target in zip(reversed(sizes), reversed(targets), strict=False):
        if is_symbolic(size) or size != 1:
            require(size == (target if traced_value(size) == traced_value(target) else 1))


def _require_mask(mask: Tensor | None, kind: int | None, scores: Sequence[Size]) -> None:
    if mask is not None:
        _require_equal(mask.shape, scores if mask.dim() == len(scores) else scores[2:] if kind == 0 else scores[::3])


def _require_equal(sizes: Sequence[Size], others: Sequence[Size]) -> None:
    for size, other in zip(sizes, others, strict=True):
        require(size == other)


def _along(values: Sequence[int], axis: int) -> int:
    return values[axis if len(values) > 1 else 0]


RESIZES = (
    *(f"upsample_{mode}" for mode in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d")),
    *(f"_upsample_{mode}" for mode in ("nearest_exact1d", "nearest_exact2d", "nearest_exact3d")),
    *("upsample_bicubic2d", "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa"),
)

SIZE_RULES: dict[str, Callable[..., Shapes]] = {
    "aten::_native_multi_head_attention": _multi_head_attention,
    "aten::_scaled_dot_product_flash_attention_for_cpu": _attention,
    "aten::_transformer_encoder_layer_fwd": _encoder_layer,
    "aten::avg_pool2d": _pooling(rank=2, results=1),
    "aten::avg_pool3d": _pooling(rank=3, results=1),
    "aten::convolution": _convolution,
    "aten::max_pool2d_with_indices": _pooling(rank=2, results=2),
    "aten::max_pool3d_with_indices": _pooling(rank=3, results=2),
    "aten::copy_": elementwise_write,
    **{f"aten::{name}": _recurrent for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")},
    **{f"aten::{name}": _resized for name in RESIZES},
}
