"""TorchScript modules: what they hold, and a way to run them in which a trace sees every op.

A module's own executor fuses ops once it is warm, and fused kernels pass the dispatcher by. A trace therefore runs a
copy of the graph that is never optimised.
"""

import operator
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.jit import ScriptModule
from torch.jit._fuser import optimized_execution
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ovbridge._torch.nodes import Change, Place
from ovbridge._torch.script_graphs import traceable_graph, unseen_op
from ovbridge._torch.stores import ATTRIBUTES, MISSING, Slot
from ovbridge._torch.tensors import torch_c

_PLAIN = (bool, int, float, complex, str, torch.device, type(None))
_read_attribute = torch_c.ScriptModule.getattr


def _attributes(module: Any, path: str) -> Iterator[tuple[Any, str, str]]:
    """The owner, the name and the path of each. Python does not list the children of a frozen module."""
    for name in torch_c.ConcreteModuleType.from_jit_type(module._type()).get_attributes():
        if name != "_is_full_backward_hook":
            yield module, name, f"{path}.{name}".lstrip(".")
    for name, child in torch_c.ModuleDict(module).items():
        yield from _attributes(child, f"{path}.{name}")


class Script:
    """Watches the attributes of a TorchScript module and its children, which only libtorch holds, and runs it."""

    def __init__(self, module: ScriptModule, place: Place) -> None:
        self._module, self._place = module, place
        names: list[Any] = list(_attributes(module._c, place.path))
        self._owners, self._names, self._paths = ([each[part] for each in names] for part in range(3))
        self.values = self.read()
        self._copied = [i for i, (old, new) in enumerate(zip(self.values, self.read(), strict=True)) if old is not new]
        with _disable_current_modes():
            graph = traceable_graph(module.forward)
            constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
        self._function = torch_c._create_function_from_graph("forward", graph)
        self.unseen_op = unseen_op(graph)
        leaves = tree_leaves(self.values)
        self.tensors = [leaf for leaf in (*leaves, *tree_leaves(constants)) if isinstance(leaf, Tensor)]
        self.is_opaque = not all(isinstance(leaf, (Tensor, *_PLAIN)) for leaf in leaves)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the module's own does."""
        method: Any = self._module.forward
        omitted = method.schema.arguments[1 + len(args) :]
        required = {each.name for each in omitted if not each.has_default_value()}
        if self.unseen_op or not required <= kwargs.keys() <= {each.name for each in omitted}:
            return method(*args, **kwargs)
        rest = [kwargs.get(each.name, each.default_value) for each in omitted]
        # Below autograd, recurrent layers arrive whole.
        below = nullcontext() if torch.is_grad_enabled() else torch_c._AutoDispatchBelowAutograd()
        with optimized_execution(False), below:
            return self._function(self._module._c, *args, *rest)

    def unchanged(self) -> bool:
        now = self.read()
        for index in self._copied:
            if _is_equal(now[index], self.values[index]):
                now[index] = self.values[index]
        return all(map(operator.is_, now, self.values))

    def words(self) -> None:
        return None

    def changes(self) -> Iterator[Change]:
        for path, old, new in zip(self._paths, self.values, self.read(), strict=True):
            if not _is_equal(old, new):
                yield Change(Slot(self._module, ATTRIBUTES, MISSING, path, self._place.module), old, new, False)

    def write(self, values: list[Any]) -> None:
        for owner, name, value, now in zip(self._owners, self._names, values, self.read(), strict=True):
            if not _is_equal(value, now):
                owner.setattr(name, value)

    def read(self) -> list[Any]:
        return list(map(_read_attribute, self._owners, self._names))


def _is_equal(first: Any, second: Any) -> bool:
    """Each read of a number or a container makes a new one."""
    if first is second or type(first) is not type(second) or isinstance(first, Tensor):
        return first is second
    if isinstance(first, dict):
        return _is_equal([*first.items()], [*second.items()])
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(map(_is_equal, first, second))
    return not isinstance(first, _PLAIN) or repr(first) == repr(second)
