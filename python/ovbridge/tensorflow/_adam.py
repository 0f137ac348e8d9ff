"""Takes Adam's arithmetic out of a training step, and has the core's fused loop do it in the variables' own memory.

In the network, each weight and both of its moments would be an input and an output, and would take twice the memory.
"""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ovbridge._native import ffi, lib, raise_if_set
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._ops import Op, Value
from ovbridge.tensorflow._patterns import Found, find
from ovbridge.tensorflow._variables import Variable

_AVERAGE = ("AddV2", "average", ("Mul", ("Sub", "gradient", "average"), "share"))
_SQUARES = ("AddV2", "squares", ("Mul", ("Sub", ("Square", "gradient"), "squares"), "square_share"))
_STEP = ("RealDiv", ("Mul", _AVERAGE, "step_size"), ("AddV2", ("Sqrt", _SQUARES), "epsilon"))
_DECAYED = ("Sub", "weight", ("Mul", ("Mul", "weight", "decay"), "learning_rate"))
_PATTERNS = ("Sub", _DECAYED, _STEP), ("Sub", "weight", _STEP)
_SETTINGS = ("share", "square_share", "epsilon", "decay")
_LEAST_SHARE = 9e-5  # The core works from one minus the share, in float32.
# Their results are scalars if their inputs are, and depend on no attribute but a type.
_ELEMENTWISE = frozenset(
    """AddV2 Cast Ceil Cos Equal Exp Floor FloorDiv FloorMod Greater GreaterEqual Less LessEqual Log LogicalAnd Maximum
    Minimum Mul Neg Pow RealDiv Rsqrt SelectV2 Sqrt Sub""".split()  # noqa: SIM905
)
_FLOATS = ffi.typeof("float[]")
_LATE_STEP = 1 << 62  # The core then corrects no bias: the step size already does.


@dataclass
class Update:
    """That of one weight."""

    variables: list[Variable]  # The weight, its average and its squares.
    gradient: Value
    step_size: Value
    learning_rate: Value  # Only the decay reads it.
    share: float
    square_share: float
    epsilon: float
    decay: float = 0


def take_updates(
    ops: Sequence[Op], constants: Mapping[Value, Eager], reads: Mapping[Value, Variable], writes: dict[Variable, Value]
) -> Iterator[Update]:
    """Remove from `writes` what the core can do instead."""
    producers = {value: op for op in ops for value in op.outputs}
    numbers = {value: x.numpy().item() for value, x in constants.items() if x.dtype.is_numeric and x.shape == ()}
    scalars = _scalars(ops, {value: (constants[value].dtype, repr(number)) for value, number in numbers.items()}, reads)

    def update_of(weight: Variable, found: Found) -> Update | None:
        named = found.named
        olds = [named[key] for key in ("weight", "average", "squares")]
        variables = [reads[old] for old in olds if old in reads and reads[old].shape == weight.shape]
        sums = {op.inputs[0]: op.outputs[0] for op in found.ops if op.type == "AddV2"}
        if len({*variables}) < 3 or variables[0] is not weight:
            return None
        if [*map(writes.get, variables[1:])] != [*map(sums.get, olds[1:])]:
            return None
        rates = [named["step_size"], named.get("learning_rate", named["step_size"])]
        settings = {key: numbers.get(named[key], math.nan) for key in _SETTINGS if key in named}
        if not all(value in scalars for value in rates) or not all(map(math.isfinite, settings.values())):
            return None
        update = Update(variables, named["gradient"], scalars[rates[0]], scalars[rates[1]], **settings)
        return update if all(_LEAST_SHARE < share <= 1 for share in (update.share, update.square_share)) else None

    for weight in [each for each in writes if each.dtype == tf.float32 and all(each.shape)]:
        last = producers.get(writes[weight]) if weight in writes else None
        found = next(filter(None, (find(pattern, last, producers, numbers.get) for pattern in _PATTERNS)), None)
        if update := found and update_of(weight, found):
            for variable in update.variables:
                del writes[variable]
            yield update


def _scalars(
    ops: Sequence[Op], constants: Mapping[Value, object], reads: Mapping[Value, Variable]
) -> dict[Value, Value]:
    """For each known scalar, the first one that equals it. Keras computes the step size anew for each weight."""
    firsts: dict[object, Value] = {}
    scalars = {value: firsts.setdefault(key, value) for value, key in constants.items()}
    scalars |= {value: value for value, variable in reads.items() if not variable.shape}
    for op in ops:
        if op.type in _ELEMENTWISE and all(value in scalars for value in op.inputs):
            key = op.type, op.type == "Cast" and (op["DstT"], op["Truncate"]), *map(scalars.get, op.inputs)
            scalars[op.outputs[0]] = firsts.setdefault(key, op.outputs[0])
        elif op.type.endswith(("If", "Case")):
            shapes = zip(op.outputs, op["output_shapes"], strict=False)
            scalars |= {value: value for value, shape in shapes if shape == []}
    return scalars


class Adam:
    """The updates of one program."""

    def __init__(self, updates: Sequence[Update]) -> None:
        self.variables = [variable for update in updates for variable in update.variables]
        rates = [*dict.fromkeys(value for update in updates for value in (update.step_size, update.learning_rate))]
        self.needs = [update.gradient for update in updates] + rates  # What the program has to compute.
        self._rates = [(rates.index(each.step_size), rates.index(each.learning_rate), each.decay) for each in updates]
        self._array = ffi.new("ovb_update[]", [_describe(update) for update in updates])
        self._updates = [*self._array]
        self._threads = tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count() or 1

    def point_to(self, addresses: Sequence[int]) -> None:
        """Of the memory of `variables`."""
        for update, own in zip(self._updates, itertools.batched(addresses, 3), strict=True):
            update.weight, update.average, update.squares = (ffi.cast("float*", address) for address in own)

    def run(self, needed: Sequence[Eager]) -> None:
        rates = [float(rate._numpy()) for rate in needed[len(self._updates) :]]
        for update, gradient, (step_size, learning_rate, decay) in zip(
            self._updates, needed, self._rates, strict=False
        ):
            update.gradient = ffi.from_buffer(_FLOATS, gradient)
            update.learning_rate = rate = rates[step_size]
            if decay:  # The core multiplies it by the step size.
                update.weight_decay = decay * rates[learning_rate] / rate if rate else 0
        raise_if_set(lib.ovb_update_weights(self._array, len(self._updates), -1, self._threads, ffi.NULL))


def _describe(update: Update) -> dict[str, Any]:
    betas = {"momentum": 1 - update.share, "beta2": 1 - update.square_share}
    count = math.prod(update.variables[0].shape)
    return {"rule": lib.OVB_RULE_ADAMW, "epsilon": update.epsilon, "count": count, "step": _LATE_STEP, **betas}
