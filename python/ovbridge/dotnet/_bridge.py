"""Compiles and exports a C# module with C#'s own host, which alone can see the module's fields and code."""

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ovbridge._errors import Error, InvalidArgumentError, SetupError, UnsupportedOpError
from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._options import to_json
from ovbridge._report import Report
from ovbridge.dotnet._assemblies import loaded
from ovbridge.dotnet._module import Module, require_examples, require_module
from ovbridge.dotnet._values import dispose_scope, to_dotnet


class CompiledModule(Module):
    """Stands in for a module and shares its state. `clr` is the original."""

    def __init__(self, module: Module, options: Mapping[str, Any]) -> None:
        super().__init__(module.clr)
        bridge = _library().Bridge
        with _as_ovbridge_errors():
            self._stand_ins = {
                count: bridge.Compile[types](self.clr, _options(options)) for count, types in _calls(module).items()
            }
        self._latest = next(iter(self._stand_ins.values()))

    def _call(self, *args: Any) -> Any:
        self._latest = stand_in = _with_arguments(self._stand_ins, len(args))
        with _as_ovbridge_errors():
            return stand_in.call(*args)

    def report(self) -> Report:
        """What ran where. A module with several `call` methods has a report for each, and this is the latest one's."""
        out = ffi.new("ovb_report**")
        raise_if_set(lib.ovb_function_report(ffi.cast("ovb_function*", _host("FunctionOf", self._latest)), out))
        return Report(out[0])


def compile(module: Module, /, **options: Any) -> CompiledModule:
    """Make a C# module run on OpenVINO, as `Compile` does in C#. The options are those of `ovbridge.compile`.

    Raises:
        ovbridge.SetupError: The module's project does not reference the package OvBridge.TorchSharp.
        ovbridge.Error: An option is unknown or has a wrong value.
    """
    return CompiledModule(require_module(module, "compile"), options)


def export(module: Module, examples: Sequence[Any], path: str | os.PathLike[str], **options: Any) -> None:
    """Write a C# module as a model file, as `Export` does in C#. The options are those of `ovbridge.export`.

    Raises:
        ovbridge.SetupError: The module's project does not reference the package OvBridge.TorchSharp.
        ovbridge.UnsupportedOpError: No file can do what the call does.
        ovbridge.Error: The path or an option is wrong.
    """
    examples = require_examples(examples)
    types = _with_arguments(_calls(require_module(module, "export")), len(examples))
    bridge = _library().Bridge
    with dispose_scope(), _as_ovbridge_errors():
        bridge.Export[types](module.clr, os.fspath(path), *map(to_dotnet, examples), _options(options))


def _library() -> Any:
    if loaded("OvBridge.TorchSharp") is None:
        raise SetupError(
            "Expected OvBridge.TorchSharp.dll beside the module's assembly, but found none. Add the package"
            " OvBridge.TorchSharp to its project."
        )
    return importlib.import_module("OvBridge")


def _host(method: str, argument: Any) -> Any:
    return loaded("OvBridge.TorchSharp").GetType("OvBridge.PythonHost").GetMethod(method).Invoke(None, [argument])


def _options(options: Mapping[str, Any]) -> Any:
    return _host("OptionsFrom", to_json(options).decode())


def _calls(module: Module) -> dict[int, tuple[Any, ...]]:
    """The argument and result types of each `IModule` that a module implements, by the number of arguments."""
    contracts = [each for each in module.clr.GetType().GetInterfaces() if each.Name.startswith("IModule`")]
    if not contracts:
        raise InvalidArgumentError(f"Expected a module with a `call` method, but found {module}.")
    return {len(types) - 1: tuple(types) for types in (each.GetGenericArguments() for each in reversed(contracts))}


def _with_arguments[T](choices: Mapping[int, T], count: int) -> T:
    if count not in choices:
        expected = " or ".join(map(str, sorted(choices)))
        raise InvalidArgumentError(f"Expected {expected} arguments, optional ones included, but found {count}.")
    return choices[count]


@contextmanager
def _as_ovbridge_errors() -> Iterator[None]:
    try:
        yield
    except _library().UnsupportedOpException as cause:
        raise UnsupportedOpError(cause.Message) from None
    except _library().OvBridgeException as cause:
        raise Error(cause.Message) from None
