"""The values that a graph can return, and how a result is put together again."""

import enum
from collections.abc import Sequence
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


class Result:
    """What a traced call returned, apart from the values of its tensors. Keras masks follow the other tensors."""

    def __init__(self, result: Any) -> None:
        self._structure = result
        self._leaves = tf.nest.flatten(result, expand_composites=True)
        self._positions = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, tf.Tensor)]
        self._masked = [i for i in self._positions if getattr(self._leaves[i], "_keras_mask", None) is not None]
        for leaf in self._leaves:
            if not isinstance(leaf, (tf.Tensor, numpy.generic, *PLAIN, *VARIABLES)):
                raise Untraceable(f"it returns a {type(leaf).__name__}")
        paths = [path for path, _ in flatten_with_tuple_paths(result, expand_composites=True)]
        # For each tensor but the masks, the keys that lead to it, if some are names.
        self.names = [".".join(map(str, paths[i])) if str in map(type, paths[i]) else "" for i in self._positions]

    def tensors(self) -> list[Any]:
        return [self._leaves[i] for i in self._positions] + [self._leaves[i]._keras_mask for i in self._masked]

    def pack(self, tensors: Sequence[Eager]) -> Any:
        if len(tensors) == 1 and self._leaves[0] is self._structure:
            return tensors[0]
        leaves = self._leaves.copy()
        for position, tensor in zip(self._positions, tensors, strict=False):
            leaves[position] = tensor
        for position, mask in zip(self._masked, tensors[len(self._positions) :], strict=True):
            leaves[position]._keras_mask = mask
        return tf.nest.pack_sequence_as(self._structure, leaves, expand_composites=True)
