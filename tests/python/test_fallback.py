"""Ops that stay in PyTorch, between the regions that run on OpenVINO."""

import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn

import ovbridge

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore:Part of this model")]

custom_calls = []


@torch.library.custom_op("ovbridge_test::reverse", mutates_args=())
def reverse(x: torch.Tensor) -> torch.Tensor:
    custom_calls.append("reverse")
    return torch.from_numpy(x.numpy()[::-1].copy())


@torch.library.custom_op("ovbridge_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    custom_calls.append("double_")
    x.numpy()[:] *= 2


def ops_that_fell_back(fast):
    return {entry.op for entry in fast.report().fell_back}


class Spectrogram(nn.Module):
    def forward(self, x):
        return torch.stft(x, 16, window=torch.hann_window(16), return_complex=True).abs()


def test_an_odd_op_in_front_of_a_network():
    model = randomise(nn.Sequential(Spectrogram(), nn.Conv1d(9, 4, 3), nn.ReLU()))
    fast = assert_replays_like_eager(model, lambda: (torch.randn(2, 64),), disabled_ops=["aten::_fft_r2c"])
    assert "aten::convolution" in fast.report().ran_on_openvino
    assert ("aten::_fft_r2c", "0") in [(entry.op, entry.module) for entry in fast.report().fell_back]


def test_without_fallback_a_declined_op_is_an_error():
    fast = ovbridge.compile(nn.Sequential(nn.Linear(3, 3), nn.Tanh()).eval(), fallback=False, disabled_ops=["tanh"])
    with pytest.raises(ovbridge.UnsupportedOpError, match=r"aten::tanh in module 1 \(Tanh\)"):
        fast(torch.randn(3))


def test_a_custom_op_runs_once_for_each_call():
    def function(x):
        y = reverse(x + 1)
        double_(y)
        return y.sin()

    fast = on_openvino(function)
    for _ in range(5):
        x = torch.randn(5)
        custom_calls.clear()
        assert_agrees(fast(x), ((x + 1).flip(0) * 2).sin())
        assert custom_calls == ["reverse", "double_"]
    assert fast.report().replays >= 2 and "ovbridge_test::reverse" in ops_that_fell_back(fast)


def test_random_ops_give_eagers_values():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8))

    def function(x):
        y = model(x + torch.randn_like(x))
        return y * torch.rand(()) if x.sum() > 0 else y

    inputs = [torch.rand(8) * sign for sign in (1, 1, 1, -1, 1, -1, -1, 1, -1)]

    def results(function):
        torch.manual_seed(1)
        return [*map(function, inputs), torch.rand(1)]

    fast = on_openvino(function)
    assert_agrees(results(fast), results(function))
    assert fast.report().replays >= 4


def test_an_index_out_of_range_raises_eagers_error():
    model = nn.Embedding(4, 2).eval()
    fast = warm_up(on_openvino(model, fallback=False), torch.tensor([1]))
    with pytest.raises(IndexError):
        fast(torch.tensor([4]))
    assert_agrees(replay(fast, torch.tensor([3])), model(torch.tensor([3])))


def test_a_plan_that_differs_from_eager_is_not_used():
    def sensitive(x):
        return (x.exp() * 1e7).sin()  # The last bit of exp decides the result.

    fast = on_openvino(sensitive)
    for _ in range(4):
        x = torch.randn(1000)
        assert torch.equal(fast(x), sensitive(x))
    assert fast.report().replays == 0 and "against eager" in fast.report().fell_back[0].cause


def test_a_failure_to_compile_runs_eagerly_and_is_reported():
    fast, x = on_openvino(torch.tanh, config={"NO_SUCH_PROPERTY": "1"}), torch.randn(3)
    assert all(torch.equal(fast(x), x.tanh()) for _ in range(4))
    assert "NO_SUCH_PROPERTY" in fast.report().fell_back[0].cause


def test_a_region_too_small_to_pay_stays_in_pytorch():
    fast, x = ovbridge.compile(torch.relu), torch.randn(3)
    assert all(torch.equal(fast(x), x.relu()) for _ in range(4))
    assert fast.report().compiles == 0 and "too small" in fast.report().fell_back[0].cause


