"""Judges each measurement against its target, and prints it as a row of a Markdown table."""

from collections.abc import Iterator
from dataclasses import dataclass

HEADER = """\
| Case | Language | Eager | ovbridge | Over eager | Baseline | Error | Target | Result |
|---|---|--:|--:|--:|--:|--:|---|---|"""

PEER_FACTOR = 1.03
PEER_SECONDS = 80e-6
START_UP_CALLS = 15
DYNAMIC_SPEED_UP = 2
STEP_SPEED_UP = 0.95
CNN_STEP_SPEED_UP = 1.3
TENSORFLOW_SPEED_UPS = {"keras-resnet50": 1.6, "keras-mobilenet_v2": 3.5, "keras-fit-mlp": 1.5, "keras-fit-cnn": 1.0}
OVER_BASELINE = {"vgg16": 2.0, "unet": 2.0, "resnet18": 1.25, "resnet50": 1.1, "pipeline": 1 / 1.1}
STRICT_SPEED_UPS = {"Python": 1.7, "C#": 1.3}
TOLERANCE = 1e-4

# The lines of a table of another kind, and whether the outputs behind each were eager's.
type Lines = Iterator[tuple[str, bool]]


@dataclass
class Row:
    """One measurement. The C# benchmark prints the same fields as JSON."""

    case: str
    language: str
    eager: float
    ovbridge: float
    peer: float | None
    error: float
    """The largest difference from eager, as a share of the largest output."""
    compiles: int
    on_openvino: bool
    """Whether replays served the calls, with nothing falling back."""
    tolerance: float = TOLERANCE

    @property
    def correct(self) -> bool:
        return self.error <= self.tolerance

    def target(self) -> tuple[str, bool]:
        """What the case must reach, and whether it did."""
        if self.case.startswith("short: Dynamo"):
            return "none: it has no ovbridge in it", True
        if self.case in ("mlp", "add") or self.case.startswith("short"):
            return "eager + 5% or 3 us", self.ovbridge <= max(self.eager * 1.05, self.eager + 3e-6)
        if self.case == "mlp-strict":
            return f"{STRICT_SPEED_UPS[self.language]}x eager", self.eager / self.ovbridge >= STRICT_SPEED_UPS[
                self.language
            ]
        if self.peer and (least := OVER_BASELINE.get(self.case)):
            gain = self.peer / self.ovbridge
            return f"{least:.3g}x the baseline (reached {gain:.2f}x)", gain >= least
        if least := TENSORFLOW_SPEED_UPS.get(self.case):
            return f"{least}x TensorFlow's best", self.eager / self.ovbridge >= least
        if self.case.startswith("train-"):
            least = CNN_STEP_SPEED_UP if self.case in ("train-cnn", "train-resnet18") else STEP_SPEED_UP
            return f"{least}x eager", self.eager / self.ovbridge >= least
        if self.case == "start-up":
            calls = self.ovbridge / self.eager
            return f"{START_UP_CALLS} eager calls (took {calls:.1f})", calls <= START_UP_CALLS
        if self.case.startswith("sentences"):
            met = self.eager / self.ovbridge >= DYNAMIC_SPEED_UP and self.compiles == 1
            return f"{DYNAMIC_SPEED_UP}x eager, 1 compile (took {self.compiles})", met
        if self.peer is None:
            return "faster than eager", self.ovbridge < self.eager
        allowed = self.peer * PEER_FACTOR + PEER_SECONDS
        return f"baseline + 3% + 80 us = {duration(allowed)}", self.ovbridge <= allowed

    def __str__(self) -> str:
        target, met = self.target()
        result = "WRONG" if not self.correct else "pass" if met else "miss"
        cells = [
            self.case,
            self.language,
            duration(self.eager),
            duration(self.ovbridge),
            "" if self.case.endswith(("start-up", "calibration", "tuning")) else f"{self.eager / self.ovbridge:.2f}x",
            duration(self.peer) if self.peer else "",
            f"{self.error:.0e}",
            target,
            result if self.on_openvino else f"{result}, not wholly on OpenVINO",
        ]
        return line(*cells)


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 5e-4 else f"{seconds * 1e3:.2f} ms"
