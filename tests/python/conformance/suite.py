"""Runs entries in a worker process, so that a crash costs one entry, and judges what came of them."""

import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from conformance.outcome import GRADIENTS, Outcome, Status

DTYPES = ("float32", "float64", "int64", "int32", "uint8", "bool")
ALL = (*DTYPES, f"{GRADIENTS}:6")


def _in_worker(function, *args):
    from conformance import check

    return getattr(check, function)(*args)


class Worker:
    def __init__(self):
        self._pool = None

    def call(self, function, *args):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self._pool.submit(_in_worker, function, *args).result()

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def names(self, dtype, patterns=("*",)):
        return [name for name in self.call("names", dtype) if matches(name, patterns)]

    def check(self, name, dtype, samples, extremes):
        """Checks at most `samples` of the entry's samples, and `extremes` of those on extreme values too."""
        try:
            return self.call("check_entry", name, dtype, samples, extremes)
        except BrokenProcessPool:
            self.close()
            return Outcome(name, dtype, Status.CRASHED, "the worker died or hung")


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@cache
def gaps():
    """The expected declines in float32: each has a `reason`, and the patterns of its `entries`."""
    files = sorted((Path(__file__).parent / "declines").glob("*.toml"))
    return [gap for file in files for gap in tomllib.loads(file.read_text()).get("gap", [])]


def expected_decline(name):
    return next((gap["reason"] for gap in gaps() if matches(name, gap["entries"])), None)


def failure(outcome):
    """Why the outcome fails the suite, or None."""
    if outcome.status in (Status.WRONG, Status.CRASHED):
        return str(outcome)
    if outcome.dtype != "float32":
        return None
    expected = expected_decline(outcome.name)
    if outcome.status is Status.DECLINED and not expected:
        return str(outcome)
    if outcome.status is Status.OPENVINO and expected and outcome.complete:
        return f"{outcome}: it no longer declines, so remove it from declines/"
    return None
