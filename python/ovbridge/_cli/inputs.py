"""Inputs as they are typed on the command line, and arrays that fit them."""

import argparse
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ovbridge._errors import InvalidArgumentError

_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
_SIZE = re.compile(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?")
_USUAL_SIZE = 224  # Of an image's side. It is a fair length for a text too.


@dataclass(frozen=True)
class Input:
    name: str | None
    sizes: tuple[tuple[int, int], ...]
    """The least and the greatest of each."""
    dtype: str | None = None
    values: tuple[int, int] = (1, 1)
    """The range of an integer. One is a valid mask, token and index for nearly every model."""

    @classmethod
    def parse(cls, text: str) -> "Input":
        name, _, rest = text.rpartition("=")
        typed, _, dtype = rest.replace(" ", "").lower().partition(":")
        matches = [_SIZE.fullmatch(size) for size in re.split("[x,]", typed) if typed]
        sizes = tuple((int(match[1]), int(match[2] or match[1])) for match in matches if match)
        if len(sizes) < len(matches) or any(low > high for low, high in sizes):
            raise argparse.ArgumentTypeError(f"expected sizes such as 1x3x224x224 or 1..8x128, but found {typed!r}")
        if dtype and dtype not in _DTYPES:
            raise argparse.ArgumentTypeError(f"expected one of the dtypes {', '.join(_DTYPES)}, but found {dtype!r}")
        return cls(name.strip() or None, sizes, dtype or None)

    @classmethod
    def fixed(cls, name: str | None, *sizes: int) -> "Input":
        return cls(name, tuple((size, size) for size in sizes))

    def __str__(self) -> str:
        sizes = "x".join(str(low) if low == high else f"{low}..{high}" for low, high in self.sizes)
        return f"{f'{self.name}=' if self.name else ''}{sizes}:{self.dtype or 'float32'}"

    def over(self, known: Sequence["Input"], position: int) -> "Input":
        """With what it leaves unsaid taken from the known input of its name, or else of its position."""
        matches = [each for each in known if each.name == self.name] if self.name else known[position : position + 1]
        return replace(matches[0], sizes=self.sizes, dtype=self.dtype or matches[0].dtype) if matches else self

    def varying(self) -> dict[int, tuple[int, int]]:
        return {dim: (low, high) for dim, (low, high) in enumerate(self.sizes) if low < high}

    def settled(self, batch: int) -> "Input":
        """With an ordinary size in place of each range. The first is taken to count a batch."""
        wanted = [batch if dim == 0 else min(_USUAL_SIZE, math.isqrt(a * b)) for dim, (a, b) in enumerate(self.sizes)]
        sizes = [min(max(size, low), high) for size, (low, high) in zip(wanted, self.sizes, strict=True)]
        return replace(self, sizes=tuple((size, size) for size in sizes))

    def array(self, random: np.random.Generator) -> Any:
        """Random values, at the least sizes."""
        shape = [low for low, _ in self.sizes]
        try:
            dtype = np.dtype(self.dtype or "float32")
            if dtype.kind == "f":
                return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
            return random.integers(*self.values, shape, dtype, endpoint=True)
        except (MemoryError, TypeError, ValueError) as cause:
            raise InvalidArgumentError(f"Cannot make the input {self}: {cause}.") from cause
