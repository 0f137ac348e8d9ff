"""A fixed share of the suite. `make conformance` runs all of it."""

from contextlib import closing

import pytest

from conformance import suite
from conformance.outcome import GRADIENTS, Outcome, Status

PARTS = 8


@pytest.fixture(scope="module")
def worker():
    with closing(suite.Worker()) as worker:
        yield worker


def assert_conform(outcomes):
    assert outcomes
    assert not (failures := [line for line in map(suite.failure, outcomes) if line]), "\n".join(failures)


@pytest.mark.parametrize("part", range(PARTS))
def test_every_entry_in_float32(worker, part):
    outcomes = [worker.check(name, "float32", 2, 1) for name in worker.names("float32")[part::PARTS]]
    assert_conform(outcomes)
    assert sum(outcome.status is Status.OPENVINO for outcome in outcomes) > len(outcomes) / 2


@pytest.mark.parametrize(("part", "dtype"), list(enumerate(suite.DTYPES[1:])))
def test_a_share_of_other_dtypes(worker, part, dtype):
    assert_conform([worker.check(name, dtype, 1, 1) for name in worker.names(dtype)[part::5]])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8", "bool"])
def test_what_exports_as_ir_exports_as_onnx(worker, dtype):
    outcomes = [worker.call("check_export", name, dtype, 2) for name in worker.names(dtype)]
    assert not [str(outcome) for outcome in outcomes if outcome.status is Status.WRONG]
    assert sum(outcome.samples > 0 for outcome in outcomes) > len(outcomes) / 2


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, PARTS))])
def test_gradients(worker, part):
    outcomes = [worker.check(name, GRADIENTS, 2, 0) for name in worker.names(GRADIENTS)[part::PARTS]]
    assert_conform(outcomes)
    assert sum(outcome.status is Status.OPENVINO for outcome in outcomes) > len(outcomes) * 2 / 3


def test_every_expected_decline_names_an_entry(worker):
    names = worker.names("float32")
    patterns = [pattern for gap in suite.gaps() for pattern in gap["entries"]]
    assert [pattern for pattern in patterns if not any(suite.matches(name, [pattern]) for name in names)] == []


def test_expected_declines_are_strict():
    assert suite.failure(Outcome("linalg.svd", "float32", Status.DECLINED)) is None
    assert suite.failure(Outcome("linalg.svd", "float32", Status.WRONG))
    assert suite.failure(Outcome("linalg.svd", "float32", Status.OPENVINO, complete=True))
    assert suite.failure(Outcome("add", "float32", Status.DECLINED))
