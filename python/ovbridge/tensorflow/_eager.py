"""Runs single ops in TensorFlow, unseen by any tape, and describes its tensors to the core."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework.ops import EagerTensor

from ovbridge._native import MAX_RANK, ffi, lib, pack_tensor, tensor_array

type Eager = Any  # An eager tensor.
type DType = Any  # A tf.DType.

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"

DTYPES: dict[int, DType] = {
    getattr(lib, name): getattr(tf, name.removeprefix("OVB_DTYPE_").lower())
    for name in dir(lib)
    if name.startswith("OVB_DTYPE_") and "COMPLEX" not in name
}
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_NUMBERS_BY_ENUM = {dtype.as_datatype_enum: number for dtype, number in DTYPE_NUMBERS.items()}


def execute(op: str, inputs: Sequence[Eager], attributes: tuple[object, ...], result_count: int) -> list[Eager]:
    """`attributes` alternates names and values."""
    try:
        return pywrap_tfe.TFE_Py_Execute(context.context()._handle, CPU, op, inputs, attributes, result_count) or []
    except core._NotOkStatusException as status:
        raise core._status_to_exception(status) from None


def constant(value: object, dtype: DType) -> Eager:
    return EagerTensor(numpy.array(value, dtype.as_numpy_dtype), CPU, dtype.as_datatype_enum)


def alias(tensor: Eager) -> Eager:
    """Another tensor on the same buffer."""
    return execute("Identity", [tensor], ("T", tensor._datatype_enum()), 1)[0]


def is_describable(dtype: DType, shape: Sequence[object]) -> bool:
    return dtype in DTYPE_NUMBERS and len(shape) <= MAX_RANK


def pack(identity: int, data: int, dtype: int, sizes: Sequence[int]) -> bytes:
    """A row-major `ovb_tensor`. Tensors are immutable, so none needs to be known to share memory with another."""
    strides = [*itertools.accumulate(reversed(sizes), operator.mul, initial=1)]
    return pack_tensor(identity, identity, data, 0, dtype, sizes, strides[-2::-1])


def address_of(tensor: Eager) -> int:
    return int(ffi.cast("uintptr_t", ffi.from_buffer(tensor)))


def pack_eager(tensor: Eager, identity: int = 0) -> bytes:
    return pack(identity, address_of(tensor), _NUMBERS_BY_ENUM[tensor._datatype_enum()], tensor._shape_tuple())


# The core is shown this in place of an opaque value: one that is no plain array, or whose sizes depend on values.
_TOKEN = numpy.zeros(1, numpy.float64)


def pack_opaque(identity: int = 0) -> bytes:
    return pack(identity, _TOKEN.ctypes.data, lib.OVB_DTYPE_FLOAT64, ())


def describe(tensors: Iterable[Eager], opaque: Iterable[bool]) -> Any:
    """An `ovb_tensor[]` that borrows the tensors' memory."""
    pairs = zip(tensors, opaque, strict=True)
    return tensor_array([pack_opaque() if hidden else pack_eager(tensor) for tensor, hidden in pairs])
