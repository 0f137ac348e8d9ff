"""Loads a model file and runs it on NumPy arrays or PyTorch tensors."""

import functools
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ovbridge._errors import InvalidArgumentError
from ovbridge._native import encode_path, ffi, lib, raise_if_set, require_rank, take_json
from ovbridge._options import to_json

_DTYPE_NAMES: dict[int, str] = {
    number: name.removeprefix("OVB_DTYPE_").lower() for number, name in ffi.typeof("ovb_dtype").elements.items()
}
_NUMPY_VALUES = (np.ndarray, np.generic)
_BYTES, _ADDRESS = ffi.typeof("char[]"), ffi.typeof("void*")

type _Fields = tuple[Any, ...]  # Those of an `ovb_tensor`, in order. cffi makes an array of a list of them.


class VaryingSize(NamedTuple):
    """The range of one size of an input. Sizes that have the same `symbol` must be equal."""

    dim: int
    low: int
    high: int
    symbol: str


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. A size that varies is -1, and `shape` is None if even the rank varies."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None
    # The limits that an input is held to, as far as the file states them.
    values: tuple[float | None, float | None] = field(default=(None, None), repr=False)
    varying: tuple[VaryingSize, ...] = field(default=(), repr=False)


class Outputs(tuple[Any, ...]):
    """The results of a model with several outputs, by position or by name."""

    names: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"Expected one of the outputs {', '.join(self.names)}, but found {key!r}.")
        return super().__getitem__(self.names.index(key))


@functools.lru_cache(maxsize=1024)
def _row_major(shape: tuple[int, ...]) -> _Fields:
    """The last fields of a contiguous tensor."""
    return require_rank(shape), shape, tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


class _Arrays:
    """How NumPy's arrays cross the ABI."""

    def __init__(self) -> None:
        self._dtypes = {name: np.dtype(name) for name in _DTYPE_NAMES.values() if name != "bfloat16"}
        self._numbers = {self._dtypes[name]: number for number, name in _DTYPE_NAMES.items() if name in self._dtypes}

    def readable(self, array: Any, port: Port) -> Any:
        if not isinstance(array, _NUMPY_VALUES):
            raise _wrong_input(port, "a NumPy array or a PyTorch tensor", type(array).__name__)
        flags = array.flags
        if array.dtype in self._numbers and flags.c_contiguous and flags.aligned and isinstance(array, np.ndarray):
            return array
        native = array.dtype.newbyteorder("=")
        if native not in self._numbers:
            raise _wrong_input(port, port.dtype, array.dtype)
        return np.array(array, native, order="C")

    def claim(self, array: Any) -> bool:
        """Whether the core may write a result into it."""
        return isinstance(array, np.ndarray) and array.dtype in self._numbers and array.flags.carray

    def fields(self, array: Any) -> _Fields:
        return (0, 0, ffi.from_buffer(_BYTES, array), 0, self._numbers[array.dtype]) + _row_major(array.shape)  # noqa: RUF005

    def empty(self, shape: Any, port: Port) -> Any:
        if port.dtype not in self._dtypes:
            raise InvalidArgumentError(
                f"NumPy cannot hold the {port.dtype} output `{port.name}`. Pass PyTorch tensors."
            )
        return np.empty(shape, self._dtypes[port.dtype])


