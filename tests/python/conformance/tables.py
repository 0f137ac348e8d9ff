"""PyTorch's tables, as functions of tensors. Importing them changes global settings, so only workers do."""

import random
import sys
import types
import unittest
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

# The tables import expecttest, which conda-forge lacks, for a base class alone.
sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))

from torch.testing._internal import common_methods_invocations, common_modules  # noqa: E402
from torch.testing._internal.opinfo.core import BinaryUfuncInfo  # noqa: E402

# The suite seeds each call itself, from outside the compiled function.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

OPS = {info.full_name: info for info in common_methods_invocations.op_db}
MODULES = {info.name: info for info in common_modules.module_db}


class Sample(NamedTuple):
    number: int
    function: Callable
    tensors: list[torch.Tensor]
    text: str
    differentiable: list[bool]
    well_defined: Callable
    """The part of a result that has unique gradients, which singular vectors have only up to their signs."""


def names(dtype):
    """The entries that eager supports in `dtype` on a CPU."""
    ops = [name for name, info in OPS.items() if dtype in info.supported_dtypes("cpu")]
    return ops + [name for name, info in MODULES.items() if dtype in info.dtypes]


def differentiable_names():
    ops = [(name, info) for name, info in OPS.items() if info.supports_autograd]
    return [name for name, info in ops if torch.float32 in info.supported_backward_dtypes("cpu")]


def is_binary(name):
    # Eager takes a step for each degree of a polynomial, so an extreme one would not end.
    return isinstance(OPS.get(name), BinaryUfuncInfo) and "polynomial" not in name


def is_uninitialised(name):
    return "empty" in name or name.startswith("resize_")


def samples(name, dtype, limit, requires_grad=False):
    """A fixed choice of at most `limit` samples, and how many there are in all."""
    torch.manual_seed(0)
    random.seed(0)
    if name in OPS:
        found, make = list(OPS[name].sample_inputs("cpu", dtype, requires_grad)), _op_call
    else:
        info = MODULES[name]
        found = list(info.module_inputs_func(info, device="cpu", dtype=dtype, requires_grad=False, training=False))
        found, make = [item for item in found if item.forward_input is not None], _module_call
    chosen = random.Random(name).sample(range(len(found)), len(found))[:limit]
    return [_sample(index, found[index], *make(name, found[index], dtype)) for index in chosen], len(found)


def _op_call(name, item, dtype):
    return OPS[name].op, (item.input, *item.args), item.kwargs


def _module_call(name, item, dtype):
    module = MODULES[name].module_cls(*item.constructor_input.args, **item.constructor_input.kwargs)
    module.to(dtype).eval()
    for key, tensor in module.state_dict().items():
        # Fresh statistics and biases are zeros and ones, which would hide a lowering that ignores them.
        if tensor.is_floating_point() and key != "_random_samples" and not torch.nn.parameter.is_lazy(tensor):
            tensor.add_(torch.rand_like(tensor), alpha=0.1)
    return module, item.forward_input.args, item.forward_input.kwargs


def _sample(index, item, target, args, kwargs):
    leaves, structure = pytree.tree_flatten((args, kwargs), is_leaf=lambda leaf: isinstance(leaf, torch.Size))
    tensors = [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    others = {position: leaf for position, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)}
    count = len(leaves)

    def function(*inputs):
        given = iter(inputs)
        args, kwargs = pytree.tree_unflatten(
            [others[i] if i in others else next(given) for i in range(count)], structure
        )
        return target(*args, **kwargs)

    text = pytree.tree_map_only(torch.Tensor, lambda t: f"{str(t.dtype)[6:]}{list(t.shape)}", (args, kwargs))
    flags = [leaf.requires_grad for leaf in leaves if isinstance(leaf, torch.Tensor)]
    well_defined = getattr(item, "output_process_fn_grad", lambda result: result)
    return Sample(index, function, tensors, str(text).replace("'", ""), flags, well_defined)
