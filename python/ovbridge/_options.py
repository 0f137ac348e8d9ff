"""Passes options to the core, which alone knows their names and values."""

import json
import math
import operator
import os
from collections.abc import Mapping, Set
from typing import Any, SupportsIndex

from ovbridge._errors import InvalidArgumentError
from ovbridge._native import lib, raise_if_set


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    if isinstance(value, SupportsIndex):
        return operator.index(value)
    raise TypeError(f"expected text, numbers, booleans, lists or dicts, but found {value!r}")


def to_json(options: Mapping[str, Any]) -> bytes:
    """The options as the core reads them."""
    options = {
        name: "inf" if isinstance(value, float) and value == math.inf else value for name, value in options.items()
    }
    encode = json.JSONEncoder(default=_plain, allow_nan=False).encode
    for name, value in options.items():  # One at a time, so that an error can name its option.
        try:
            encode(value)
        except (TypeError, ValueError, RecursionError) as cause:
            raise InvalidArgumentError(f"Cannot use the option `{name}`: {cause}.") from cause
    return encode(options).encode()


def configure(**options: Any) -> None:
    """Set defaults for whatever is compiled or loaded later. `None` restores an option's built-in default.

    `enabled` also reaches what is compiled already, unless that was given its own `enabled`.

    Raises:
        ovbridge.InvalidArgumentError: A name or a value is unknown. The message lists the valid ones.
    """
    raise_if_set(lib.ovb_configure(to_json(options)))
