"""Random programs give eager's results, aliasing, errors and side effects, mostly from replays.

OVBRIDGE_TEST_PROGRAMS sets how many programs run, or which: `10000`, or `417:418` for the seed 417 alone.
"""

import os
import random

import pytest
from random_programs import DECLINED, Program, make_calls, make_source
from support import on_openvino

CALLS = 24
SEEDS = range(*map(int, os.environ.get("OVBRIDGE_TEST_PROGRAMS", "100").split(":")))


def observe(model, arrangement, memory):
    """All that a caller can see of one call. Writing to each output in turn shows what it shares memory with."""
    memory = [block.clone() for block in memory]
    inputs = arrangement.inputs(memory)
    try:
        outputs = model(*inputs)
    except (RuntimeError, IndexError) as error:
        outputs, seen = (), [str(error)]
    else:
        seen = [[output is other for other in (*inputs, *outputs, model.buffer)] for output in outputs]
    everything = [*outputs, *memory, model.buffer, model.total]
    seen.append([(tensor.dtype, tensor.shape, tensor.tolist()) for tensor in everything])
    for output in outputs:
        if output.numel():
            output[(0,) * output.ndim] += 1
            seen.append([tensor.tolist() for tensor in everything])
            output[(0,) * output.ndim] -= 1
    model.buffer.clamp_(-9, 9)
    return seen


def check_program(seed):
    """Return how many calls succeeded, and how many of those were replays."""
    rng = random.Random(seed)
    source = make_source(rng)
    eager, fast = Program(source), on_openvino(Program(source), disabled_ops=DECLINED)
    succeeded = 0
    for call, (arrangement, memory) in enumerate(make_calls(rng, CALLS)):
        expected = observe(eager, arrangement, memory)
        found = observe(fast, arrangement, memory)
        assert found == expected, f"seed {seed}, call {call}, {arrangement}\n{source}\n{fast.report()}"
        succeeded += not isinstance(expected[0], str)
    report = fast.report()
    assert not [entry for entry in report.fell_back if "against eager" in entry.cause], (
        f"seed {seed}\n{source}\n{report}"
    )
    return succeeded, report.replays


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("no_grad")
def test_random_programs_agree_with_eager():
    calls, replays = map(sum, zip(*map(check_program, SEEDS), strict=True))
    print(f"{len(SEEDS)} programs, {calls} calls that eager completes, {replays} replays")
    assert replays > calls / 2
