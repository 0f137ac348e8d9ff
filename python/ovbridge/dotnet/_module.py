"""A TorchSharp module as Python sees it."""

import functools
import importlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ovbridge._errors import InvalidArgumentError
from ovbridge._torch import monitor
from ovbridge.dotnet._assemblies import load_assembly, loaded
from ovbridge.dotnet._values import dispose_scope, sharp, to_dotnet, to_python


class Module:
    """Calls a TorchSharp module with PyTorch's tensors. Gradients flow through it. `clr` is the C# object."""

    def __init__(self, clr: Any) -> None:
        clr = getattr(clr, "__raw_implementation__", clr)
        if not hasattr(clr, "GetType") or loaded("TorchSharp") is None or not isinstance(clr, sharp().nn.Module):
            raise InvalidArgumentError(f"Expected a TorchSharp module, but found {type(clr).__name__}.")
        self.clr = clr

    def __call__(self, *args: Any) -> Any:
        monitor.give_up(
            "C# module", "Python cannot see what its code reads and changes", "compile it with ovbridge.dotnet.compile"
        )
        with dispose_scope():
            return to_python(self._call(*map(to_dotnet, args)))

    def _call(self, *args: Any) -> Any:
        return self.clr.call(*args)

    @property
    def training(self) -> bool:
        return bool(self.clr.training)

    def train(self, mode: bool = True) -> Self:
        self.clr.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """This module, under the empty name, and all that are registered in it."""
        yield "", self
        for entry in self.clr.named_modules():
            yield entry.Item1, Module(entry.Item2)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """The module's own tensors, which a PyTorch optimizer can train."""
        return iter(to_python(self.clr.named_parameters()))

    def parameters(self) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers, sharing their memory."""
        return {name: tensor.detach() for name, tensor in to_python(self.clr.state_dict()).items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy in a PyTorch module's weights.

        Raises:
            ovbridge.InvalidArgumentError: A name or a shape differs. The message lists each, and nothing is copied.
        """
        own = self.state_dict()
        faults = [f"{name} is only in C#" for name in own if name not in state]
        for name, tensor in state.items():
            if name not in own:
                faults.append(f"{name} is only in the state")
            elif own[name].shape != tensor.shape:
                faults.append(f"{name} is {list(own[name].shape)} in C# and {list(tensor.shape)} in the state")
        if faults:
            raise InvalidArgumentError("\n  ".join([f"Expected the weights of {self}, but found others:", *faults]))
        with torch.no_grad():
            for name, tensor in own.items():
                tensor.copy_(state[name])

    def __repr__(self) -> str:
        return str(self.clr.GetType().Name)


def load(assembly: str | os.PathLike[str], name: str, /, *args: Any, **kwargs: Any) -> Module:
    """Make a module with a public class or static method of a C# assembly. `name` includes the namespace.

    The assembly's dependencies must lie beside it. Its namespaces can be imported afterwards, as pythonnet does.

    Raises:
        ovbridge.FileError: The assembly, or TorchSharp beside it, is missing or damaged.
        ovbridge.InvalidArgumentError: Nothing has that name, or it does not make a module from these arguments.
        ovbridge.SetupError: pythonnet or .NET is missing, or PyTorch has another version than TorchSharp's libtorch.
    """
    load_assembly(Path(assembly).resolve())
    root, *rest = name.split(".") if "." in name else ("clr", name)
    try:
        make: Any = functools.reduce(getattr, rest, importlib.import_module(root))
    except (ImportError, AttributeError, ValueError):
        expected = "a public class or static method, with its namespace"
        raise InvalidArgumentError(f"Expected {expected}, but found no `{name}` in {assembly}.") from None
    try:
        return Module(make(*map(to_dotnet, args), **{key: to_dotnet(value) for key, value in kwargs.items()}))
    except TypeError as cause:
        raise InvalidArgumentError(f"Cannot call {name}: {cause}") from None


def require_module(module: object, purpose: str) -> Module:
    if not isinstance(module, Module):
        raise InvalidArgumentError(
            f"Expected an ovbridge.dotnet.Module to {purpose}, but found {type(module).__name__}."
        )
    return module


def require_examples(examples: object) -> tuple[Any, ...]:
    if not isinstance(examples, (tuple, list)):
        raise InvalidArgumentError(f"Expected a tuple of arguments, such as (x,), but found {type(examples).__name__}.")
    return tuple(examples)
