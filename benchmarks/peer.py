"""Runs the IR of OpenVINO's own converter straight on OpenVINO's C API, with nothing of ovbridge in the way."""

import os
import sys
from pathlib import Path
from typing import Any

import cffi
from torch import Tensor

ffi = cffi.FFI()
ffi.cdef("""
    int ov_core_create(void** core);
    int ov_core_compile_model_from_file(void* core, char* path, char* device, size_t count, void** model, ...);
    int ov_compiled_model_create_infer_request(void* model, void** request);
    int ov_infer_request_get_input_tensor(void* request, void** tensor);
    int ov_infer_request_infer(void* request);
    int ov_tensor_data(void* tensor, void** data);
    int ov_tensor_get_byte_size(void* tensor, size_t* size);
    void ov_tensor_free(void* tensor);
    void ov_infer_request_free(void* request);
    void ov_compiled_model_free(void* model);
    void ov_core_free(void* core);
    const char* ov_get_last_err_msg(void);
""")


def openvino_library() -> Path:
    return next(Path(sys.prefix, "lib").glob("libopenvino_c.so.*"))


class Peer:
    """A request whose tensors are bound once, so that a call is one inference and no more."""

    def __init__(self, path: Path, example: Tensor, arithmetic: str = "f32") -> None:
        lib = self._lib = ffi.dlopen(str(openvino_library()))
        self._core = ffi.gc(self._get(lib.ov_core_create), lib.ov_core_free)
        out = ffi.new("void**")
        settings = ["INFERENCE_PRECISION_HINT", arithmetic, "PERFORMANCE_HINT", "LATENCY"]
        properties = [ffi.new("char[]", text.encode()) for text in settings]
        self._check(
            lib.ov_core_compile_model_from_file(
                self._core, os.fsencode(path), b"CPU", len(properties), out, *properties
            )
        )
        self._model = ffi.gc(out[0], lib.ov_compiled_model_free)
        self._request = ffi.gc(
            self._get(lib.ov_compiled_model_create_infer_request, self._model), lib.ov_infer_request_free
        )

        tensor = ffi.gc(self._get(lib.ov_infer_request_get_input_tensor, self._request), lib.ov_tensor_free)
        size = self._get(lib.ov_tensor_get_byte_size, tensor, kind="size_t*")
        if size != example.nbytes:
            raise SystemExit(f"Expected {path} to take an input of {example.nbytes} bytes, but it takes {size}.")
        ffi.memmove(self._get(lib.ov_tensor_data, tensor), example.numpy(), size)

    def __call__(self) -> None:
        self._check(self._lib.ov_infer_request_infer(self._request))

    def _get(self, function: Any, *arguments: Any, kind: str = "void**") -> Any:
        out = ffi.new(kind)
        self._check(function(*arguments, out))
        return out[0]

    def _check(self, status: int) -> None:
        if status:
            raise SystemExit(ffi.string(self._lib.ov_get_last_err_msg()).decode())
