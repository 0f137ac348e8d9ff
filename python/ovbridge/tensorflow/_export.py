"""`ovbridge.tensorflow.export`: translates one call, and has the core write it as a model file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import tensorflow as tf

from ovbridge._calibration import core_options
from ovbridge._draft import export_trace
from ovbridge._errors import InvalidArgumentError, UnsupportedOpError
from ovbridge._native import encode_path, tensor_array
from ovbridge._protocol import begin_trace, create_function, positional_parameters, trace_document
from ovbridge.tensorflow import _tracing
from ovbridge.tensorflow._calls import Call
from ovbridge.tensorflow._compile import original
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._recording import Recording, pack_inputs
from ovbridge.tensorflow._rehearsal import calibrate_with
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._targets import Target, Unbuilt, left_to_tensorflow, target_of
from ovbridge.tensorflow._tracing import Run
from ovbridge.tensorflow._translation import Translation


def export(
    model: Callable[..., Any], examples: Sequence[Any] | Mapping[str, Any], path: str | os.PathLike[str], **options: Any
) -> None:
    """Write what a Keras model or a function computes as OpenVINO IR (`.xml`), ONNX (`.onnx`) or a compiled `.blob`.

    `examples` are the arguments of one call: a tuple, or a mapping of keywords. Their tensors and arrays become the
    file's inputs, and keep their sizes unless `dynamic` says that they vary. All other arguments become constants. The
    file is checked against TensorFlow on the examples. It takes the options of `ovbridge.export`.

    Raises:
        ovbridge.UnsupportedOpError: No file can do what the call does. The message names each op in the way.
        ovbridge.InvalidArgumentError: The model, the examples, the path or an option is wrong.
        ovbridge.FileError: The files exist, or cannot be written.
    """
    target, file = target_of(original(model), "export"), encode_path(path)
    function = create_function(core_options(options))
    args, kwargs = _arguments(examples, positional_parameters(target.signature))
    try:
        run = Run(Call(args, kwargs, target.convert))
    except Untraceable as refusal:
        raise InvalidArgumentError(f"Expected tensors, arrays and plain values as examples, but {refusal}.") from None
    try:
        program = _program(target, run.call, run.call.shapes)
    except Unbuilt:
        with left_to_tensorflow():
            target.function(*args, **kwargs)
        program = _program(target, run.call, run.call.shapes)

    if calibrate := calibrate_with(options, target.function):
        calibrate(function, args, kwargs)

    tensors, descriptions = run.call.tensors, run.call.input_descriptions(target.signature)
    inputs = tensor_array(pack_inputs(tensors))
    trace = begin_trace(function, 0, {"inputs": descriptions, "symbolic": True, "export": True}, inputs)
    outcome = run.interpret(program)
    recording = Recording(trace, Translation(program, outcome.types, ()), tensors, run.variables)
    _tracing.finish(recording, outcome.results, run, program.output_names)
    sides = []
    if dynamic := trace_document(trace)["dynamic"]:
        general = _program(target, run.call, _tracing.relaxed(run.call.shapes, dynamic))
        seen = run.interpret(general)
        side, side_recording = _tracing.record_side(general, seen.types, (), dynamic, descriptions, run)
        _tracing.finish(side_recording, seen.results, run, general.output_names)
        sides.append(side)
    has_bfloat16 = any(tensor.dtype == tf.bfloat16 for tensor in (*tensors, *outcome.results))
    export_trace(trace, sides, inputs, file, lambda: None if has_bfloat16 else [*map(numpy.asarray, tensors)])


def _arguments(examples: object, parameters: Sequence[str]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(examples, Mapping):
        return (), {name: examples[name] for name in (*parameters, *examples) if name in examples}
    if not isinstance(examples, (tuple, list)):
        remedy = " Write (x,) for a single argument." if hasattr(examples, "shape") else ""
        found = type(examples).__name__
        raise InvalidArgumentError(f"Expected a tuple or a mapping of example arguments, but found {found}.{remedy}")
    return examples, {}


def _program(target: Target, call: Call, shapes: Shapes) -> Program:
    try:
        program = target.trace(call, shapes)
    except Unbuilt:
        raise
    except Untraceable as refusal:
        raise UnsupportedOpError(f"The model cannot be exported: {refusal}") from refusal.__cause__
    if program.changes:
        raise UnsupportedOpError(
            "The model cannot be exported: it assigns a variable, and a file keeps no state. "
            "Pass training=False, or pass the state in and return it."
        )
    program.prepare_for_file()
    return program
