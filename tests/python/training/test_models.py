"""Models from libraries, trained as their users train them."""

import functools

import pytest
import torch
import transformers
from support import assert_agrees, randomise
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import SGD
from twins import WAYS, Twins, batch

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


class Text(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, tokens):
        return self.inner(tokens, attention_mask=(tokens > 0).long(), labels=tokens)


def gpt2():
    config = transformers.GPT2Config(vocab_size=11, n_embd=8, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1)
    return transformers.GPT2LMHeadModel(config)


def bert():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=11, **sizes))


def tokens():
    return nn.functional.pad(torch.randint(1, 11, (4, 5)), (0, 1)), torch.randint(3, (4,))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [gpt2, bert])
def test_a_language_model_that_computes_its_own_loss(make, way):
    report = Twins(randomise(Text(make())).train(), way, loss_fn=lambda output, _: output.loss).train(8, tokens)
    assert {each.op for each in report.fell_back} == {"aten::bernoulli_"}, report


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_whose_final_state_goes_unused(layer, way):
    model = nn.Sequential(nn.Embedding(11, 4, padding_idx=0), layer(4, 3, batch_first=True))
    twins = Twins(model, way, loss_fn=lambda output, target: cross_entropy(output[0][:, -1], target))
    assert "aten::embedding_dense_backward" in twins.train(8, tokens).ran_on_openvino


@pytest.mark.parametrize("way", WAYS)
def test_a_step_in_shards(tmp_path, way):
    block = [nn.Conv2d(2, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 8, 5, stride=2), nn.Tanh(), nn.Dropout()]
    model = nn.Sequential(*block, nn.Flatten(), nn.Linear(8 * 14 * 14, 3))
    twins = Twins(model, functools.partial(way, threads=2, dump_dir=tmp_path), functools.partial(SGD, lr=0.01))
    twins.train(4, lambda: (torch.randn(32, 2, 32, 32), torch.randint(3, (32,))))
    assert list(max(tmp_path.iterdir()).glob("*-shard.xml"))


@pytest.mark.parametrize("way", WAYS)
def test_a_running_mean_that_is_zero_in_theory(way):
    """As where one of MobileNet's blocks leads into the next. It holds only noise, so the logits are compared."""
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3, bias=False), nn.BatchNorm1d(3))
    twins = Twins(model, way)
    for _ in range(4):
        x, target = batch()
        assert_agrees(twins.step(x, target), twins.twin_step(x, target))
    assert model[2].running_mean.abs().max() < 1e-6
    assert twins.step.report().replays and not twins.step.report().fell_back, twins.step.report()
    assert_agrees(model.eval()(x), twins.twin.eval()(x))
