"""Other values for a sample's tensors, in the same layouts."""

import contextlib
import math

import torch

# Their tensors are sorted, or hold offsets, lengths or pivots, so eager is undefined on another order.
ORDERED = (
    "searchsorted",
    "bucketize",
    "embedding_bag",
    "segment_reduce",
    "ctc",
    "lu_",
    "ldl_",
    "histogram",
    "multilabel_margin",
)


def is_ordered(name):
    return any(part in name.lower().replace("multilabelmargin", "multilabel_margin") for part in ORDERED)


def copy(tensor, values=None):
    """A tensor with storage of its own, and the same offset and strides."""
    if tensor.layout != torch.strided or tensor.is_conj():
        return tensor.clone()
    out = tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    if values is not None:
        with contextlib.suppress(RuntimeError):  # An expanded tensor keeps its values.
            out.copy_(values(tensor))
    return out


def fresh(name, tensors):
    """Candidates for a replay, from the most different to the least. Scaling and reversing keep most domains."""

    def scaled(tensor):
        return tensor * 0.875 if tensor.is_floating_point() else tensor

    if not is_ordered(name):
        yield [copy(tensor, lambda t: scaled(t).flip(list(range(t.dim())))) for tensor in tensors]
    yield [copy(tensor, scaled) for tensor in tensors]


def extremes(name, tensors, every_integer):
    """Versions with NaN, infinities or extreme integers. Integers after the first tensor are usually indices."""
    generator = torch.Generator().manual_seed(0)

    def sprinkled(tensor, choice):
        if tensor.is_floating_point():
            specials = [[math.nan], [math.inf], [-math.inf], [math.nan, math.inf, -math.inf, 0.0]][choice]
        else:
            limits = torch.iinfo(tensor.dtype)
            near = [min(value, limits.max) for value in (2**24 - 1, 2**24 + 1)]
            # Eager itself crashes on the least integer divided by -1.
            least = limits.min + (name == "div.trunc_rounding")
            specials = [[near[0], max(-near[0], limits.min), 0], near, [limits.max], [least]][choice]
        flat = tensor.flatten().clone()
        places = torch.randperm(len(flat), generator=generator)[: max(1, min(len(flat) // 3, 4))]
        for turn, place in enumerate(places):
            flat[place] = specials[turn % len(specials)]
        return flat.view(tensor.shape)

    def takes_extremes(position, tensor):
        if tensor.dtype == torch.bool or tensor.is_complex() or is_ordered(name):
            return False
        return tensor.is_floating_point() or position == 0 or every_integer

    targets = [position for position, tensor in enumerate(tensors) if takes_extremes(position, tensor)]
    for choice in range(4 if targets else 0):
        yield [copy(t, (lambda t, c=choice: sprinkled(t, c)) if i in targets else None) for i, t in enumerate(tensors)]


def zeros(tensors):
    return [copy(t, torch.zeros_like if i == 0 or t.is_floating_point() else None) for i, t in enumerate(tensors)]
