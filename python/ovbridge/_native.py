"""Loads the core, and converts errors, text and tensors at its boundary."""

import atexit
import importlib.util
import json
import logging
import os
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovbridge import _errors
from ovbridge._abi import ffi as _ffi

ffi: Any = _ffi
_WINDOWS = sys.platform == "win32"


def library_file_name(name: str) -> str:
    return f"{name}.dll" if _WINDOWS else f"lib{name}.so"


LIBRARY = Path(__file__).parent / "lib" / library_file_name("ovbridge_native")

try:
    lib: Any = ffi.dlopen(str(LIBRARY))
except OSError as cause:
    raise _errors.SetupError(f"Cannot load ovbridge's core from {LIBRARY}: {cause}. Reinstall ovbridge.") from cause

MAX_RANK: int = lib.OVB_MAX_RANK

_EXCEPTIONS: dict[int, type[_errors.Error]] = {
    lib.OVB_CODE_INVALID_ARGUMENT: _errors.InvalidArgumentError,
    lib.OVB_CODE_UNSUPPORTED: _errors.UnsupportedOpError,
    lib.OVB_CODE_CHECK_FAILED: _errors.CheckFailed,
    lib.OVB_CODE_FILE: _errors.FileError,
    lib.OVB_CODE_ENVIRONMENT: _errors.SetupError,
    lib.OVB_CODE_OPENVINO: _errors.OpenVINOError,
    lib.OVB_CODE_INTERNAL: _errors.InternalError,
}

# The layout of ovb_tensor at each rank, with the unused sizes and strides as padding.
_PACKERS = [struct.Struct("3Q3q" + 2 * f"{rank}q{8 * (MAX_RANK - rank)}x").pack for rank in range(MAX_RANK + 1)]
_TENSOR_ARRAY = ffi.typeof("ovb_tensor[]")

log = logging.getLogger("ovbridge")
_LOG_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}
_log_waiting = lib.ovb_log_waiting()


def _flush_log() -> None:
    out = ffi.new("char**")
    if error := lib.ovb_log_take(out):
        lib.ovb_error_free(error)
        return
    for message in take_json(out):
        log.log(_LOG_LEVELS[message["level"]], "%s", message["text"])


_interrupts = threading.local()


def raise_if_interrupted() -> None:
    """Raise what a signal's handler raised while the core was at work, such as KeyboardInterrupt."""
    if "raised" in vars(_interrupts):
        raise vars(_interrupts).pop("raised")


def _keep_interrupt(cls: type, raised: BaseException, traceback: object) -> None:
    _interrupts.raised = raised


# Python runs signal handlers when its main thread enters any function, so the core only has to call this one.
if threading.current_thread() is threading.main_thread():
    with suppress(MemoryError):  # The system forbids executable memory.
        _check = ffi.callback("int32_t(void)", lambda: 0, error=1, onerror=_keep_interrupt)
        lib.ovb_set_interrupt_check(_check)
        atexit.register(lib.ovb_set_interrupt_check, ffi.NULL)


def raise_if_set(error: Any) -> None:
    """Log what a fallible call had to say, free its result, and raise that if it is an error."""
    if _log_waiting[0]:
        _flush_log()
    if error:
        exception = _EXCEPTIONS[lib.ovb_error_code(error)]
        message = ffi.string(lib.ovb_error_message(error)).decode(errors="replace")
        lib.ovb_error_free(error)
        raise_if_interrupted()
        raise exception(message)


def take_text(out: Any) -> str:
    """Read and free what a call returned through a `char**`."""
    text: bytes = ffi.string(out[0])
    lib.ovb_text_free(out[0])
    return text.decode(errors="replace")


def take_json(out: Any) -> Any:
    """Parse and free what a call returned through a `char**`."""
    return json.loads(take_text(out))


def require_rank(sizes: Sequence[int]) -> int:
    """The rank, if an `ovb_tensor` has room for it."""
    if (rank := len(sizes)) > MAX_RANK:
        raise _errors.InvalidArgumentError(f"Expected a tensor of at most {MAX_RANK} dimensions, but found {rank}.")
    return rank


def pack_tensor(
    identity: int, storage: int, data: int, offset: int, dtype: int, sizes: Sequence[int], strides: Sequence[int]
) -> bytes:
    """One `ovb_tensor`. Packing it is several times faster than setting its fields through cffi."""
    rank = require_rank(sizes)
    return _PACKERS[rank](identity, storage, data, offset, dtype, rank, *sizes, *strides)


def tensor_array(packed: Iterable[bytes]) -> Any:
    """A read-only `ovb_tensor[]` of what `pack_tensor` made."""
    return ffi.from_buffer(_TENSOR_ARRAY, b"".join(packed))


def _openvino_folders() -> Iterator[Path]:
    """Where PyPI and conda put OpenVINO's libraries. Finding the package does not import it."""
    package = importlib.util.find_spec("openvino")
    if package and package.origin:
        yield Path(package.origin).parent / "libs"
    yield Path(sys.prefix) / ("Library/bin" if _WINDOWS else "lib")


for _folder in _openvino_folders():
    raise_if_set(lib.ovb_add_library_folder(os.fsencode(_folder)))


def encode_path(path: str | os.PathLike[str]) -> bytes:
    """A path as the core takes it."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise _errors.InvalidArgumentError(f"Expected a path without a null character, but found {path!r}.")
    return encoded
