"""The PyTorch model that a command works on, with the arguments of a call."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

import ovbridge
from ovbridge._cli import sources
from ovbridge._cli.terminal import step
from ovbridge._errors import Error, InvalidArgumentError

_MAX_WARM_UP = 8


class Subject:
    def __init__(self, arguments: Namespace, batch: int) -> None:
        """`batch` is the first size of the inputs, where that may vary."""
        with step(f"Loading {arguments.model}"):
            source = sources.load(arguments.model, arguments.untrained, arguments.weights)
        self._model, self._labels = source.model, source.labels
        self._inputs = [each.over(source.inputs, i) for i, each in enumerate(arguments.input)] or source.inputs
        self.settled = [each.settled(batch) for each in self._inputs]
        if len({each.name is None for each in self._inputs}) > 1:
            raise InvalidArgumentError("Expected a name in every --input or in none, but found both kinds.")
        if not self._inputs and not getattr(self._model, "example_inputs", None):
            raise InvalidArgumentError(f"Expected --input, since {arguments.model} does not say which inputs it takes.")

    def export(self, path: Path, options: dict[str, Any]) -> None:
        varying = {each.name or i: each.varying() for i, each in enumerate(self._inputs) if each.varying()}
        defaults = {
            "dynamic": varying or None,
            "metadata": {"labels": "\n".join(self._labels)} if self._labels else None,
        }
        args, kwargs = self._arguments()
        with self._calling():
            ovbridge.export(self._model, (kwargs or args) if self._inputs else None, path, **defaults | options)

    def eager(self) -> Callable[[], Any]:
        return self._bound(self._model.module() if isinstance(self._model, ExportedProgram) else self._model)

    def compiled(self, options: dict[str, Any], report: ovbridge.Report) -> Callable[[], Any]:
        """A call that is past its traces, if it ever gets there. `report` has been started."""
        call = self._bound(ovbridge.compile(self._model, **options))
        with step("Tracing and compiling"), self._calling():
            for _ in range(_MAX_WARM_UP):
                traces = report.traces
                call()
                if report.traces == traces:
                    break
        return call

    @staticmethod
    def error(actual: Any, expected: Any) -> float:
        """The greatest difference in any output, as a fraction of that output's largest value."""
        pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
        tensors = [(a.double(), b.double()) for a, b in pairs if isinstance(b, torch.Tensor) and b.numel()]
        return max((float((a - b).abs().max() / b.abs().max().clamp_min(1e-30)) for a, b in tensors), default=0.0)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not self._inputs:
            return tree_map_only(torch.Tensor, torch.clone, self._model.example_inputs)  # type: ignore[no-any-return]
        random = np.random.default_rng(0)
        tensors = [torch.as_tensor(each.array(random)) for each in self.settled]
        named = {each.name: tensor for each, tensor in zip(self.settled, tensors, strict=True) if each.name}
        return () if named else tuple(tensors), named

    def _bound(self, model: Callable[..., Any]) -> Callable[[], Any]:
        args, kwargs = self._arguments()
        return partial(torch.no_grad()(model.__call__), *args, **kwargs)  # type: ignore[operator]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as cause:
            inputs = " ".join(map(str, self.settled)) or "its own examples"
            raise InvalidArgumentError(
                f"The model fails on {inputs}. Choose others with --input.\n  {cause}"
            ) from cause
