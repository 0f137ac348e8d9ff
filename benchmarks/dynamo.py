"""`torch.compile` with the backend "ovbridge", against Inductor, `ovbridge.compile` and eager."""

import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import cases
import ovbridge
import sentences
import timing
from table import TOLERANCE, Lines, duration, line

MODELS = ["resnet18", "resnet50", "mobilenet_v3_small", "minilm"]
OVER_INDUCTOR = 2
OVER_DIRECT = 1.1  # On all but the smallest model.
SHARE_OF_COLD_TIME = 1 / 3
NEW_TOKENS = 32
SIZES = {"vocab_size": 8000, "hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
DECODERS = {"llama": SIZES | {"intermediate_size": 688}, "gpt2": SIZES}


def first_result(model: nn.Module, backend: str, x: torch.Tensor) -> tuple[Any, float]:
    start = time.perf_counter()
    compiled = torch.compile(model, backend=backend)
    compiled(x)
    return compiled, time.perf_counter() - start


@torch.no_grad()
def against_inductor(minilm: Path | None) -> Lines:
    """Inductor has its default settings, and a cache that is empty before the first model."""
    first = ("First result", "Inductor's")
    yield line("Model", "Eager", "Inductor", "ovbridge.compile", "Backend", "Over Inductor", *first, "Result"), True
    yield "|---|--:|--:|--:|--:|--:|--:|--:|---|", True
    gains = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for name in MODELS:
            torch.compiler.reset()
            is_text = name == "minilm"
            model = cases.Encoder(minilm) if is_text else cases.cnn(name)
            sample = (
                partial(torch.randint, sentences.VOCABULARY, (1, 128)) if is_text else partial(torch.randn, cases.IMAGE)
            )
            x, fresh, direct = sample(), sample(), ovbridge.compile(model)
            (backend, start), (inductor, cold) = (first_result(model, each, x) for each in ("ovbridge", "inductor"))
            cases.warm_up(direct, x)
            times = timing.medians([partial(each, x) for each in (model, inductor, direct, backend)], rounds=4)
            with ovbridge.report() as report:
                actual, expected = backend(fresh), model(fresh)
            correct = bool((actual - expected).abs().max() <= TOLERANCE * expected.abs().max())
            is_close = times[3] <= OVER_DIRECT * times[2] or name == "mobilenet_v3_small"
            met = is_close and start <= SHARE_OF_COLD_TIME * cold and report.replays and not report.fell_back
            gains.append(times[1] / times[3])
            result = "WRONG" if not correct else "pass" if met else "miss"
            yield (
                line(name, *map(duration, times), f"{gains[-1]:.2f}x", f"{start:.1f} s", f"{cold:.1f} s", result),
                correct,
            )
    mean = statistics.geometric_mean(gains)
    yield line("geometric mean", *[""] * 4, f"{mean:.2f}x", "", "", "pass" if mean >= OVER_INDUCTOR else "miss"), True


def generate() -> Lines:
    """Greedy decoding with a KV cache, after two prompts of other lengths have warmed the model up."""
    import transformers

    yield line("Model", "Eager, a token", "Backend, a token", "Over eager", "Compiles in all", "Result"), True
    yield "|---|--:|--:|--:|--:|---|", True
    for name, sizes in DECODERS.items():
        torch.compiler.reset()
        config = transformers.AutoConfig.for_model(name, **sizes, pad_token_id=0, bos_token_id=1, eos_token_id=None)
        models: list[Any] = []
        for _ in range(2):
            torch.manual_seed(0)
            models.append(transformers.AutoModelForCausalLM.from_config(config).eval())  # type: ignore[no-untyped-call]
        models[1].compile(backend="ovbridge")
        *warm_up, prompt = (torch.randint(2, config.vocab_size, (1, length)) for length in (9, 12, 16))
        eager, fast = (partial(model.generate, max_new_tokens=NEW_TOKENS) for model in models)
        with ovbridge.report() as start:
            for each in warm_up:
                fast(each)
        with ovbridge.report() as report:
            correct = torch.equal(fast(prompt), eager(prompt))
        times = [
            each / NEW_TOKENS for each in timing.medians([partial(eager, prompt), partial(fast, prompt)], rounds=5)
        ]
        met = times[1] < times[0] and report.replays == NEW_TOKENS and not report.compiles
        result = "WRONG" if not correct else "pass" if met else "miss"
        yield line(name, *map(duration, times), f"{times[0] / times[1]:.2f}x", start.compiles, result), correct
