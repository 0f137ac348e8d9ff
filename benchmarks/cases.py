"""What the Python cases share, and those of start-up and of sizes that vary."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import ovbridge
import sentences
import timing
from table import Row

CASES = ["start-up", "sentences"]
CNNS = ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_small"]
IMAGE = (1, 3, 224, 224)
MAX_WARM_UP_CALLS = 10


class Encoder(nn.Module):
    """MiniLM, from tokens to their last hidden states."""

    def __init__(self, folder: Path | None) -> None:
        import transformers

        super().__init__()
        bert: Any = transformers.BertModel
        if folder:
            self.bert = bert.from_pretrained(folder, dtype=torch.float32, add_pooling_layer=False)
        else:
            config = bert.config_class(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
            self.bert = bert(config, add_pooling_layer=False)
        self.eval()

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Any:
        return self.bert(tokens, attention_mask=mask).last_hidden_state


def with_statistics(model: nn.Module) -> nn.Module:
    """An untrained network with real batch-norm statistics and no zero layers, so its output depends on its input."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        model(torch.randn(2, *IMAGE[1:]))
    return model.eval()


def cnn(name: str) -> nn.Module:
    return with_statistics(torchvision.models.get_model(name))


def onnx_runtime(model: nn.Module, example: Tensor, array: object, scratch: Path) -> timing.Call:
    """A call of the exported model on `array`."""
    import onnxruntime  # type: ignore[import-untyped]

    ovbridge.export(model, (example,), scratch / "model.onnx")
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # Else its workers slow the next contender.
    session = onnxruntime.InferenceSession(scratch / "model.onnx", settings)
    return partial(session.run, None, {session.get_inputs()[0].name: array})


def warm_up(fast: Any, *inputs: Tensor) -> None:
    """Call until a compiled plan has served a call."""
    report = fast.report()
    for _ in range(MAX_WARM_UP_CALLS):
        fast(*inputs)
        if report.replays:
            return


def row(
    case: str, times: timing.Times, model: Callable[..., Tensor], fast: Any, samples: Sequence[Sequence[Tensor]]
) -> Row:
    """Check the outputs, and note where they were computed."""
    report = fast.report()
    replays = report.replays
    pairs = [(fast(*inputs), model(*inputs)) for inputs in samples]
    errors = torch.stack([(actual - expected).abs().max() / expected.abs().max() for actual, expected in pairs])
    on_openvino = report.replays - replays == len(samples) and not report.fell_back
    return Row(case, "Python", *times, float(errors.max()), report.compiles, on_openvino)


def start_up() -> Row:
    """From an eager ResNet-50 to the first compiled result. As the first case, it includes loading OpenVINO."""
    model, x = cnn("resnet50"), torch.randn(IMAGE)
    eager = statistics.median(timing.block(partial(model, x), 1))
    start = time.perf_counter()
    fast = ovbridge.compile(model)
    warm_up(fast, x)
    return row("start-up", timing.Times(eager, time.perf_counter() - start), model, fast, [[torch.randn(IMAGE)]])


def serve(model: Callable[..., object], samples: Sequence[Sequence[Tensor]]) -> None:
    for inputs in samples:
        model(*inputs)


def varying(minilm: Path | None) -> Iterator[Row]:
    """One compiled MiniLM on batches of every size and length. A call is a pass over all the sentences."""
    model = Encoder(minilm)
    sizes = {0: (1, sentences.MAX_BATCH), 1: (1, sentences.MAX_LENGTH)}
    fast = ovbridge.compile(model, dynamic={0: sizes, 1: sizes})
    for kind, batches in sentences.batches(minilm).items():
        samples = [(tokens, (tokens != sentences.PADDING).long()) for tokens in map(torch.tensor, batches)]
        times = timing.compare(partial(serve, model, samples), partial(serve, fast, samples), rounds=2)
        yield row(f"sentences, {kind}", times, model, fast, samples)


@torch.no_grad()
def measure(case: str, peer_folder: Path | None, minilm: Path | None) -> list[Row]:
    torch.manual_seed(0)
    return [start_up()] if case == "start-up" else list(varying(minilm))