class _Tensors:
    """How PyTorch's tensors cross the ABI. Made only when the caller has imported PyTorch and passes a tensor."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._dtypes = {name: getattr(torch, name) for name in _DTYPE_NAMES.values()}
        self._numbers = {self._dtypes[name]: number for number, name in _DTYPE_NAMES.items()}
        self._cpu = torch.device("cpu")

    def readable(self, tensor: Any, port: Port) -> Any:
        if not isinstance(tensor, self._torch.Tensor):
            return self._torch.from_numpy(np.array(ARRAYS.readable(tensor, port)))
        if tensor.dtype not in self._numbers:
            raise _wrong_input(port, port.dtype, tensor.dtype)
        if not tensor.is_cpu or tensor.layout is not self._torch.strided or tensor.is_nested:
            layout = "nested" if tensor.is_nested else tensor.layout
            raise _wrong_input(port, "a dense tensor on the CPU", f"a {layout} tensor on {tensor.device}")
        return tensor.resolve_neg() if tensor.is_neg() else tensor

    def claim(self, tensor: Any) -> bool:
        """Whether the core may write a result into it. If so, autograd learns that it changes."""
        dense = tensor.is_cpu and tensor.layout is self._torch.strided and not tensor.is_nested
        if not dense or tensor.dtype not in self._numbers or tensor.requires_grad or tensor.is_neg():
            return False
        self._torch.autograd.graph.increment_version(tensor)
        return bool(tensor.is_contiguous())

    def fields(self, tensor: Any) -> _Fields:
        data, shape = ffi.cast(_ADDRESS, tensor.data_ptr()), tensor.shape
        return 0, 0, data, 0, self._numbers[tensor.dtype], require_rank(shape), shape, tensor.stride()

    def empty(self, shape: Any, port: Port) -> Any:
        return self._torch.empty(shape, dtype=self._dtypes[port.dtype], device=self._cpu)


ARRAYS = _Arrays()


def _wrong_input(port: Port, expected: object, found: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"Expected the input `{port.name}` to be {expected}, but found {found}.")


def _port(port: dict[str, Any]) -> Port:
    return Port(
        port["name"],
        _DTYPE_NAMES[port["dtype"]],
        None if port["sizes"] is None else tuple(port["sizes"]),
        tuple(port.get("values", (None, None))),
        tuple(VaryingSize(s["dim"], int(s["low"]), int(s["high"]), s["symbol"]) for s in port.get("varying", ())),
    )


class Model:
    """A model file that OpenVINO has compiled. Any number of threads may call it."""

    def __init__(self, handle: Any, options: bytes) -> None:
        self._handle, self._options = handle, options
        out = ffi.new("char**")
        raise_if_set(lib.ovb_model_json(handle, out))
        described = take_json(out)
        self.inputs = tuple(map(_port, described["inputs"]))
        self.outputs = tuple(map(_port, described["outputs"]))
        self.metadata: dict[str, str] = described["metadata"]
        self._output_names = tuple(port.name for port in self.outputs)
        self._sizes_vary = any(port.shape is None or -1 in port.shape for port in self.outputs)
        self._tensors: _Tensors | None = None

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs})"

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle holds the model itself, so it needs no file."""
        data, size, owner = ffi.new("void**"), ffi.new("int64_t*"), ffi.new("ovb_bytes**")
        try:
            raise_if_set(lib.ovb_model_pack(self._handle, data, size, owner))
            return _unpack, (bytes(ffi.buffer(data[0], size[0])), self._options)
        finally:
            lib.ovb_bytes_free(owner[0])

    def __copy__(self) -> "Model":
        return Model(self._handle, self._options)

    def __deepcopy__(self, memo: object) -> "Model":
        """What is compiled never changes, so copies share it."""
        return self.__copy__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the model on inputs given by position or by name.

        The results are new tensors if any input is a PyTorch tensor, and otherwise new NumPy arrays. One output is
        returned bare, and several as `Outputs`.

        Raises:
            ovbridge.InvalidArgumentError: An input is missing, or has the wrong dtype, shape or range of values.
        """
        given = self._in_order(args, kwargs) if kwargs or len(args) != len(self.inputs) else args
        kind = self._kind_of(given)
        # `kept` keeps any copies alive during the run.
        kept = [kind.readable(given[index], port) for index, port in enumerate(self.inputs)]
        inputs = [kind.fields(value) for value in kept]
        if self._sizes_vary:
            results = self._run_sized(kind, inputs)
        else:
            results = [kind.empty(port.shape, port) for port in self.outputs]
            outputs = [kind.fields(result) for result in results]
            raise_if_set(lib.ovb_model_run(self._handle, inputs, len(inputs), outputs, len(outputs)))
        if len(results) == 1:
            return results[0]
        named = Outputs(results)
        named.names = self._output_names
        return named

    def run_into(self, out: Any, /, *args: Any, **kwargs: Any) -> None:
        """Run the model into the caller's memory: one array or tensor, or one for each output, in order or by name.

        Each must be contiguous, and have the dtype and the shape of its result.

        Raises:
            ovbridge.InvalidArgumentError: An input or an output is missing, or does not fit.
        """
        given = self._in_order(args, kwargs)
        kind = self._kind_of(given)
        kept = list(map(kind.readable, given, self.inputs))
        targets = self._outputs_in_order(out)
        kinds = [self._kind_of([target]) for target in targets]
        for target_kind, target, port in zip(kinds, targets, self.outputs, strict=True):
            if not target_kind.claim(target):
                expected = "a contiguous, writable array or CPU tensor that needs no gradient"
                raise InvalidArgumentError(f"Expected the output `{port.name}` to be {expected}, of {port.dtype}.")
        outputs = [target_kind.fields(target) for target_kind, target in zip(kinds, targets, strict=True)]
        inputs = list(map(kind.fields, kept))
        raise_if_set(lib.ovb_model_run(self._handle, inputs, len(inputs), outputs, len(outputs)))

    def _outputs_in_order(self, out: Any) -> Sequence[Any]:
        names = self._output_names
        if isinstance(out, Mapping):
            targets, found = [out[name] for name in names if name in out], ", ".join(map(str, out))
        else:
            out = targets = list(out) if isinstance(out, (tuple, list)) else [out]
            found = str(len(out))
        if not len(out) == len(targets) == len(names):
            raise InvalidArgumentError(f"Expected the outputs ({', '.join(names)}), but found {found}.")
        return targets

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names = [port.name for port in self.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            found = f"{len(args)} by position" + (f" and {', '.join(kwargs)} by name" if kwargs else "")
            expected = "1 input" if len(names) == 1 else f"{len(names)} inputs"
            raise InvalidArgumentError(f"Expected {expected} ({', '.join(names)}), but found {found}.")
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def _kind_of(self, inputs: Sequence[Any]) -> _Arrays | _Tensors:
        for value in inputs:
            if (
                type(value) is not np.ndarray
                and (torch := sys.modules.get("torch"))
                and isinstance(value, torch.Tensor)
            ):
                self._tensors = self._tensors or _Tensors(torch)
                return self._tensors
        return ARRAYS

    def _run_sized(self, kind: _Arrays | _Tensors, inputs: list[_Fields]) -> list[Any]:
        outputs = ffi.new("ovb_tensor[]", len(self.outputs))
        owner = ffi.new("ovb_results**")
        raise_if_set(lib.ovb_model_run_sized(self._handle, inputs, len(inputs), outputs, len(outputs), owner))
        try:
            results = []
            for output, port in zip(outputs, self.outputs, strict=True):
                result = kind.empty(ffi.unpack(output.sizes, output.rank), port)
                _, _, target, *_ = kind.fields(result)
                ffi.memmove(target, output.data, result.nbytes)
                results.append(result)
            return results
        finally:
            lib.ovb_results_free(owner[0])


def _unpack(packed: bytes, options: bytes) -> Model:
    out = ffi.new("ovb_model**")
    raise_if_set(lib.ovb_model_unpack(ffi.from_buffer(packed), len(packed), options, out))
    return Model(ffi.gc(out[0], lib.ovb_model_free), options)


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Read a model file, and make it ready to run. It needs no PyTorch.

    Args:
        path: A .xml file with its .bin beside it, a .blob or a .onnx file.
        **options: `device`, `precision`, `threads` and `config`.

    Raises:
        ovbridge.FileError: A file is missing or damaged, or is a blob for another device or OpenVINO version.
        ovbridge.SetupError: OpenVINO or the device is missing.
    """
    out, encoded = ffi.new("ovb_model**"), to_json(options)
    raise_if_set(lib.ovb_model_load(encode_path(path), encoded, out))
    return Model(ffi.gc(out[0], lib.ovb_model_free), encoded)
