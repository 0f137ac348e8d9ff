"""The cases of lower precisions. An error here is the relative L2 error, which the accuracy gate measures."""

import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import cases
import ovbridge
import photos
import sentences
import timing
from peer import Peer
from table import Row, duration

PEER_CASES = [f"{precision}-{name}" for precision in ("int8", "bf16") for name in (*cases.CNNS, "minilm")]
OVER_ONNX_RUNTIME = {"auto-resnet18": 2.0, "auto-minilm": 1.8}
CASES = [*PEER_CASES, *OVER_ONNX_RUNTIME, "calibration", "int4-llama"]
PYTHON_ONLY = [case for case in CASES if case not in PEER_CASES or case.endswith("minilm")]

ROUNDS = 4
TOKENS = 128
CALIBRATION_CALLS = 150
LLAMA_SPEED_UP = 3
LLAMA_SHRINKS = 5
NEW_TOKENS = 12


@dataclass
class JudgedRow(Row):
    """A row whose case has worked out its own target."""

    verdict: tuple[str, bool] = ("", False)

    def target(self) -> tuple[str, bool]:
        return self.verdict


def peer_file(case: str) -> str:
    """The stem of the converter's IR for any case."""
    return f"{case.removeprefix('int8-')}_int8" if case.startswith("int8-") else case.removeprefix("bf16-")


def possible(chosen: list[str]) -> list[str]:
    """On a CPU without bf16, both contenders of a bf16 case would run the f32 case again."""
    others = [case for case in chosen if not case.startswith("bf16-")]
    if others == chosen or torch.cpu._is_avx512_bf16_supported():
        return chosen
    print("This CPU has no bf16, so those cases are left out.", file=sys.stderr)
    return others


def checked(case: str, times: timing.Times, model: Callable[..., Tensor], fast: Any, x: Tensor) -> dict[str, Any]:
    """The fields of a row. On a new input, the error must be near what the gate has reported."""
    report = fast.report()
    replays = report.replays
    actual, expected = fast(x), model(x)
    error = float((actual - expected).norm() / expected.norm())
    on_openvino = report.replays > replays and not report.fell_back
    row = Row(case, "Python", *times, error, report.compiles, on_openvino, max(2 * report.error, 1e-4))
    return vars(row)


def against_peer(case: str, peer_folder: Path | None, minilm: Path | None) -> Row:
    precision, _, name = case.partition("-")
    is_text = name == "minilm"
    model = cases.Encoder(minilm) if is_text else cases.cnn(name)
    sample = partial(torch.randint, sentences.VOCABULARY, (1, TOKENS)) if is_text else partial(torch.randn, cases.IMAGE)
    x, data = sample(), [sample() for _ in range(8)]
    fast = ovbridge.compile(model, precision=precision, calibration=data, max_error=math.inf)
    cases.warm_up(fast, x)
    arithmetic = "f32" if precision == "int8" else precision
    peer = Peer(peer_folder / f"{peer_file(case)}.xml", x, arithmetic) if peer_folder else None
    times = timing.compare(partial(model, x), partial(fast, x), peer, rounds=ROUNDS)
    return Row(**checked(case, times, model, fast, sample()))


def resnet18(models: Path) -> nn.Module:
    from safetensors.torch import load_file

    model: nn.Module = torchvision.models.resnet18()
    model.load_state_dict(load_file(models / "resnet18" / "model.safetensors"))
    return model.eval()


