"""Turns a command's flags into options."""

import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ovbridge._errors import FileError
from ovbridge._options import to_json
from ovbridge._protocol import create_function

_FLAGS = ("device", "precision", "overwrite", "profile")


def options_of(arguments: Namespace) -> dict[str, Any]:
    """They are checked at once, since loading a model can take minutes."""
    options: dict[str, Any] = dict(arguments.option)
    options |= {flag: value for flag in _FLAGS if (value := getattr(arguments, flag, None)) is not None}
    create_function(to_json(options))
    return options | ({"calibration": _arrays(arguments.calibration)} if arguments.calibration else {})


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, zipfile.BadZipFile) as cause:
        raise FileError(f"Expected what numpy.savez writes at {path}, but found: {cause}.") from cause
