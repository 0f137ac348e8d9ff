"""The commands and their flags."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import ovbridge
from ovbridge._cli import bench, doctor, export, inspect
from ovbridge._cli.inputs import Input

_PYTORCH_MODEL = "a .pt2 or TorchScript file, a model's folder, or torchvision:NAME, timm:NAME or transformers:NAME"
_ANY_MODEL = f"a .xml, .onnx or .blob file; or {_PYTORCH_MODEL}"


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="ovbridge", description="Export, inspect and time models on OpenVINO.")
    root.add_argument("--version", action="version", version=f"ovbridge {ovbridge.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        added.add_argument("-v", "--verbose", action="store_true", help="show the log, and an error's traceback")
        added.set_defaults(run=run)
        return added

    command("doctor", doctor.run)

    exporting = command("export", export.run)
    _add_model(exporting, _PYTORCH_MODEL)
    exporting.add_argument("output", type=Path, help="the file to write: .xml, .onnx or .blob")
    exporting.add_argument("--overwrite", action="store_true", default=None, help="replace the file if it exists")

    inspecting = command("inspect", inspect.run)
    _add_model(inspecting, _ANY_MODEL)
    inspecting.add_argument("--profile", action="store_true", default=None, help="time each module and op")
    inspecting.add_argument("--report", type=Path, metavar="FILE", help="save the report as .html, .json or .txt")

    timing = command("bench", bench.run)
    _add_model(timing, _ANY_MODEL)
    timing.add_argument("--seconds", type=_positive(float), default=3.0, help="how long to time (default: 3)")
    timing.add_argument("--callers", type=_positive(int), default=1, help="threads that call at once (default: 1)")
    timing.add_argument("--json", action="store_true", help="print the results as JSON")
    return root


def _add_model(command: argparse.ArgumentParser, kinds: str) -> None:
    add = command.add_argument
    add("model", help=kinds)
    add(
        "-i",
        "--input",
        type=Input.parse,
        action="append",
        default=[],
        metavar="[NAME=]SIZES[:DTYPE]",
        help="one input, such as 1x3x224x224, or input_ids=1..8x1..512:int64 where sizes vary",
    )
    weights = command.add_mutually_exclusive_group().add_argument
    weights("--untrained", action="store_true", help="use random weights, and download none")
    weights("--weights", type=Path, metavar="FILE", help="a state dict to use in place of the published weights")
    add("--device", help="an OpenVINO device, such as GPU (default: CPU)")
    add("--precision", help="such as bf16 or int8 (default: f32)")
    add("--calibration", type=Path, metavar="FILE", help="a .npz file of real inputs, with one array for each input")
    add(
        "-o",
        "--option",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other option, such as threads=4",
    )


def _setting(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but found {text!r}")
    return name.strip().lower().replace("-", "_"), value


def _positive[Number: (int, float)](kind: type[Number]) -> Callable[[str], Number]:
    def positive_number(text: str) -> Number:
        if not 0 < (number := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a number above zero, but found {text!r}")
        return number

    return positive_number
