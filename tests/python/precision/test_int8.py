"""What int8 computes."""

import json

import pytest
import torch
from processes import run_python
from quantized import Cnn, assert_approximates, error, lowered, mlp, noise
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")


def kernels(fast, op):
    modules = json.loads(fast.report().to_json())["modules"]
    return [kernel for module in modules for row in module["ops"] if row["op"] == op for kernel in row["kernels"]]


def test_every_convolution_runs_an_integer_kernel():
    data = noise(4, 3, 12, 12)
    fast = lowered(Cnn(), lambda: torch.randn(4, 3, 12, 12), "int8", calibration=data, profile=True)
    assert not fast.report().kept_in_float
    assert sum("i8" in kernel.lower() for kernel in kernels(fast, "aten::convolution")) >= 7, fast.report()


def test_the_fast_path_of_a_transformer():
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    fast = lowered(model, lambda: torch.randn(2, 9, 32), "int8", calibration=noise(2, 9, 32))
    assert not fast.report().kept_in_float


@pytest.mark.parametrize("is_all_low", [True, False])
def test_attention_is_quantized_only_if_every_layer_is(is_all_low, tmp_path):
    attention, last = nn.MultiheadAttention(32, 4, batch_first=True).eval(), nn.Linear(32, 32)
    if not is_all_low:
        last.weight[:, 0] = 100  # It coarsens the others.

    def model(x):
        return last(attention(x, x, x, need_weights=False)[0] * (torch.arange(32) > 0))

    lowered(model, lambda: torch.randn(2, 9, 32), "int8", calibration=noise(2, 9, 32), dump_dir=tmp_path)
    assert max(tmp_path.rglob("*rewritten*.xml")).read_text().count('"FakeQuantize"') == (5 if is_all_low else 2)


ONES = """
    import torch, ovbridge
    torch.set_grad_enabled(False)
    linear, convolution = torch.nn.Linear(64, 8, bias=False), torch.nn.Conv2d(64, 8, 1, bias=False)
    for model, shape in [(linear, (1, 64)), (convolution, (1, 64, 4, 4))]:
        model.weight.fill_(1)
        data = [torch.ones(shape), *torch.rand(16, *shape)]
        fast = ovbridge.compile(model, precision="int8", calibration=data, max_error=float("inf"), fallback=False)
        for _ in range(3):
            y = fast(torch.ones(shape))
        assert fast.report().precision == "int8" and fast.report().replays
        print(y.min().item(), y.max().item())
"""


@pytest.mark.parametrize("isa", [None, pytest.param("AVX2", marks=pytest.mark.slow)])
def test_the_largest_products_do_not_saturate(isa, capsys):
    if isa:
        printed = run_python(ONES, ONEDNN_MAX_CPU_ISA=isa)
    else:
        exec(f"if True:{ONES}", {})
        printed = capsys.readouterr().out
    assert list(map(float, printed.split())) == pytest.approx([64] * 4, rel=0.01)


def test_an_outlier_does_not_set_the_ranges():
    data = noise(4, 64)
    data[4][1, 7] = 1e4
    fast = lowered(mlp(), lambda: torch.randn(4, 64), "int8", calibration=data)
    assert not fast.report().kept_in_float


def test_channels_of_very_different_scale_are_smoothed():
    scales = torch.ones(64).index_fill(0, torch.tensor([3, 40]), 50)
    model = nn.Linear(64, 64).eval()
    model.weight /= scales
    data = [x * scales for x in noise(1, 32, 64)]
    lowered(model, lambda: torch.randn(1, 32, 64) * scales, "int8", calibration=data, max_error=0.03)


def test_the_bias_makes_up_for_the_rounding_of_weights():
    model = nn.Conv2d(64, 16, 1).eval()
    model.weight[:, 0] = 4  # It coarsens the others, whose errors the large mean multiplies.
    x = 8 + torch.rand(17, 1, 64, 8, 8)
    fast = warm_up(on_openvino(model, precision="int8", calibration=x[1:]), x[0])
    assert fast.report().precision == "int8"
    assert (replay(fast, x[0]) - model(x[0])).mean((0, 2, 3)).abs().max() < 0.05


def test_nan_in_the_input_comes_out_as_in_eager():
    model, x = mlp(), torch.randn(4, 64)
    fast = lowered(model, lambda: torch.randn(4, 64), "int8", calibration=noise(4, 64))
    x[1, 2] = torch.nan
    for _ in range(4):
        assert_agrees(fast(x), model(x))
    assert_agrees(replay(fast, x), model(x))
    assert_approximates(replay(fast, x[:1].expand(4, 64).clone()), model(x[:1].expand(4, 64)))


