"""Batch inference with Dask. Each worker gets the model once, and so compiles it once.

python cluster.py                          # Two workers on this machine.
python cluster.py --scheduler tcp://...    # A cluster whose workers have ovbridge.
python cluster.py --file model.xml         # A file that takes float32[256, 64], and that only this machine has.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client

import ovbridge

BATCHES, ROWS, FEATURES = 24, 256, 64


def compiled_network() -> tuple[Any, Callable[..., Any]]:
    """A compiled model, and the original to check it against."""
    from torch import nn

    network = nn.Sequential(nn.Linear(FEATURES, 512), nn.GELU(), nn.Linear(512, 10)).eval().requires_grad_(False)
    return ovbridge.compile(network, placement="openvino"), network


def predict(model: Callable[..., Any], batch: Any) -> Any:
    if isinstance(model, ovbridge.Model):
        return model(batch)
    import torch

    with torch.inference_mode():
        return model(torch.tensor(batch)).numpy()


def describe(model: Any) -> str:
    report = model.report()
    return f"compiles: {report.compiles}, replays: {report.replays}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scheduler")
    parser.add_argument("--file")
    arguments = parser.parse_args()
    model, reference = (ovbridge.load(arguments.file),) * 2 if arguments.file else compiled_network()
    batches = list(np.random.default_rng(0).standard_normal((BATCHES, ROWS, FEATURES), np.float32))

    # Dask starts its workers with `spawn`, and gives each one OMP_NUM_THREADS=1, which a compiled model follows.
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(arguments.scheduler, **({} if arguments.scheduler else local)) as client:  # type: ignore[no-untyped-call]
        client.amm.stop()  # Else Dask drops a worker's copy whenever it is idle, and the next copy compiles again.
        # A model that is passed to `map` itself would be unpickled, and compiled, for every task.
        shared = client.scatter(model, broadcast=True, hash=False)
        results = client.gather(client.map(predict, [shared] * BATCHES, client.scatter(batches)))
        for worker in [] if arguments.file else client.nthreads():
            print(worker, client.submit(describe, shared, workers=[worker], pure=False).result())

    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, predict(reference, batch), rtol=1e-4, atol=1e-4)
    print(f"{BATCHES * ROWS} rows agree with this process.")


if __name__ == "__main__":
    main()
