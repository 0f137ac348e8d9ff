"""Model files that OpenVINO runs as they are. None of this needs PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ovbridge
from ovbridge._cli.inputs import Input
from ovbridge._cli.terminal import print_table, step
from ovbridge._errors import InvalidArgumentError, SetupError
from ovbridge._model import Model, Port

_UNBOUNDED = 2**31 - 1
_MAX_METADATA = 60


def is_file(model: str) -> bool:
    return Path(model).suffix.lower() in (".xml", ".onnx", ".blob")


def require_pytorch() -> None:
    try:
        with step("Importing PyTorch"):
            import torch  # noqa: F401
    except ImportError as cause:
        message = f"Expected a .xml, .onnx or .blob file, or else PyTorch to read the model, but found: {cause}."
        raise SetupError(f"{message} Install ovbridge[torch].") from cause


def load(path: str | Path, options: dict[str, Any]) -> Model:
    with step(f"Loading {path}"):
        return ovbridge.load(path, **{name: value for name, value in options.items() if name != "calibration"})


def inputs_for(model: Model, given: Sequence[Input]) -> list[Input]:
    """One for each of the model's inputs. One that is not given, such as a mask, follows one of the same sizes."""
    known = [_described(port) for port in model.inputs]
    chosen: dict[str | None, Input] = {}
    for position, each in enumerate(given):
        named = each.over(known, position)
        if not any(named.name == other.name for other in known):
            raise InvalidArgumentError(f"Expected one of the inputs {', '.join(map(str, known))}, but found {each}.")
        chosen[named.name] = named
    alike = {each.sizes: chosen[each.name].sizes for each in known if each.name in chosen}
    others = [replace(each, sizes=alike.get(each.sizes, each.sizes)) for each in known]
    return [chosen.get(each.name, each).settled(batch=1) for each in others]


def print_ports(model: Model) -> None:
    ports = [*(("input", port) for port in model.inputs), *(("output", port) for port in model.outputs)]
    print_table(["", "Name", "Dtype", "Sizes"], [(kind, port.name, port.dtype, _sizes(port)) for kind, port in ports])


def print_metadata(model: Model) -> None:
    lines = {name: ", ".join(text.splitlines()) for name, text in model.metadata.items()}
    cut = {name: text[:_MAX_METADATA] + "..." * (len(text) > _MAX_METADATA) for name, text in lines.items()}
    print_table(["Metadata", ""], cut.items())


def _described(port: Port) -> Input:
    ranges = {size.dim: (max(size.low, 1), size.high) for size in port.varying}
    sizes = [
        ranges.get(dim, (size, size) if size >= 0 else (1, _UNBOUNDED)) for dim, size in enumerate(port.shape or ())
    ]
    return Input(port.name, tuple(sizes), port.dtype)


def _sizes(port: Port) -> str:
    if port.shape is None:
        return "any"
    ranges = {size.dim: f"{size.low}..{size.high if size.high < _UNBOUNDED else ''}" for size in port.varying}
    return (
        " x ".join(ranges.get(dim, "?" if size < 0 else str(size)) for dim, size in enumerate(port.shape)) or "scalar"
    )
