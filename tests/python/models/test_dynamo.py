"""Public architectures through `torch.compile`."""

import pytest
import test_families as families
import timm
import torch
import torchvision
import transformers
from networks import images, with_true_statistics
from support import assert_agrees, assert_differ, randomise, replay_graphs, through_dynamo
from test_text import DECODERS, decoder, random_tokens

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad", "fresh_dynamo")

QUICK = {"squeezenet1_1", "bert"}


def marked(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def assert_second_call_is_eagers(model, size):
    model, traced, fresh = with_true_statistics(model, size), images(1, size), images(1, size)
    fast, expected = through_dynamo(model), model(fresh)
    assert_differ(fast(traced), expected)
    assert_agrees(replay_graphs(fast, fresh), expected)


@pytest.mark.parametrize("name", marked(families.TORCHVISION))
def test_torchvision_classification(name):
    options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    assert_second_call_is_eagers(torchvision.models.get_model(name, **options), families.TORCHVISION[name])


@pytest.mark.parametrize("name", marked(families.SEGMENTATION))
def test_torchvision_segmentation(name):
    assert_second_call_is_eagers(torchvision.models.get_model(name, weights_backbone=None), 64)


@pytest.mark.parametrize("name", marked(families.TIMM))
def test_timm(name):
    assert_second_call_is_eagers(timm.create_model(name), families.TIMM[name])


@pytest.mark.parametrize("name", marked(families.TRANSFORMERS))
def test_transformers(name):
    settings, make_inputs = families.TRANSFORMERS[name]
    model = randomise(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)))
    fast, fresh = through_dynamo(model), make_inputs()
    expected = families.tensors_of(model(**fresh))
    assert_differ(families.tensors_of(fast(**make_inputs())), expected)
    assert_agrees(families.tensors_of(replay_graphs(fast, **fresh)), expected)


def prompt(*lengths):
    """Padded on the left."""
    return {key: value.flip(1) for key, value in random_tokens(*lengths).items() if key != "token_type_ids"}


def twins(name):
    model, twin = decoder(name), decoder(name)
    twin.load_state_dict(model.state_dict())
    return model, twin


@pytest.mark.parametrize("name", ["llama", pytest.param("gpt2", marks=pytest.mark.slow)])
def test_generate_compiles_nothing_for_a_token(name):
    (model, twin), steps = twins(name), 12
    model.forward = through_dynamo(model.forward)
    with ovbridge.report() as whole:
        for lengths in [(5, 3), (4, 7), (9, 2)]:
            tokens = prompt(*lengths)
            with ovbridge.report() as last:
                found = model.generate(**tokens, max_new_tokens=steps)
            assert torch.equal(found, twin.generate(**tokens, max_new_tokens=steps))
            assert len(found[:, -steps:].unique()) > 2
    assert (last.replays, last.traces) == (steps, 0), last
    assert whole.compiles == 4, whole  # The prompt and the steps, each at its first size and at any.


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("settings", [{"cache_implementation": "static"}, {"num_beams": 2}], ids=["static", "beams"])
def test_generate_in_other_ways(name, settings):
    (model, twin), steps = twins(name), 8
    model.compile(backend="ovbridge", options={"fallback": False})
    for _ in range(3):
        tokens = prompt(5, 3)
        with ovbridge.report() as last:
            found = model.generate(**tokens, **settings, max_new_tokens=steps)
        assert torch.equal(found, twin.generate(**tokens, **settings, max_new_tokens=steps))
    assert last.replays == steps and not last.compiles, last
