"""Measures the resident memory that a compiled ResNet-50 adds, beside that of the peer IR. Each case has a process."""

import argparse
import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import psutil
import torch

import ovbridge
from cases import IMAGE, cnn
from peer import Peer

CASES = ["peer", "rewrites=False", "default"]
STEADY_CALLS = 5
# Enough calls for a shape to earn a static plan, twice over, after many that come once.
SHAPES = [*((height, width) for height in range(32, 225, 48) for width in range(32, 225, 24)), *[(32, 40)] * 55]
SHAPES += [(40, 32)] * 110


def resident_mb() -> float:
    gc.collect()
    return float(psutil.Process().memory_info().rss) / (1 << 20)


@torch.no_grad()
def measure(case: str, peer: Path) -> str:
    model, x = cnn("resnet50"), torch.randn(IMAGE)
    compile_model, expected = ovbridge.compile, model(x)
    ctypes.CDLL(None).malloc_trim(0)  # Else what follows could hide in memory that eager has freed.
    before = resident_mb()
    if case == "peer":
        run = Peer(peer / "resnet50.xml", x)
        for _ in range(STEADY_CALLS):
            run()
        return f"{resident_mb() - before:.0f} MB"

    fast = compile_model(model, fallback=False, rewrites=case == "default")
    for _ in range(STEADY_CALLS + 2):
        found = fast(x)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    steady = f"{resident_mb() - before:.0f} MB"
    if case == "default":
        return steady
    for shape in SHAPES:
        fast(torch.randn(*IMAGE[:2], *shape))
    shapes = f"{len(set(SHAPES))} shapes and {fast.report().compiles} compiles"
    return f"{steady}; after {shapes}, {resident_mb() - before:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder with the peer's resnet50.xml")
    parser.add_argument("case", nargs="?", choices=CASES)
    arguments = parser.parse_args()
    if arguments.case:
        print(f"{arguments.case}: {measure(arguments.case, arguments.peer)}", flush=True)
        return
    for case in CASES:
        subprocess.run([sys.executable, __file__, arguments.peer, case], check=True)


if __name__ == "__main__":
    main()