def against_onnx_runtime(case: str, models: Path, scratch: Path) -> Row:
    """Real weights, real data and default options."""
    if case == "auto-resnet18":
        model, data = resnet18(models), photos.crops(photos.CALIBRATION, 34)
    else:
        model = cases.Encoder(models / "all-MiniLM-L6-v2")
        text = torch.tensor([token for row in sentences.tokenize(models / "all-MiniLM-L6-v2") for token in row[1:-1]])
        rows = text[: len(text) // (TOKENS - 2) * (TOKENS - 2)].view(-1, TOKENS - 2)
        data = nn.functional.pad(nn.functional.pad(rows, (1, 0), value=101), (0, 1), value=102)  # [CLS] and [SEP]
    x = data[:1]
    fast = ovbridge.compile(model, precision="auto", calibration=data[2:])
    cases.warm_up(fast, x)

    rival = cases.onnx_runtime(model, x, x.numpy(), scratch)
    eager, ours, theirs = timing.compare(partial(model, x), partial(fast, x), rival, rounds=ROUNDS)
    assert theirs is not None
    report, wanted = fast.report(), OVER_ONNX_RUNTIME[case]
    chosen = f"{report.precision} with {len(report.kept_in_float)} layers in f32"
    target = f"{wanted}x ONNX Runtime's {duration(theirs)} (reached {theirs / ours:.2f}x, by {chosen})"
    fields = checked(case, timing.Times(eager, ours), model, fast, data[1:2])
    return JudgedRow(**fields, verdict=(target, theirs / ours >= wanted))


def calibration() -> Row:
    """From an eager ResNet-50, as torchvision initialises it, to its first int8 result."""
    model, data = torchvision.models.resnet50().eval(), photos.crops(photos.CALIBRATION, 66)
    eager = statistics.median(timing.block(partial(model, data[:1]), 0.5))
    start = time.perf_counter()
    fast = ovbridge.compile(model, precision="int8", calibration=torch.split(data[2:], 8))
    cases.warm_up(fast, data[:1])
    times = timing.Times(eager, time.perf_counter() - start)
    calls = times.ovbridge / eager
    target = (
        f"{CALIBRATION_CALLS} eager calls (took {calls:.0f}, with {len(fast.report().kept_in_float)} layers in f32)"
    )
    return JudgedRow(
        **checked("calibration", times, model, fast, data[1:2]), verdict=(target, calls <= CALIBRATION_CALLS)
    )


def llama(scratch: Path) -> Row:
    """A call is one token of `generate`, with a KV cache, from 297 million random weights."""
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 18, "num_attention_heads": 16}
    architecture: Any = transformers.LlamaForCausalLM
    model = architecture(architecture.config_class(**sizes)).eval()
    options: dict[str, Any] = {"precision": "int4-weights", "max_error": math.inf}
    prompt, other = torch.randint(model.config.vocab_size, (2, 1, 4))

    ovbridge.export(lambda tokens: model(tokens, use_cache=False).logits, (prompt,), scratch / "llama.xml", **options)
    shrinks = sum(weight.nbytes for weight in model.parameters()) / sum(f.stat().st_size for f in scratch.iterdir())

    def generate(which: Any, tokens: Tensor) -> Any:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return which.generate(tokens, do_sample=False, output_logits=True, return_dict_in_generate=True, **lengths)

    fast = ovbridge.compile(model, **options)
    for _ in range(3):
        generate(fast, prompt)
    eager, ours, _ = timing.compare(partial(generate, model, prompt), partial(generate, fast, prompt), rounds=2)
    report = fast.report()
    replays = report.replays
    result = generate(fast, other)
    actual, expected = torch.stack(result.logits, 1), model(result.sequences[:, :-1]).logits[:, -NEW_TOKENS:]
    error = float((actual - expected).norm() / expected.norm())
    target = f"{LLAMA_SPEED_UP}x eager, and {LLAMA_SHRINKS}x smaller on disk (reached {shrinks:.1f}x)"
    verdict = (target, eager / ours >= LLAMA_SPEED_UP and shrinks >= LLAMA_SHRINKS)
    times = timing.Times(eager / NEW_TOKENS, ours / NEW_TOKENS)
    on_openvino = report.replays - replays == NEW_TOKENS and not report.fell_back
    return JudgedRow("int4-llama", "Python", *times, error, report.compiles, on_openvino, 2 * report.error, verdict)


@torch.no_grad()
def measure(case: str, peer_folder: Path | None, minilm: Path | None) -> Iterator[Row]:
    """The cases against ONNX Runtime need real weights, and give no row without them."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        if case in PEER_CASES:
            yield against_peer(case, peer_folder, minilm)
        elif case == "calibration":
            yield calibration()
        elif case == "int4-llama":
            yield llama(Path(scratch))
        elif minilm:
            yield against_onnx_runtime(case, minilm.parent, Path(scratch))
