"""The accuracy gate, the precisions that need no calibration, and `auto`."""

import logging

import pytest
import torch
from quantized import MAX_ERROR, assert_approximates, error, lowered, mlp, noise
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

pytestmark = pytest.mark.usefixtures("no_grad")


def with_a_sensitive_layer():
    """Layer 4 has huge weights that cancel, so that rounding leaves nothing of its others."""
    model = nn.Sequential(*[layer for _ in range(5) for layer in (nn.Linear(64, 64, bias=False), nn.Tanh())]).eval()
    model[2].weight[1] = model[2].weight[0]
    model[4].weight[:, 0], model[4].weight[:, 1] = 100, -100
    return model


@pytest.mark.parametrize("precision", ["int8", "int8-weights"])
def test_only_the_sensitive_layer_stays_in_float(precision, caplog):
    options = {"calibration": noise(16, 64)} if precision == "int8" else {}
    with caplog.at_level(logging.DEBUG, "ovbridge"):
        report = lowered(with_a_sensitive_layer(), lambda: torch.randn(16, 64), precision, **options).report()
    assert report.kept_in_float == ["4"] and 0 < report.error <= MAX_ERROR
    assert "1 of 5 layers in f32: 4" in str(report)
    assert caplog.text.count("Compiled a network") <= 5


def test_an_open_gate_keeps_nothing():
    model, x = with_a_sensitive_layer(), torch.randn(16, 64)
    fast = warm_up(on_openvino(model, precision="int8-weights", max_error=float("inf")), x)
    assert not fast.report().kept_in_float
    assert fast.report().error == pytest.approx(error(replay(fast, x), model(x)), rel=1e-3)
    assert fast.report().error > MAX_ERROR


def test_the_report_keeps_the_error_of_the_worst_plan():
    model, x = nn.Linear(64, 64).eval(), torch.randn(16, 64)
    model.weight[:, 0] = 100  # It coarsens the others, which shows only where its own input is zero.
    fast = on_openvino(model, precision="int8-weights", max_error=float("inf"))
    worst = warm_up(fast, x * (torch.arange(64) > 0)).report().error
    assert error(replay(warm_up(fast, x[:8]), x[:8]), model(x[:8])) < worst / 10
    assert fast.report().error == worst


def test_what_cannot_pass_runs_in_f32_and_says_so(caplog):
    model, x = mlp(), torch.randn(4, 64)
    fast = warm_up(on_openvino(model, precision="int8", calibration=noise(4, 64), max_error=1e-6), x)
    assert_agrees(replay(fast, x), model(x))
    assert fast.report().precision == "f32" and "misses max_error" in caplog.text


def test_the_gate_judges_inputs_that_did_not_set_the_ranges():
    data = noise(4, 64)
    for held_out in data[1::4]:
        held_out *= 2.9  # Not enough to be taken for outliers.
    fast = warm_up(on_openvino(mlp(), precision="int8", calibration=data), data[0])
    assert "0" in fast.report().kept_in_float or fast.report().precision == "f32"


def test_errors_that_vary_between_few_inputs_must_leave_a_margin():
    model, data = nn.Linear(64, 256, bias=False).eval(), torch.rand(16, 1, 64) * 2 - 1

    def report(max_error):
        return warm_up(on_openvino(model, precision="int8", calibration=data, max_error=max_error), data[0]).report()

    assert report(1.3 * report(float("inf")).error).precision == "int8"
    data[1, 0, 0] = 3  # It is held out, and clipped.
    assert report(1.3 * report(float("inf")).error).precision == "f32"


def test_a_warm_up_on_other_values_has_no_say():
    fast = warm_up(on_openvino(mlp(), precision="int8", calibration=noise(4, 64)), 100 * torch.randn(4, 64))
    assert fast.report().precision == "int8" and not fast.report().kept_in_float


def test_without_calibration_a_warm_up_on_zeros_opens_no_gate(caplog):
    model, x = with_a_sensitive_layer(), torch.randn(16, 64)
    fast = warm_up(on_openvino(model, precision="int8-weights"), torch.zeros(16, 64))
    assert_agrees(replay(fast, x), model(x))
    assert fast.report().precision == "f32" and "all zeros" in caplog.text