def test_nan_that_the_model_makes_is_not_quantized_away():
    layers = mlp()

    def model(x):
        return layers(x.log())

    fast = lowered(model, lambda: torch.rand(4, 64) + 0.5, "int8", calibration=torch.rand(16, 4, 64) + 0.5)
    x = torch.rand(4, 64) + 0.5
    x[2, 0] = -1
    for _ in range(4):
        assert_agrees(fast(x), model(x))


def test_layers_that_a_branch_depends_on_stay_in_float():
    router, layers = nn.Linear(64, 1, bias=False), mlp()

    def model(x):
        return layers(x) if router(x).sum() > 0 else -layers(x)

    direction = router.weight / router.weight.norm()

    def at(distance):
        x = torch.randn(1, 64)
        return x + (distance - x @ direction.T) * direction

    fast = lowered(model, lambda: at(1), "int8", calibration=[at(1) for _ in range(64)])
    assert any("branches" in note for note in fast.report().notes)
    for distance in [1e-3, -1e-3] * 4:
        x = at(distance)
        assert error(fast(x), model(x)) < 0.05


def test_an_index_out_of_range_still_raises():
    model = nn.Sequential(nn.Embedding(1024, 64), *mlp()).eval()
    fast = lowered(model, lambda: torch.randint(1024, (2, 8)), "int8", calibration=torch.randint(1024, (16, 2, 8)))
    with pytest.raises(IndexError):
        fast(torch.full((2, 8), 1024))


def test_fallback_ops_between_regions():
    model = Cnn()
    data = noise(4, 3, 12, 12)
    with pytest.warns(UserWarning, match="disabled_ops") as caught:
        fast = lowered(model, lambda: torch.randn(4, 3, 12, 12), "int8", calibration=data, disabled_ops=["cat"])
    assert len(caught) == 1 and not fast.report().kept_in_float


def test_the_children_of_a_model_that_retreats():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mlp()

        def forward(self, x):
            return self.layers(x) + 0 * x.sum().item()

    model = Counting().eval()
    fast = on_openvino(model, precision="int8", calibration=noise(4, 64, count=40))
    with pytest.warns(UserWarning):
        for x in noise(4, 64, count=12):
            y = fast(x)
    assert_approximates(y, model(x))


def test_one_calibration_serves_later_sizes():
    reads = []

    class Data:
        def __iter__(self):
            reads.append(1)
            return iter(noise(4, 64))

    model = mlp()
    fast = lowered(model, lambda: torch.randn(4, 64), "int8", calibration=Data(), dynamic={0: {0: (1, 64)}})
    x = torch.randn(33, 64)
    assert_approximates(replay(fast, x), model(x))
    x = torch.randn(2, 5, 64)
    assert_approximates(replay(warm_up(fast, x), x), model(x))
    assert len(reads) == 1


@pytest.mark.parametrize("wrap", [list, iter])
def test_new_weights_are_calibrated_again_if_the_data_can_be_read_again(wrap):
    model, x = mlp(), torch.randn(4, 64)
    fast = lowered(model, lambda: torch.randn(4, 64), "int8", calibration=wrap(noise(4, 64)))
    model[0].weight.mul_(10)
    y = replay(warm_up(fast, x), x)
    if wrap is list:
        assert_approximates(y, model(x))
    else:
        assert_agrees(y, model(x))
        assert fast.report().precision == "f32" and any("used up" in note for note in fast.report().notes)


@pytest.mark.usefixtures("fresh_dynamo")
def test_torch_compile_calibrates_every_graph_through_the_model():
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(32, 64), mlp()

        def forward(self, x):
            x = self.first(x)
            torch._dynamo.graph_break()
            return self.second(x)

    model, data = Broken().eval(), iter([(x, torch.zeros(16)) for x in noise(16, 32, count=8)])
    fast = torch.compile(
        model, backend="ovbridge", options={"precision": "int8", "calibration": data, "fallback": False}
    )
    with ovbridge.report() as report:
        for x in noise(4, 32, count=3):
            y = fast(x)
    assert_approximates(y, model(x))
    assert report.precision == "int8" and not report.kept_in_float and report.ran_on_openvino["aten::addmm"] == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
def test_a_program_that_pt2e_has_quantized():
    from torch.ao.quantization.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torch.ao.quantization.quantizer import x86_inductor_quantizer as x86

    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Conv2d(32, 16, 1), nn.Flatten(), nn.Linear(576, 8)).eval()
    example, x = noise(2, 16, 8, 8, count=2)
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (example,), strict=True).module(), quantizer)
    prepared(example)
    program = torch.export.export(convert_pt2e(prepared), (example,))
    fast = warm_up(ovbridge.compile(program, fallback=False, profile=True), example)
    assert error(replay(fast, x), program.module()(x)) < 0.05
    assert fast.report().precision == "int8"
    assert sum("i8" in kernel.lower() for kernel in kernels(fast, "aten::convolution")) >= 2, fast.report()
