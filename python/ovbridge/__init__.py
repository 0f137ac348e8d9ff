"""Run and export PyTorch models on OpenVINO.

fast = ovbridge.compile(model)
ovbridge.export(model, (example,), "model.xml")
ovbridge.load("model.xml")(array)
"""

import importlib
import sys
from typing import TYPE_CHECKING

from ovbridge import _native
from ovbridge._asynchronous import call_async
from ovbridge._errors import (
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    OpenVINOError,
    SetupError,
    UnsupportedOpError,
)
from ovbridge._model import Model, load
from ovbridge._options import configure
from ovbridge._report import Fallback, Report, report

__all__ = [
    "Error",
    "Fallback",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "OpenVINOError",
    "Report",
    "SetupError",
    "UnsupportedOpError",
    "call_async",
    "compile",
    "compile_step",
    "configure",
    "devices",
    "export",
    "load",
    "report",
    "reset",
]

__version__: str = _native.ffi.string(_native.lib.ovb_version()).decode()


def devices() -> list[str]:
    """The names of the devices that OpenVINO finds, such as `CPU` and `GPU.0`."""
    out = _native.ffi.new("char**")
    _native.raise_if_set(_native.lib.ovb_devices(out))
    return list(_native.take_json(out))


def reset() -> None:
    """Drop every trace and plan, with its copy of the weights. Compiled models stay usable, and trace anew."""
    if backend := sys.modules.get("ovbridge._torch.backend"):
        backend.reset()
    for host in ("ovbridge._torch.function", "ovbridge.tensorflow._function"):
        if function := sys.modules.get(host):
            function.reset_functions()


if TYPE_CHECKING:
    from ovbridge._torch.compile import compile
    from ovbridge._torch.export import export
    from ovbridge._torch.step import compile_step
else:

    def __getattr__(name: str) -> object:
        """Import a framework only for what needs it."""
        if name in ("dotnet", "tensorflow"):
            return importlib.import_module(f"ovbridge.{name}")
        if (module := {"compile": "compile", "compile_step": "step", "export": "export"}.get(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"ovbridge._torch.{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
