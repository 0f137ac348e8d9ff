"""Calls under a GradientTape.

The forward pass runs on OpenVINO and keeps only its inputs and the values that its variables had. The backward pass is
a second compiled function, which TensorFlow derives from the first and which computes the forward values again.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import forwardprop_util, record
from tensorflow.python.ops import gradients_util
from tensorflow.python.ops.resource_variable_ops import variable_accessed

from ovbridge.tensorflow._calls import Call
from ovbridge.tensorflow._eager import Eager, alias
from ovbridge.tensorflow._function import MISSED, Function
from ovbridge.tensorflow._interpreter import add_to_graph
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._targets import Target
from ovbridge.tensorflow._tracing import Run

_REMEDY = "none is needed: TensorFlow computes these gradients"


class _Backward(Target):
    """From a program's inputs and the gradients of its outputs, to the gradients of some inputs and variables."""

    def __init__(self, forward: Program, wanted: Sequence[bool]) -> None:
        concrete = forward.concrete

        def gradients(inputs: list[Any], seeds: list[Any]) -> list[Any]:
            sources = [source for source, want in zip([*inputs, *concrete.variables], wanted, strict=True) if want]
            outputs = [output for output in concrete(*inputs) if output.dtype.is_floating]
            return tf.gradients(outputs, sources, seeds)  # type: ignore[no-any-return]

        super().__init__(tf.autograph.experimental.do_not_convert(gradients))

    def trace(self, call: Call, shapes: Shapes) -> Program:
        return call.trace(self.function, shapes, assigns=False)


# By the forward program, and then by the gradients that are wanted.
_backward_functions: "weakref.WeakKeyDictionary[Program, dict[tuple[bool, ...], Function]]" = (
    weakref.WeakKeyDictionary()
)


def _obstacle(program: Program, sources: list[Eager]) -> str | None:
    handles = {id(variable.handle) for variable in program.concrete.variables}
    if gradients_util.PossibleTapeGradientTypes(sources) == gradients_util.POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER:
        return "a persistent tape or several tapes watch it"
    if forwardprop_util.pack_tangents(sources).tangents:
        return "a forward accumulator watches it"
    if record.should_record_backprop([each for each in program.concrete.captured_inputs if id(each) not in handles]):
        return "a tape watches a tensor that it is not given as an argument"
    if any(output.dtype.is_complex for output in program.concrete.outputs):
        return "a tape watches it, and it returns complex numbers"
    return "a tape watches it, and it has loops, effects or state" if program.has_effects or program.has_loops else None


def call_under_tape(function: Function, run: Run) -> Any:
    """The result, or MISSED if the call is TensorFlow's to make."""
    program, inputs = function.context(run).program(run), run.call.tensors
    for variable in program.concrete.variables:
        variable_accessed(variable)
    everything = [*inputs, *program.concrete.captured_inputs]
    run.trains = gradients_util.PossibleTapeGradientTypes(everything) != gradients_util.POSSIBLE_GRADIENT_TYPES_NONE
    if run.trains and (obstacle := _obstacle(program, everything)):
        function.fall_back(obstacle, _REMEDY)
        return MISSED
    outputs = function.serve(run)
    if outputs is None or run.program is None:
        return MISSED
    if not run.trains:
        return run.program.pack(outputs)

    sources = [*inputs, *(variable.handle for variable in program.concrete.variables)]
    wanted = tuple(record.should_record_backprop([source]) for source in sources)
    backward = _backward_functions.setdefault(program, {})
    if wanted not in backward:
        backward[wanted] = Function(_Backward(program, wanted), b"{}", function)
    values = dict(zip(map(id, run.program.variables.handles), run.variables, strict=True))
    # A tape tells tensors apart by identity, and an output may be an input or another output.
    outputs = [*map(alias, outputs)]
    record.record_operation(
        "ovbridge",
        [output for output in outputs if output.dtype.is_floating],
        [source for source, want in zip(sources, wanted, strict=True) if want],
        lambda *seeds: _gradients(backward[wanted], inputs, [*map(tf.convert_to_tensor, seeds)], values),
    )
    return run.program.pack(outputs)


def _gradients(backward: Function, inputs: list[Eager], seeds: list[Any], values: dict[int, Eager]) -> Any:
    if tf.executing_eagerly() and not record.should_record_backprop([*inputs, *seeds]):
        run = Run(Call((inputs, seeds), {}), trains=True, given=values)
        program = _program(backward, run)
        outputs = backward.serve(run) or run.interpret(program).results
        assert run.program
        return run.program.pack(outputs)

    # A Jacobian is being traced, or a later tape watches the seeds.
    with tf.init_scope():
        run = Run(Call((inputs, [tf.zeros(seed.shape, seed.dtype) for seed in seeds]), {}), trains=True, given=values)
        program = _program(backward, run)
    in_graph = tf.function(lambda *tensors: add_to_graph(program, tensors, run.read(program)), autograph=False)
    return program.pack(in_graph(*inputs, *seeds))


def _program(backward: Function, run: Run) -> Program:
    try:
        return backward.context(run).program(run)
    except Untraceable as refusal:
        raise refusal.__cause__ or refusal from None  # TensorFlow's own error, such as for an op without a gradient.