def test_an_error_that_the_model_catches():
    def function(x):
        try:
            return torch.linalg.cholesky(x) + 1
        except torch.linalg.LinAlgError:
            return -x

    fast = on_openvino(function)
    for sign in (-1, -1, -1, 1, 1, 1, -1):
        assert_agrees(fast(torch.eye(2) * sign), function(torch.eye(2) * sign))


def test_a_trace_computes_singular_values_as_eager_does():
    x = torch.tensor([[1.0, torch.inf], [0.0, 2.0]])
    fast = on_openvino(lambda x: torch.linalg.matrix_norm(x, "nuc"))
    assert_agrees([fast(x) for _ in range(3)], [torch.linalg.matrix_norm(x, "nuc")] * 3)


@pytest.mark.parametrize("transform", [torch.fft.ifft, torch.fft.ihfft, lambda x: torch.fft.hfft(torch.fft.rfft(x))])
def test_transforms_that_conjugate_lazily(transform):
    assert_replays_like_eager(lambda x: (transform(x) + 0j).real, lambda: (torch.randn(8),))


def test_constants_that_only_the_host_understands():
    assert_replays_like_eager(lambda x: ((x + 1) * 2j).imag.clamp(-torch.inf, 9), lambda: (torch.randn(4),))


def test_an_op_without_a_lowering_runs_as_its_decomposition():
    from ovbridge._native import lib

    assert not lib.ovb_has_lowering(b"aten::_chunk_cat"), "choose another op for this test"
    function = lambda a, b: torch._chunk_cat([a, b], 0, 2)  # noqa: E731
    assert_replays_like_eager(function, lambda: (torch.randn(3), torch.randn(6)), fallback=False)


def test_fused_attention_runs_on_openvino():
    attention = randomise(nn.MultiheadAttention(8, 2, batch_first=True))
    assert_replays_like_eager(lambda x: attention(x, x, x), lambda: (torch.randn(2, 5, 8),), fallback=False)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_encoder_treats_padding_as_its_fast_path_does():
    model = randomise(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1))
    fast, padding = on_openvino(model), torch.arange(5) >= torch.tensor([[5], [3]])
    for _ in range(6):
        x = torch.randn(2, 5, 8)
        assert_agrees(fast(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))


def test_a_length_is_not_frozen():
    model = randomise(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    fast, x = warm_up(on_openvino(model, fallback=False), torch.randn(2, 5, 8)), torch.randn(3, 9, 8)
    assert_agrees(fast(x), model(x))
    assert_agrees(replay(warm_up(fast, torch.randn(3, 9, 8)), x), model(x))


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM, nn.RNN])
def test_a_recurrent_layer_is_one_op(layer):
    fast = assert_replays_like_eager(layer(3, 4).eval(), lambda: (torch.randn(6, 2, 3),), fallback=False)
    assert fast.report().ran_on_openvino.keys() & {"aten::gru", "aten::lstm", "aten::rnn_tanh"}


def test_packed_sequences_are_replayed():
    lstm, lengths = nn.LSTM(3, 4).eval(), torch.tensor([2, 5])

    def function(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True)

    fast = assert_replays_like_eager(function, lambda: (torch.randn(2, 5, 3), lengths))
    other = torch.randn(2, 5, 3), torch.tensor([5, 3])
    with torch.no_grad():
        assert_agrees(fast(*other), function(*other))


def test_calls_that_are_too_small_do_not_keep_larger_ones_from_openvino():
    weight = torch.randn(256, 256)

    def project(x):
        return (x @ weight[: len(x), : len(x)] if len(x) > 4 else x) + 1

    fast = ovbridge.compile(project)
    for _ in range(50):
        small = torch.randn(4)
        assert torch.equal(fast(small), small + 1)
    assert not fast.report().replays
    large = torch.randn(256, 256)
    assert_agrees(replay(warm_up(fast, large), large), project(large))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_pays_on_its_own(kind):
    model = kind(64, 128).eval()
    fast = warm_up(ovbridge.compile(model), torch.randn(16, 1, 64))
    x = torch.randn(16, 1, 64)
    assert_agrees(replay(fast, x), model(x))
    assert not fast.report().fell_back
