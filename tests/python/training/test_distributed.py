"""DistributedDataParallel over gloo, between two processes on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import worker
from support import assert_agrees, assert_differ
from twins import batch, plain_step

TIMEOUT = 300  # Far below the half hour after which gloo would give up by itself.


@pytest.fixture
def loopback():
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    # While this socket is bound, the system gives its port to no other, but rank 0 may still listen on it.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        variables = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(holder.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        yield os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}


def test_two_workers_under_torchrun_equal_one_on_the_joined_batch(loopback, tmp_path):
    address = ["--master-addr", loopback["MASTER_ADDR"], "--master-port", loopback["MASTER_PORT"]]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    done = subprocess.run(
        [*command, worker.__file__, tmp_path],
        env=loopback,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert done.returncode == 0, done.stderr

    untrained, model = worker.network(), worker.network()
    step = plain_step(model, worker.optimizer_of(model), max_grad_norm=0.5)
    for _ in range(worker.STEPS):
        step(*batch(16))
    assert_differ(untrained.state_dict(), model.state_dict())
    for name in worker.WAYS:
        for rank in range(2):
            weights, replays = torch.load(tmp_path / f"{name}.{rank}.pt")
            assert_agrees(weights, model.state_dict())
            assert replays >= 2, name


@pytest.mark.parametrize("way", [pytest.param("compiled_inside", marks=pytest.mark.slow), "whole_step"])
def test_a_worker_that_dies_makes_the_other_fail(loopback, tmp_path, way):
    """Without torchrun, which would end the other itself."""
    command = [sys.executable, worker.__file__, tmp_path, way]
    workers = [
        subprocess.Popen(command, env=loopback | {"WORLD_SIZE": "2", "RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        errors = [each.communicate(timeout=TIMEOUT)[1] for each in workers]
    finally:
        for each in workers:
            each.kill()
    assert workers[1].returncode == 9, errors[1]
    # It finds out in a read or in a write.
    assert workers[0].returncode != 0 and re.search("by peer|Broken pipe", errors[0]), errors[0]
