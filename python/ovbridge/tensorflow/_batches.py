"""The batches of an iterator of `tf.data`, and the sizes that Keras's own graph would know them by."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.framework.none_tensor import NoneTensorSpec

from ovbridge.tensorflow._addresses import is_async
from ovbridge.tensorflow._calls import Declared
from ovbridge.tensorflow._eager import execute
from ovbridge.tensorflow._results import packer

_OWN = "_ovbridge"  # Where an iterator keeps its Source.


class Source:
    """`declared` matters since code may look at a size, as Keras does to weigh the loss of each output."""

    def __init__(self, iterator: Any) -> None:
        self.spec = tf.nest.map_structure(
            lambda spec: None if isinstance(spec, NoneTensorSpec) else spec, iterator.element_spec
        )
        self.key = repr(self.spec)
        specs = tf.nest.flatten(self.spec)
        are_dense = [type(spec) is tf.TensorSpec for spec in specs]
        self.declared: Declared = tuple(
            tuple(spec.shape) if is_dense and spec.shape.rank else None
            for spec, is_dense in zip(specs, are_dense, strict=True)
        )
        is_plain = type(iterator) is OwnedIterator and "CPU" in iterator._iterator_resource.device
        self._take = _taker(iterator, specs) if is_plain and all(are_dense) and not is_async() else None

    @classmethod
    def of(cls, iterator: Any) -> "Source":
        if _OWN not in vars(iterator):
            vars(iterator)[_OWN] = cls(iterator)
        return vars(iterator)[_OWN]  # type: ignore[no-any-return]

    def batches(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """Each is taken only when it is asked for."""
        return map(operator.call, itertools.repeat(self._take)) if self._take else iterator


def _taker(iterator: Any, specs: list[Any]) -> Callable[[], Any]:
    """The iterator's own `next` costs a tenth of a small model's step of training."""
    types = [spec.dtype.as_datatype_enum for spec in specs]
    attributes = ("output_types", types, "output_shapes", [spec.shape for spec in specs])
    inputs, pack = [iterator._iterator_resource], packer(iterator.element_spec)

    def take() -> Any:
        try:
            return pack(execute("IteratorGetNext", inputs, attributes, len(specs)))
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    return take
