"""The resident memory that a compiled ResNet-50 adds, beside that of the peer IR. Each case has a process."""

import ctypes
import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch

import ovbridge
from cases import IMAGE, cnn
from peer import Peer
from table import Lines

MODEL = "resnet50"
STEADY_CALLS = 5
# Enough calls for a shape to earn a static plan, twice over, after many that come once.
SHAPES = [*((height, width) for height in range(32, 225, 48) for width in range(32, 225, 24)), *[(32, 40)] * 55]
SHAPES += [(40, 32)] * 110
MORE_SHAPES = [(height, width) for height in range(37, 200, 23) for width in range(41, 200, 19)]


def resident_mb() -> float:
    gc.collect()
    return float(psutil.Process().memory_info().rss) / (1 << 20)


@torch.no_grad()
def added(way: Path | bool) -> tuple[list[float], bool]:
    """For the peer's file, or with or without rewrites: the megabytes after each stage, and whether all was right."""
    model, x = cnn(MODEL), torch.randn(IMAGE)
    small = torch.randn(*IMAGE[:2], 50, 70)
    compile_model, expected = ovbridge.compile, [model(x), model(small)]
    ctypes.CDLL(None).malloc_trim(0)  # Else what follows could hide in memory that eager has freed.
    before = resident_mb()
    if isinstance(way, Path):
        run = Peer(way, x)
        for _ in range(STEADY_CALLS):
            run()
        return [resident_mb() - before], True

    fast, sizes = compile_model(model, fallback=False, rewrites=way), []
    found = [fast(x) for _ in range(STEADY_CALLS + 2)][-1]
    for shapes in ([], SHAPES, MORE_SHAPES):
        for shape in shapes:
            fast(torch.randn(*IMAGE[:2], *shape))
        sizes.append(resident_mb() - before)
    pairs = zip([found, fast(small)], expected, strict=True)
    return sizes, all((actual - wanted).abs().max() <= 1e-4 * wanted.abs().max() for actual, wanted in pairs)


def measure(peer: Path | None) -> Lines:
    counts = len(set(SHAPES)), len({*SHAPES, *MORE_SHAPES})
    yield (
        "| MB that ResNet-50 adds | At one shape | After {} more | After {} |\n|---|--:|--:|--:|".format(*counts),
        True,
    )
    ways: dict[str, Path | bool] = {"Peer": peer / f"{MODEL}.xml"} if peer else {}
    for name, way in (ways | {"`rewrites=False`": False, "Default": True}).items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sizes, is_right = process.submit(added, way).result()
        yield f"| {name} | {' | '.join(f'{size:.0f}' for size in sizes)} |", is_right
