"""Times contenders against each other in one run."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

ROUNDS = 6
BLOCK_SECONDS = 0.06
WARM_UP_SECONDS = 0.03
SETTLE_SECONDS = 0.25  # OpenMP's workers spin for up to 200 ms after an eager op.

Call = Callable[[], object]


class Times(NamedTuple):
    """Median seconds for a call."""

    eager: float
    ovbridge: float
    peer: float | None = None


def block(call: Call, seconds: float) -> list[float]:
    """Time calls for at least this long."""
    times: list[float] = []
    now = time.perf_counter()
    end = now + seconds
    while now < end:
        start = now
        call()
        now = time.perf_counter()
        times.append(now - start)
    return times


def compare(eager: Call, ovbridge: Call, peer: Call | None = None, *, rounds: int = ROUNDS) -> Times:
    """Alternate short blocks of each contender, so that a drift in the machine's speed reaches them all alike."""
    calls = [eager, ovbridge, peer] if peer else [eager, ovbridge]
    times: list[list[float]] = [[] for _ in calls]

    def measure(index: int) -> None:
        block(calls[index], WARM_UP_SECONDS)
        times[index] += block(calls[index], BLOCK_SECONDS)

    for turn in range(rounds):
        measure(0)
        time.sleep(SETTLE_SECONDS)
        for index in [(1, 2, 2, 1), (2, 1, 1, 2)][turn % 2] if peer else (1,):
            measure(index)
    return Times(*map(statistics.median, times))


def medians(calls: Sequence[Call], rounds: int) -> list[float]:
    """Alternate short blocks, with a pause after each in which its threads stop spinning."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            block(call, WARM_UP_SECONDS)
            taken += block(call, 2 * BLOCK_SECONDS)
            time.sleep(SETTLE_SECONDS)
    return list(map(statistics.median, times))
