"""One worker of a data-parallel job: `worker.py FOLDER [WAY]`. Given a way, the second dies in its fifth step."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from twins import batch, plain_step

import ovbridge

STEPS = 10


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3))


def optimizer_of(model):
    return torch.optim.Adam(model.parameters(), 0.01)


def compiled_inside(model):
    fast = ovbridge.compile(model, fallback=False)
    return plain_step(DistributedDataParallel(fast), optimizer_of(model), max_grad_norm=0.5)


def compiled_outside(model):
    fast = ovbridge.compile(DistributedDataParallel(model, find_unused_parameters=True), fallback=False)
    return plain_step(fast, optimizer_of(model), max_grad_norm=0.5)


def whole_step(model):
    parallel = DistributedDataParallel(model, gradient_as_bucket_view=True)
    return ovbridge.compile_step(parallel, cross_entropy, optimizer_of(model), max_grad_norm=0.5, fallback=False)


def wrapped_in_a_function(model):
    parallel = DistributedDataParallel(model)
    return ovbridge.compile_step(
        lambda x: parallel(x), cross_entropy, optimizer_of(model), max_grad_norm=0.5, placement="openvino"
    )


WAYS = {way.__name__: way for way in (compiled_inside, compiled_outside, whole_step, wrapped_in_a_function)}


def main(folder, dying_way=None):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    for name in [dying_way] if dying_way else WAYS:
        step = WAYS[name](model := network())
        with ovbridge.report() as report:
            for index in range(STEPS):
                if dying_way and rank == 1 and index == 4:
                    os._exit(9)
                step(*(tensor.chunk(2)[rank] for tensor in batch(16)))
        torch.save((model.state_dict(), report.replays), Path(folder, f"{name}.{rank}.pt"))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
