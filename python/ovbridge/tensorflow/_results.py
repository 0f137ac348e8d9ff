"""The values that a graph can return, and how a result is put together again."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy
import tensorflow as tf
from tensorflow.python.util.nest import flatten_with_tuple_paths

from ovbridge.tensorflow._eager import Eager

PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum, tf.DType, numpy.dtype)
VARIABLES = (tf.Variable, keras.Variable)


class Untraceable(Exception):
    """A call that no graph can stand for. The message is the cause."""


class SetsUp(Untraceable):
    """A call that changes Python's state, or reaches past it. The next one may not."""


def packer(structure: Any) -> Callable[[Sequence[Any]], Any]:
    """`tf.nest.pack_sequence_as` for one structure. The usual ones take a small part of its time."""
    leaves = tf.nest.flatten(structure, expand_composites=True)
    if type(structure) in (tuple, list) and [*map(id, structure)] == [*map(id, leaves)]:
        return type(structure)
    if type(structure) is dict and [id(structure[key]) for key in sorted(structure)] == [*map(id, leaves)]:
        positions = tf.nest.pack_sequence_as(structure, range(len(leaves)), expand_composites=True).items()
        return lambda values: {key: values[position] for key, position in positions}
    if len(leaves) == 1 and leaves[0] is structure:
        return operator.itemgetter(0)
    return functools.partial(tf.nest.pack_sequence_as, structure, expand_composites=True)


class Result:
    """What a traced call returned, apart from the values of its tensors. Keras masks follow the other tensors."""

    def __init__(self, result: Any) -> None:
        self._pack = packer(result)
        self._leaves = tf.nest.flatten(result, expand_composites=True)
        self._positions = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, tf.Tensor)]
        self._masked = [i for i in self._positions if getattr(self._leaves[i], "_keras_mask", None) is not None]
        for leaf in self._leaves:
            if not isinstance(leaf, (tf.Tensor, numpy.generic, *PLAIN, *VARIABLES)):
                raise Untraceable(f"it returns a {type(leaf).__name__}")
        self._is_plain = len(self._positions) == len(self._leaves) and not self._masked
        paths = [path for path, _ in flatten_with_tuple_paths(result, expand_composites=True)]
        # For each tensor but the masks, the keys that lead to it, if some are names.
        self.names = [".".join(map(str, paths[i])) if str in map(type, paths[i]) else "" for i in self._positions]
        # What two traces must agree on.
        self.outline: object = paths, self._masked, [*map(_outline, self._leaves)]

    def tensors(self) -> list[Any]:
        return [self._leaves[i] for i in self._positions] + [self._leaves[i]._keras_mask for i in self._masked]

    def pack(self, tensors: Sequence[Eager]) -> Any:
        if self._is_plain:
            return self._pack(tensors)
        leaves = self._leaves.copy()
        for position, tensor in zip(self._positions, tensors, strict=False):
            leaves[position] = tensor
        for position, mask in zip(self._masked, tensors[len(self._positions) :], strict=True):
            leaves[position]._keras_mask = mask
        return self._pack(leaves)


def _outline(leaf: Any) -> object:
    return None if isinstance(leaf, tf.Tensor) else id(leaf) if isinstance(leaf, VARIABLES) else repr(leaf)
