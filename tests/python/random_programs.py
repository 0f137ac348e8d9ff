"""Seeded random programs of views, writes, reductions, branches and declined ops, and the calls to make of them.

Values are small integers held in floats, so that every result is exact and no branch hangs on a rounding.
"""

from typing import NamedTuple

import torch

DECLINED = ["aten::cumsum", "aten::flip", "aten::neg_"]

# In each pattern, a is any tensor of the program, and b is one that broadcasts to it.
VIEWS = [
    "{a}.transpose(0, -1)",
    "{a}.unsqueeze({dim})",
    "{a}.squeeze()",
    "{a}[0]",
    "{a}[..., -1]",
    "{a}[1:]",
    "{a}[..., ::2]",
    "{a}[..., :2]",
    "{a}.diagonal()",
    "{a}.view(-1)",
    "{a}.reshape(-1)",
    "{a}.flatten().view(2, -1)",
    "{a}.contiguous()",
    "{a}.detach()",
    "{a}.data",
    "{a}.expand(2, *{a}.shape)",
    "{a}.chunk(2, {dim})[-1]",
    "{a}.unbind({dim})[0]",
    "{a}.unfold(-1, 2, 2)",
    "{a}.unfold(0, 2, 1)",
    "{a}.movedim(0, -1)",
]
VALUES = [
    "{a} + {b}",
    "{a} - {b} * {n}",
    "({a} * {b}).clamp(-9, 9)",
    "{a}.relu()",
    "{a}.clone()",
    "torch.where({a} > {n}, {a}, {b})",
    "torch.maximum({a}, {b})",
    "torch.cat([{a}, {a} + {n}], {dim})",
    "torch.zeros_like({a})",
    "{a} + torch.tensor({n}.0)",
    "{a}.sum({dim})",
    "{a}.sum().clamp(-9, 9)",
    "{a}.amax({dim}, keepdim=True)",
    "({a} > {b}).sum({dim}).float()",
    "{a}.cumsum({dim})",
    "{a}.flip({dim})",
    "{a}[{a} > {n}].sum()",
    "{a}.sum() + {a} if {b}.sum() > {n} else {a} * 2",
]
WRITES = [
    "{a}.add_({n})",
    "{a}.mul_(-1)",
    "{a}.add_({b}.clone())",
    "{a}.copy_({b} + 1)",
    "{a}.zero_()",
    "{a}.fill_({n})",
    "{a}.relu_()",
    "{a}.neg_()",
    "{a}.clamp_(-2, 2)",
    "{a}.masked_fill_({b} > {n}, {n})",
    "{a}[0] = {n}",
    "{a}[..., 1:] += {n}",
    "{a}[{a} < {n}] = 1",
    "{a}[[0]] = {n}",
    "torch.add({a} * 2, {b} + 1, out={a})",
    "{a}.sub_(1) if {b}.sum() > {n} else None",
    "self.total = (self.total + {a}.sum()).clamp(-9, 9)",
]


class Program(torch.nn.Module):
    """Two inputs, a buffer that may be written, and one that may be rebound."""

    def __init__(self, source):
        super().__init__()
        self.register_buffer("buffer", torch.arange(16.0).view(4, 4) % 5 - 2)
        self.register_buffer("total", torch.zeros(()))
        namespace = {"torch": torch}
        exec(source, namespace)
        self.function = namespace["function"]

    def forward(self, x, y):
        return self.function(self, x, y)


def _broadcasts_to(small, large):
    return small.ndim <= large.ndim and all(
        a in (1, b) for a, b in zip(small.shape[::-1], large.shape[::-1], strict=False)
    )


def _may_overlap(tensor):
    """What a write to such a tensor does is undefined."""
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += (size - 1) * stride
    return False


def make_source(rng):
    """Each line is tried as it is made, so that the program runs on at least one kind of input."""
    module = Program("def function(): pass")
    tensors = {"x": torch.ones(4, 4), "y": torch.ones(4, 4), "buffer": module.buffer}
    unwritable, lines, length = set(), ["buffer = self.buffer"], rng.randint(3, 12)
    while len(lines) <= length:
        kind = rng.choice([VIEWS, VALUES, WRITES])
        a = rng.choice([*tensors, *list(tensors)[-2:] * 2])
        b = rng.choice([name for name, tensor in tensors.items() if _broadcasts_to(tensor, tensors[a])])
        pattern = rng.choice(kind)
        line = pattern.format(a=a, b=b, n=rng.randint(-2, 3), dim=rng.choice([0, -1]))
        name = f"t{len(lines)}"
        line = line if kind is WRITES else f"{name} = {line}"
        if kind is WRITES and a in unwritable:
            continue
        scope = {"torch": torch, "self": module, **tensors}
        try:
            exec(line, scope)
        except (RuntimeError, IndexError):
            continue
        if kind is not WRITES:
            if not scope[name].numel() or scope[name].ndim > 4:
                continue
            tensors[name] = scope[name]
            if kind is VIEWS and (a in unwritable or _may_overlap(scope[name]) or "unfold(0" in line):
                unwritable.add(name)
        lines.append(line)
    results = [list(tensors)[-1], *rng.choices(list(tensors), k=rng.randint(0, 2))]
    return "def function(self, x, y):\n" + "".join(
        f"    {line}\n" for line in [*lines, f"return {', '.join(results)},"]
    )


LAYOUTS = {
    "contiguous": lambda memory, rows: memory[: rows * 4].view(rows, 4),
    "transposed": lambda memory, rows: memory[: rows * 4].view(4, rows).t(),
    "with gaps": lambda memory, rows: memory[: rows * 8].view(rows, 8)[:, 1::2],
    "offset": lambda memory, rows: memory[4 : 4 + rows * 4].view(rows, 4),
}


class Arrangement(NamedTuple):
    """The shape, the strides and the aliasing of a call's inputs."""

    rows: int
    x_layout: str
    y_layout: str
    sharing: str

    def inputs(self, memory):
        x = LAYOUTS[self.x_layout](memory[0], self.rows)
        y = LAYOUTS[self.y_layout](memory[1 if self.sharing == "apart" else 0], self.rows)
        return (x, x) if self.sharing == "same" else (x, y)


def make_calls(rng, count):
    """An arrangement and fresh values for each call. Most calls repeat one of a few arrangements."""

    def arrangement():
        sharing = rng.choice(["apart", "apart", "same", "overlapping"])
        return Arrangement(rng.choice([4, 4, 4, 2, 6]), *rng.choices(list(LAYOUTS), [3, 1, 1, 1], k=2), sharing)

    usual = [Arrangement(4, "contiguous", "contiguous", "apart"), arrangement()]
    for call in range(count):
        chosen = arrangement() if rng.random() < 0.06 else usual[call >= 6 and rng.random() < 0.6]
        yield chosen, [torch.tensor(rng.choices(range(-3, 5), k=48), dtype=torch.float32) for _ in range(2)]
