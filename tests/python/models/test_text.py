"""Encoders and decoders from transformers, on text of any length."""

import itertools
import re
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from onnx_files import assert_onnx_agrees
from support import assert_agrees, assert_differ, on_openvino, randomise, replay, warm_up

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")

TOKENS = {0: (1, 64), 1: (1, 512)}
DYNAMIC = {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS}
SMALL = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}


def sentences(count):
    """Real prose, from the manual that comes with Python."""
    text = " ".join(" ".join(topics[topic] for topic in sorted(topics)).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][\w ,’()-]{20,200}\.(?= )", text)))[:count]  # noqa: RUF001


def batches(items):
    """A batch of one has no padding, and the others nearly always have."""
    remaining = iter(items)
    return itertools.takewhile(
        len, (list(itertools.islice(remaining, size)) for size in itertools.cycle((1, 8, 3, 1, 12)))
    )


def random_tokens(*lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    ids = torch.randint(1, 99, mask.shape) * mask
    return {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": mask}


@pytest.fixture(scope="module")
def minilm(real_models):
    folder = real_models / "all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def bert():
    return randomise(transformers.BertModel(transformers.BertConfig(**SMALL, intermediate_size=64)))


def assert_one_compile_serves(model, first, others):
    fast = warm_up(ovbridge.compile(model, dynamic=DYNAMIC, fallback=False), **first)
    for tokens in others:
        assert_agrees(replay(fast, **tokens), model(**tokens))
    assert fast.report().compiles == 1


def assert_one_file_serves(model, first, others, path, **options):
    ovbridge.export(model, first, path, **options)
    loaded = ovbridge.load(path)
    assert {port.name for port in loaded.inputs} == set(first)
    for tokens in others:
        outputs, expected = loaded(**tokens), dict(model(**tokens))
        assert [port.name for port in loaded.outputs] == list(expected)
        assert_agrees(list(outputs) if len(expected) > 1 else [outputs], list(expected.values()))
    assert_onnx_agrees(model, first, *others, **options)


@pytest.mark.parametrize("first", [(5,), (4, 2, 4, 3)], ids=["unpadded", "padded"])
def test_an_encoder_serves_any_batch(bert, first, tmp_path):
    others = [random_tokens(*lengths) for lengths in [(9,), (7, 7), (3, 12, 5), (512, 2), (1,), (1, 1)]]
    assert_one_compile_serves(bert, random_tokens(*first), others)
    assert_one_file_serves(bert, random_tokens(*first), others, tmp_path / "bert.xml", dynamic=DYNAMIC)


def test_a_static_file_serves_padded_and_unpadded_batches(bert, tmp_path):
    assert_one_file_serves(bert, random_tokens(6, 6), [random_tokens(6, 2), random_tokens(6, 6)], tmp_path / "bert.xml")


def test_minilm_at_one_size(minilm):
    model, tokenizer = minilm
    first, second = (tokenizer(text, padding="max_length", max_length=64, return_tensors="pt") for text in sentences(2))
    fast = warm_up(ovbridge.compile(model, fallback=False), **first)
    assert_differ(model(**first), model(**second))
    assert_agrees(replay(fast, **second), model(**second))


@pytest.mark.parametrize("count", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_minilm_on_sentences(minilm, count, tmp_path):
    model, tokenizer = minilm
    first, *texts = sentences(count + 1)
    assert len(texts) == count
    example, *others = (tokenizer(batch, padding=True, return_tensors="pt") for batch in ([first], *batches(texts)))
    assert {bool(tokens.attention_mask.all()) for tokens in others} == {False, True}
    assert_one_compile_serves(model, example, others)
    assert_one_file_serves(model, example, others[:4], tmp_path / "minilm.xml", dynamic=DYNAMIC)


def test_a_pipeline_takes_a_compiled_model(minilm):
    model, tokenizer = minilm
    fast = on_openvino(model)
    eager, compiled = (transformers.pipeline("feature-extraction", each, tokenizer=tokenizer) for each in (model, fast))
    for text in sentences(8):
        assert_agrees(compiled(text, return_tensors=True), eager(text, return_tensors=True))
    assert fast.report().replays >= 4 and not fast.report().fell_back, fast.report()


SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
DECODERS = {
    "gpt2": lambda: transformers.GPT2Config(**SMALL, **SPECIAL_TOKENS),
    "llama": lambda: transformers.LlamaConfig(**SMALL, **SPECIAL_TOKENS, intermediate_size=64, num_key_value_heads=2),
}


def decoder(name):
    return randomise(transformers.AutoModelForCausalLM.from_config(DECODERS[name]()))


@pytest.mark.parametrize("name", DECODERS)
def test_generate_with_left_padding_and_beams(name):
    model, steps = decoder(name), 10
    fast = ovbridge.compile(model, fallback=False)
    prompts = [((5, 3), 1), ((4, 7), 1), ((6,), 1), ((3, 5), 3), ((8, 8, 2), 1), ((4,), 2), ((9, 2, 4), 2)]
    for lengths, beams in prompts:
        tokens = {key: value.flip(1) for key, value in random_tokens(*lengths).items() if key != "token_type_ids"}
        replays = fast.report().replays
        found, expected = (each.generate(**tokens, max_new_tokens=steps, num_beams=beams) for each in (fast, model))
        assert torch.equal(found, expected)
        assert len(expected[:, -steps:].unique()) > 2
    assert fast.report().replays - replays == steps, fast.report()
    assert fast.report().compiles <= 3, fast.report()


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_exports_for_any_batch(name, tmp_path):
    def prompts(*lengths):
        return {key: value for key, value in random_tokens(*lengths).items() if key != "token_type_ids"}

    model, path = decoder(name), tmp_path / "decoder.xml"
    model.config.use_cache = False
    dynamic = {"input_ids": TOKENS, "attention_mask": TOKENS}
    assert_one_file_serves(model, prompts(5, 5), [prompts(9), prompts(1), prompts(3, 12, 7)], path, dynamic=dynamic)


def test_generate_with_a_cache_that_counts_its_tokens():
    """The cache of a sliding window keeps a plain integer, which outgrows its tensors once the window is full."""
    config = transformers.MistralConfig(
        **SMALL, **SPECIAL_TOKENS, intermediate_size=64, num_key_value_heads=2, sliding_window=24
    )
    model = randomise(transformers.AutoModelForCausalLM.from_config(config))
    fast, prompt = on_openvino(model), torch.randint(1, 99, (1, 9))
    assert torch.equal(*(each.generate(prompt, max_new_tokens=18) for each in (fast, model)))
    assert fast.report().replays >= 10, fast.report()


def test_a_pipeline_generates_with_a_compiled_model():
    model = decoder("gpt2")
    fast = on_openvino(model)
    letters = {letter: number for number, letter in enumerate(["[UNK]", *"abcdefghijklmnopqrstuvwxyz"])}
    tokenizer = transformers.BertTokenizer(vocab=letters | {f"word{n}": n for n in range(len(letters), 95)})
    eager, compiled = (transformers.pipeline("text-generation", each, tokenizer=tokenizer) for each in (model, fast))
    for text in ("a b c", "z y"):
        assert compiled(text, max_new_tokens=10, do_sample=False) == eager(text, max_new_tokens=10, do_sample=False)
    assert fast.report().replays >= 10, fast.report()
