import importlib.metadata
import os
import platform
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ovbridge
from ovbridge._cli.terminal import output, step
from ovbridge._errors import Error
from ovbridge._native import ffi, lib, raise_if_set, take_json
from ovbridge._protocol import create_function

_LEAST_TORCH = (2, 10)
_OPTIONAL_PACKAGES = ("torchvision", "timm", "transformers", "tensorflow", "pythonnet")
_OTHER_VARIABLES = ("OVBRIDGE_OPENVINO", "OVBRIDGE_TEST_MODELS")
_STYLES = {"ok": "green", "-": "dim", "FAIL": "bold red"}

# y = x + x
_DOUBLING = """<net name="doctor" version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="2" element_type="f32"/>
<output><port id="0" precision="FP32"/></output></layer>
<layer id="1" name="y" type="Add" version="opset1"><input><port id="0"/><port id="1"/></input>
<output><port id="2" precision="FP32"/></output></layer>
<layer id="2" name="result" type="Result" version="opset1"><input><port id="0"/></input></layer>
</layers><edges>
<edge from-layer="0" from-port="0" to-layer="1" to-port="0"/>
<edge from-layer="0" from-port="0" to-layer="1" to-port="1"/>
<edge from-layer="1" from-port="2" to-layer="2" to-port="0"/>
</edges></net>"""


class Finding(NamedTuple):
    status: str
    subject: str
    detail: str


def run(_: Namespace) -> int:
    """Check the libraries, the devices and the settings, and say what is wrong."""
    with step("Checking"):
        findings = [*_packages(), *_openvino(), *_variables()]
    width = max(len(each.subject) for each in findings)
    for status, subject, detail in findings:
        output.print(f"{status:<6}", style=_STYLES[status], end="")
        output.print(f"{subject:<{width}}  {detail}".replace("\n", "\n" + " " * (width + 8)))
    problems = sum(each.status == "FAIL" for each in findings)
    output.print(f"\nProblems: {problems}" if problems else "\nNothing is wrong.")
    return 1 if problems else 0


def _ask(question: Callable[[Any], Any]) -> Any:
    out = ffi.new("char**")
    raise_if_set(question(out))
    return take_json(out)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _packages() -> Iterator[Finding]:
    yield Finding("ok", "ovbridge", f"{ovbridge.__version__} in {Path(ovbridge.__file__).parent}")
    yield Finding("ok", "Python", f"{platform.python_version()} on {platform.platform()}")
    if (torch := _version("torch")) is None:
        yield Finding("-", "torch", "not installed: files run, but compile and export need ovbridge[torch]")
    elif tuple(map(int, torch.split(".")[:2])) < _LEAST_TORCH:
        yield Finding("FAIL", "torch", f"Expected {'.'.join(map(str, _LEAST_TORCH))} or newer, but found {torch}.")
    else:
        yield Finding("ok", "torch", torch)
    for package in _OPTIONAL_PACKAGES:
        version = _version(package)
        yield Finding("ok", package, version) if version else Finding("-", package, "not installed (optional)")


def _openvino() -> Iterator[Finding]:
    try:
        found = _ask(lib.ovb_openvino_json)
    except Error as error:
        yield Finding("FAIL", "OpenVINO", str(error))
        return
    yield Finding("ok", "OpenVINO", f"{found['version']} from {found['path']}")
    for device in found["devices"]:
        if problem := _problem_of(device["name"]):
            yield Finding("FAIL", device["name"], problem)
        else:
            yield Finding("ok", device["name"], f"{device['hardware'].strip()}: {device['capabilities']}")
    kinds = {device["name"].partition(".")[0] for device in found["devices"]}
    if "CPU" not in kinds:
        yield Finding("FAIL", "CPU", "Expected OpenVINO's CPU plugin beside its library. Reinstall OpenVINO.")
    for kind in sorted({"GPU", "NPU"} - kinds):
        yield Finding("-", kind, "none found: it needs the hardware, its driver and OpenVINO's plugin")
    try:
        create_function(b"{}")  # It reads every variable, and looks for the device.
    except Error as error:
        yield Finding("FAIL", "Options", str(error))


def _problem_of(device: str) -> str | None:
    """Runs a tiny model, with none of the environment's options."""
    unset = {name: os.environ.pop(name) for name in _option_variables() if name in os.environ}
    try:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "doctor.xml").write_text(_DOUBLING)
            result = ovbridge.load(path, device=device)(np.array([1, 3], np.float32)).tolist()
    except (Error, OSError) as error:
        return str(error)
    finally:
        os.environ.update(unset)
    return None if result == [2, 6] else f"Expected [1, 3] doubled to be [2, 6], but found {result}."


def _option_variables() -> list[str]:
    return [f"OVBRIDGE_{name.upper()}" for name in _ask(lib.ovb_option_names)]


def _variables() -> Iterator[Finding]:
    known = [*_option_variables(), *_OTHER_VARIABLES]
    for name, value in sorted(os.environ.items()):
        if not name.upper().startswith("OVBRIDGE_"):
            continue
        if name not in known:
            nearest = get_close_matches(name.upper(), known, 1, cutoff=0)[0]
            yield Finding("FAIL", name, f"ovbridge reads no such variable. The nearest is {nearest}.")
        elif name.endswith("_DIR") and value.strip() and not _is_writable(Path(value.strip()).expanduser()):
            yield Finding("FAIL", name, f"Expected a folder that can be written or created, but found {value}.")
        else:
            yield Finding("-", name, f"set to {value}")


def _is_writable(folder: Path) -> bool:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK)
