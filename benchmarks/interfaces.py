"""The same models through each way of running them, on small and large inputs."""

import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy
import torch

import cases
import ovbridge
import suite
import timing
from table import TOLERANCE, Lines, duration, line

MODELS = [
    ("mlp", 1),
    ("mlp", 32),
    ("mobilenet_v3_small", 1),
    ("mobilenet_v3_small", 32),
    ("resnet18", 1),
    ("resnet18", 32),
]
RUNNER = Path(__file__).parents[1] / "build/native/run/ovbridge-run"


def through_runner(folder: Path, x: numpy.ndarray, seconds: float) -> tuple[float, numpy.ndarray]:
    """The median that the runner prints, and the output that it writes."""
    numpy.save(folder / "x.npy", x)
    repeats = str(max(3, int(0.5 / seconds)))
    command = [str(RUNNER), "model.xml", "x.npy", "-o", "0", "y.npy", "--warmup", "2", "--repeat", repeats]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"median (\S+) ms", printed)[0]) / 1e3, numpy.load(folder / "y.npy")


def measure_model(name: str, batch: int, folder: Path) -> tuple[str, bool]:
    model, sample = suite.make(name, batch=batch)
    traced, x = sample(), sample()
    fast, backend = ovbridge.compile(model), torch.compile(model, backend="ovbridge")
    backend(traced)
    start = time.perf_counter()
    ovbridge.export(model, (traced,), folder / "model.xml")
    exporting = time.perf_counter() - start

    array = x.numpy()
    calls: list[timing.Call] = [partial(each, x) for each in (model, fast, backend)]
    calls += [partial(ovbridge.load(folder / "model.xml"), array), cases.onnx_runtime(model, traced, array, folder)]
    cases.warm_up(fast, traced)  # Last, since the others change state that it guards.
    times = timing.medians(calls, rounds=2)
    runner, written = through_runner(folder, array, times[3])
    expected, *outputs = (numpy.asarray(call()).reshape(written.shape) for call in calls)
    correct = all(abs(y - expected).max() <= TOLERANCE * abs(expected).max() for y in (*outputs, written))
    cells = map(duration, [*times[:4], runner, times[4], exporting])
    return line(name, batch, *cells, "pass" if correct else "WRONG"), correct


def measure() -> Lines:
    ways = ["Eager", "`compile`", "`torch.compile`", "`load`", "`ovbridge-run`", "ONNX Runtime", "`export` takes"]
    yield line("Model", "Batch", *ways, "Outputs"), True
    yield "|---|--:|--:|--:|--:|--:|--:|--:|--:|---|", True
    for name, batch in MODELS:
        torch.compiler.reset()
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            measured = measure_model(name, batch, Path(folder))
        yield measured
