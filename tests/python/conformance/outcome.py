"""What came of one entry in one dtype."""

import enum
from dataclasses import dataclass, field

# It stands where a dtype would, for the forward and backward passes in float32.
GRADIENTS = "gradients"


class Status(enum.Enum):
    OPENVINO = "wholly on OpenVINO"
    TRIVIAL = "a constant or no op"
    DECLINED = "partly or wholly in PyTorch"
    WRONG = "wrong"
    CRASHED = "crashed"
    SKIPPED = "no sample that eager runs"


@dataclass
class Outcome:
    name: str
    dtype: str
    status: Status
    detail: str = ""
    samples: int = 0
    complete: bool = False
    """Whether those were all of its samples."""
    ops: set[str] = field(default_factory=set)
    """The ATen ops that OpenVINO ran."""

    @property
    def is_module(self):
        return self.name.startswith("nn.") and not self.name.startswith("nn.functional.")

    def __str__(self):
        return f"{self.status.name:8} {self.name} [{self.dtype}] {self.detail}".rstrip()
