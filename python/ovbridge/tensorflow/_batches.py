"""Takes batches from an iterator of `tf.data`, whose own `next` costs a tenth of a small model's training step."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context

from ovbridge.tensorflow._eager import execute
from ovbridge.tensorflow._results import packer

_OWN = "_ovbridge"


def quickly(batches: Any) -> Iterator[Any]:
    """The same batches, each taken only when it is asked for."""
    if type(batches) is not OwnedIterator:
        return iter(batches)
    if _OWN not in vars(batches):
        specs = tf.nest.flatten(batches.element_spec)
        is_dense = all(type(spec) is tf.TensorSpec for spec in specs) and "CPU" in batches._iterator_resource.device
        vars(batches)[_OWN] = _Dense(batches, specs) if is_dense and not context.context().is_async() else None
    return vars(batches)[_OWN] or batches  # type: ignore[no-any-return]


class _Dense(Iterator[Any]):
    def __init__(self, batches: Any, specs: list[Any]) -> None:
        types = [spec.dtype.as_datatype_enum for spec in specs]
        self._attributes = ("output_types", types, "output_shapes", [spec.shape for spec in specs])
        self._inputs, self._count, self._pack = [batches._iterator_resource], len(specs), packer(batches.element_spec)

    def __next__(self) -> Any:
        try:
            return self._pack(execute("IteratorGetNext", self._inputs, self._attributes, self._count))
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
