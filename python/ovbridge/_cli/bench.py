import json
import threading
import time
from argparse import Namespace
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np

import ovbridge
from ovbridge._cli import files
from ovbridge._cli.settings import options_of
from ovbridge._cli.terminal import output, print_table, step
from ovbridge._errors import InvalidArgumentError

_MAX_CALLERS = 1024
_SECONDS_BETWEEN_UPDATES = 0.25
_COLUMNS = {"median_ms": "Median ms", "p90_ms": "90% ms", "p99_ms": "99% ms", "calls_per_second": "Calls/s"}


def run(arguments: Namespace) -> int:
    """Time a file on random inputs, or a PyTorch model with and without ovbridge."""
    if arguments.callers > _MAX_CALLERS:
        raise InvalidArgumentError(f"Expected at most {_MAX_CALLERS} callers, but found {arguments.callers}.")
    results = (_time_file if files.is_file(arguments.model) else _time_model)(arguments, options_of(arguments))
    if arguments.json:
        output.print(json.dumps(results, indent=2))
    else:
        _print(results)
    return 0


def _time_file(arguments: Namespace, options: dict[str, Any]) -> dict[str, Any]:
    start = time.perf_counter()
    model = files.load(arguments.model, options)
    ready = time.perf_counter() - start
    inputs, random = files.inputs_for(model, arguments.input), np.random.default_rng(0)
    call = partial(model, *(each.array(random) for each in inputs))
    return {"inputs": [*map(str, inputs)], "start_seconds": ready, "ovbridge": _time("ovbridge", call, arguments)}


def _time_model(arguments: Namespace, options: dict[str, Any]) -> dict[str, Any]:
    files.require_pytorch()
    from ovbridge._cli.subject import Subject

    subject = Subject(arguments, batch=1)
    start = time.perf_counter()
    with ovbridge.report() as report:
        compiled, eager = subject.compiled(options, report), subject.eager()
    return {
        "inputs": [*map(str, subject.settled)],
        "start_seconds": time.perf_counter() - start,
        "ops_on_openvino": sum(report.ran_on_openvino.values()),
        "fallbacks": len(report.fell_back),
        "error": subject.error(compiled(), eager()),
        "ovbridge": _time("ovbridge", compiled, arguments),
        "eager": _time("eager PyTorch", eager, arguments),
    }


def _time(name: str, call: Callable[[], object], arguments: Namespace) -> dict[str, float]:
    stop = threading.Event()

    def caller() -> tuple["array[float]", float]:
        """The time of each call, and the calls per second."""
        call()  # A thread's first call sets it up.
        times, first = array("d"), time.perf_counter()
        start = first
        while not (times and stop.is_set()):
            call()
            times.append((end := time.perf_counter()) - start)
            start = end
        return times, len(times) / (start - first)

    with step(f"Timing {name}", arguments.seconds) as show, ThreadPoolExecutor(arguments.callers) as pool:
        try:
            callers, begun = [pool.submit(caller) for _ in range(arguments.callers)], time.perf_counter()
            while (left := arguments.seconds - (time.perf_counter() - begun)) > 0:
                show(arguments.seconds - left)
                if wait(callers, min(left, _SECONDS_BETWEEN_UPDATES)).done:
                    break  # One has raised.
        finally:
            stop.set()
    times, rates = zip(*(each.result() for each in callers), strict=True)
    milliseconds = np.percentile(np.concatenate(times) * 1e3, [50, 90, 99]).tolist()
    return dict(zip(_COLUMNS, [*milliseconds, sum(rates)], strict=True))


def _print(results: dict[str, Any]) -> None:
    inputs = " ".join(results["inputs"]) or "the program's own examples"
    output.print(f"Inputs: {inputs}\nReady in {results['start_seconds']:.2f} s\n")
    rows = [
        (name, *(_figure(results[name][key]) for key in _COLUMNS)) for name in ("ovbridge", "eager") if name in results
    ]
    print_table(["", *_COLUMNS.values()], rows)
    if "eager" in results:
        output.print(
            f"\n{results['eager']['median_ms'] / results['ovbridge']['median_ms']:.2f} times the speed of eager.",
            f"Ops on OpenVINO: {results['ops_on_openvino']}. Fallbacks: {results['fallbacks']}.",
            f"The outputs differ by {results['error']:.1e} of the largest.",
        )


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