def test_a_metric_takes_the_place_of_the_l2_error():
    model, seen = with_a_sensitive_layer(), []
    data = [(x, model(x).argmax(1)) for x in noise(64, 64, count=8)]

    def mistakes(actual, expected, labels):
        seen.append(torch.equal(expected.argmax(1), labels))
        return (actual.argmax(1) != labels).float().mean()

    fast = on_openvino(model, precision="int8", calibration=data, metric=mistakes, max_error=0.2)
    report = warm_up(fast, torch.randn(16, 64)).report()
    assert seen and all(seen) and "4" in report.kept_in_float
    assert report.error * 128 == round(report.error * 128)
    lenient = on_openvino(model, precision="int8", calibration=data, metric=lambda actual, expected: 0)
    assert not warm_up(lenient, torch.randn(16, 64)).report().kept_in_float


def test_an_integer_result_is_judged_by_the_share_that_differs():
    layers, x = with_a_sensitive_layer(), torch.randn(256, 64)

    def model(x):
        return layers(x).argmax(1)

    fast = warm_up(on_openvino(model, precision="int8-weights"), x)
    assert fast.report().precision == "int8-weights" and fast.report().kept_in_float == ["layers.4"]
    assert (replay(fast, x) != model(x)).float().mean() == pytest.approx(fast.report().error)


@pytest.mark.parametrize("width", [256, 96, 50])
def test_4_bit_weights(width):
    fast = lowered(mlp(width), lambda: torch.randn(8, width), "int4-weights", max_error=0.25)
    assert not fast.report().kept_in_float and fast.report().error > 0.02


def test_weights_that_are_computed_or_held_in_half_types():
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(64, 64)).eval()
    lowered(normed, lambda: torch.randn(8, 64), "int8-weights")
    lowered(mlp().bfloat16(), lambda: torch.randn(8, 64).bfloat16(), "int8-weights")


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_half_arithmetic_is_reported_only_where_the_device_has_it(precision):
    model, x = mlp(), torch.randn(8, 64)
    fast = warm_up(on_openvino(model, precision=precision), x)
    if fast.report().precision == precision:
        assert error(replay(fast, x), model(x)) <= MAX_ERROR
    else:
        assert_agrees(replay(fast, x), model(x))
        assert fast.report().notes == [f"This CPU has no {precision} arithmetic."]


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_auto_keeps_only_what_it_has_measured_to_be_faster(is_calibrated):
    model, x, calibration = mlp(), torch.randn(1, 64), noise(1, 64) if is_calibrated else None
    fast = warm_up(on_openvino(model, precision="auto", calibration=calibration), x)
    report = fast.report()
    speeds = {note.split()[0]: float(note.split()[-6]) for note in report.notes if "times the speed" in note}
    assert ("int8" in speeds) == is_calibrated and "int8-weights" in speeds
    assert report.precision == "f32" or speeds[report.precision] > 1
    assert error(replay(fast, x), model(x)) <= MAX_ERROR


def test_the_cache_spares_a_second_search(tmp_path, caplog):
    model, x = with_a_sensitive_layer(), torch.randn(16, 64)
    warm_up(on_openvino(model, precision="int8-weights", cache_dir=tmp_path), x)
    with caplog.at_level(logging.INFO, "ovbridge"):
        fast = warm_up(on_openvino(model, precision="int8-weights", cache_dir=tmp_path), x)
    assert fast.report().kept_in_float == ["4"] and caplog.text.count("Compiled a network") == 1
    assert_approximates(replay(fast, x), model(x))


def test_the_cache_does_not_undo_a_stricter_calibration(tmp_path):
    model, data = mlp(), noise(16, 64)

    def report(metric):
        options = {"precision": "int8", "calibration": data, "metric": metric, "cache_dir": tmp_path}
        return warm_up(on_openvino(model, **options), data[0]).report()

    lenient = report(error)
    strict = report(lambda actual, expected: error(actual, expected) * MAX_ERROR / lenient.error * 1.1)
    assert not lenient.kept_in_float and strict.kept_in_float
