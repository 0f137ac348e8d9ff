"""Loads the PyTorch model that a command names, and finds out which inputs it takes."""

import importlib
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ovbridge._cli.inputs import Input
from ovbridge._errors import Error, FileError, InvalidArgumentError, SetupError

_IMAGE_SIDE = 224
_MAX_BATCH = 1024
_MAX_LENGTH = 512  # For a model that states none.


@dataclass(frozen=True)
class Source:
    model: Any
    """A module in eval mode, or an ExportedProgram."""
    inputs: list[Input] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


def load(name: str, untrained: bool, weights: Path | None) -> Source:
    """Raises ovbridge.Error, whatever the library that reads the model may raise."""
    try:
        source = _read(name, pretrained=not (untrained or weights))
        if weights:
            source.model.load_state_dict(_state_dict(weights))
    except Error:
        raise
    except Exception as cause:
        raise FileError(f"Cannot load {name}: {cause}") from cause
    return source


def _read(name: str, pretrained: bool) -> Source:
    library, _, model = name.partition(":")
    if read := _LIBRARIES.get(library.lower()) if model else None:
        return read(model, pretrained)
    path = Path(name).expanduser()
    if path.is_dir():
        is_timm = "pretrained_cfg" in json.loads((path / "config.json").read_bytes())
        return _timm(str(path), pretrained) if is_timm else _transformers(str(path), pretrained)
    if not path.exists():
        names = ", ".join(f"{library}:NAME" for library in _LIBRARIES)
        raise FileError(f"Expected a file, a folder or one of {names}, but found nothing at {name}.")
    if not pretrained:
        raise InvalidArgumentError(f"Expected no --untrained or --weights, since {name} holds its own weights.")
    with path.open("rb") as file:
        if path.suffix.lower() == ".pt2":
            return Source(torch.export.load(file))
        try:
            return Source(torch.jit.load(file, map_location="cpu").eval())  # type: ignore[no-untyped-call]
        except RuntimeError as cause:
            remedy = "If it is a state dict, name its model and pass it as --weights."
            raise FileError(f"Expected TorchScript in {name}. {remedy}\n  PyTorch: {cause}") from cause


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as cause:
        raise SetupError(f"Expected the package {name}, but found: {cause}. Install it.") from cause


def _state_dict(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return _library("safetensors.torch").load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)


def _torchvision(name: str, pretrained: bool) -> Source:
    models = _library("torchvision").models
    published = getattr(models.get_model_weights(name), "DEFAULT", None)
    settings = {"weights": published if pretrained else None}
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        settings["weights_backbone"] = None  # Else it is downloaded even for an untrained model.
    side = getattr(published.transforms(), "crop_size", [_IMAGE_SIDE])[0] if published else _IMAGE_SIDE
    labels = published.meta.get("categories", []) if published and pretrained else []
    return Source(models.get_model(name, **settings).eval(), [Input.fixed(None, 1, 3, side, side)], labels)


def _timm(name: str, pretrained: bool) -> Source:
    timm = _library("timm")
    model = timm.create_model(f"local-dir:{name}" if Path(name).is_dir() else name, pretrained=pretrained).eval()
    sizes = timm.data.resolve_model_data_config(model)["input_size"]
    return Source(model, [Input.fixed(None, 1, *sizes)], model.pretrained_cfg.get("label_names") or [])


def _transformers(name: str, pretrained: bool) -> Source:
    transformers = _library("transformers")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    config.use_cache = False  # A file keeps no state.
    architecture = getattr(transformers, (config.architectures or [""])[0], None)  # It has the model's head.
    if pretrained:
        model = (architecture or transformers.AutoModel).from_pretrained(name, config=config, dtype=torch.float32)
    else:
        model = (architecture or transformers.AutoModel.from_config)(config).float()
    classifies = "Classification" in type(model).__name__
    labels = [label for _, label in sorted(config.id2label.items())] if classifies else []
    return Source(model.eval(), _transformers_inputs(model, config), labels)


def _transformers_inputs(model: Any, config: Any) -> list[Input]:
    """Those of a plain vision or text model. Any other has to be told its inputs."""
    if model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", _IMAGE_SIDE)
        sides = side if isinstance(side, (list, tuple)) else (side, side)
        return [Input.fixed("pixel_values", 1, getattr(config, "num_channels", 3), *sides)]
    if model.main_input_name != "input_ids" or not hasattr(config, "vocab_size"):
        return []
    length = getattr(config, "max_position_embeddings", _MAX_LENGTH)
    mask = Input("attention_mask", ((1, _MAX_BATCH), (1, length)), "int64")
    ids = replace(mask, name="input_ids", values=(0, config.vocab_size - 1))
    if config.is_encoder_decoder:
        return [ids, mask, replace(ids, name="decoder_input_ids")]
    types = getattr(config, "type_vocab_size", 0)
    return [ids, mask, *([replace(mask, name="token_type_ids", values=(0, types - 1))] if types > 1 else [])]


_LIBRARIES: dict[str, Callable[[str, bool], Source]] = {
    "torchvision": _torchvision,
    "timm": _timm,
    "transformers": _transformers,
}
