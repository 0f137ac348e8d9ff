"""Starts .NET, and loads assemblies so that they use the libtorch and the core that Python has loaded."""

import atexit
import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any

import torch

import ovbridge
from ovbridge._errors import FileError, SetupError
from ovbridge._native import library_file_name

_LIBTORCH = "2.10"


def system(namespace: str = "") -> Any:
    """A namespace under .NET's `System`."""
    return importlib.import_module(f"System.{namespace}".removesuffix("."))


def loaded(name: str) -> Any:
    """The assembly with this name, or None."""
    return next(
        (each for each in system().AppDomain.CurrentDomain.GetAssemblies() if each.GetName().Name == name), None
    )


def load_assembly(path: Path) -> None:
    if not path.is_file():
        raise FileError(f"Expected a .NET assembly at {path}, but found no file.")
    if not torch.__version__.startswith(f"{_LIBTORCH}."):
        raise SetupError(
            f"Expected PyTorch {_LIBTORCH}, whose libtorch TorchSharp uses, but found {torch.__version__}."
        )
    _start_runtime()
    try:
        system("Reflection").AssemblyName.GetAssemblyName(str(path))
        _load_libraries(path.parent)
        system("Reflection").Assembly.LoadFrom(str(path))
    except (system().BadImageFormatException, system("IO").IOException) as cause:
        raise FileError(f"Expected a .NET assembly at {path}, but found none that loads: {cause.Message}") from None


def _start_runtime() -> None:
    try:
        import pythonnet
    except ImportError as cause:
        raise SetupError("ovbridge.dotnet needs pythonnet. Install ovbridge[dotnet].") from cause
    if running := pythonnet.get_runtime_info():
        if running.kind != "CoreCLR":
            raise SetupError(f"Expected pythonnet to run .NET, but found {running.kind}. Load it with 'coreclr'.")
        pythonnet.load()
    else:
        try:
            pythonnet.load("coreclr")
        except RuntimeError as cause:
            raise SetupError("Expected .NET 8 or later, but found none that starts. Set DOTNET_ROOT.") from cause
    # Unloading holds the GIL while it waits for finalizers, and that of a tensor can need the GIL.
    atexit.unregister(pythonnet.unload)


def _load_libraries(folder: Path) -> None:
    if loaded("TorchSharp") is None:
        if not (folder / "TorchSharp.dll").is_file():
            raise FileError(
                f"Expected TorchSharp.dll in {folder}, but found none. Build the project with `dotnet publish`, or set"
                " EnableDynamicLoading in it, so that its dependencies lie beside it."
            )
        _load_native(folder, "LibTorchSharp")
        _load_from_memory(folder / "TorchSharp.dll")
    if loaded("OvBridge.TorchSharp") is None and (bridge := folder / "OvBridge.TorchSharp.dll").is_file():
        version = system("Reflection").AssemblyName.GetAssemblyName(str(bridge)).Version.ToString(3)
        if version != ovbridge.__version__:
            raise SetupError(
                f"Expected OvBridge {ovbridge.__version__}, as in Python, but found {version} in {folder}."
            )
        _load_native(folder, "ovbridge_tap")
        _load_from_memory(folder / "OvBridge.dll")
        system("Reflection").Assembly.LoadFrom(str(bridge))


def _load_from_memory(file: Path) -> None:
    """.NET looks for a native library beside its assembly first, where a second libtorch or core may lie.

    An assembly from memory has no folder, so it gets the library of that name that the process holds.
    """
    system("Reflection").Assembly.Load("System.Reflection.Metadata")
    content = system("IO").File.ReadAllBytes(str(file))
    # pythonnet lists an assembly's types as it loads, and finds none unless their dependencies are there already.
    image = system("Reflection.PortableExecutable").PEReader(system("IO").MemoryStream(content))
    metadata = system("Reflection.Metadata").PEReaderExtensions.GetMetadataReader(image)
    for reference in metadata.AssemblyReferences:
        name = metadata.GetString(metadata.GetAssemblyReference(reference).Name)
        if loaded(name) is None and (dependency := file.with_name(f"{name}.dll")).is_file():
            system("Reflection").Assembly.LoadFrom(str(dependency))
    image.Dispose()
    system("Runtime.Loader").AssemblyLoadContext.Default.LoadFromStream(system("IO").MemoryStream(content))


def _load_native(folder: Path, name: str) -> None:
    """Only the `dotnet` host reads the file that says where a project's native libraries are."""
    runtime = system("Runtime.InteropServices").RuntimeInformation
    platform = f"{'win' if sys.platform == 'win32' else 'linux'}-{runtime.ProcessArchitecture.ToString().lower()}"
    places = [place / library_file_name(name) for place in (folder, folder / "runtimes" / platform / "native")]
    try:
        ctypes.CDLL(str(next(filter(Path.is_file, places), places[0])))
    except OSError as cause:
        raise SetupError(f"Cannot load {name}, which should lie in {folder} or its runtimes folder: {cause}") from cause
