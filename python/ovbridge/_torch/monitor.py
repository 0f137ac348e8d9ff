"""Watches the Python code that runs during a trace: which state it can reach, and what it calls."""

import dis
import functools
import inspect
import itertools
import logging
import os
import re
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ovbridge._errors import SetupError
from ovbridge._torch.locks import after_fork, fork_safe_lock
from ovbridge._torch.origins import is_library_class, is_library_file, is_users_hook
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.retreat import needs_its_own_call
from ovbridge._torch.script_graphs import unseen_op
from ovbridge._torch.stores import layout_of
from ovbridge._torch.tensors import torch_c

_events = sys.monitoring.events
_DISABLE = sys.monitoring.DISABLE
_FREE_TOOLS = (4, 3)  # The others are reserved for debuggers, coverage tools and profilers.

# Library code whose results and effects lie wholly in its arguments, apart from what _IMPURE matches.
_PURE_PACKAGES = frozenset(
    """
    abc bisect builtins cmath collections collections_abc contextlib contextvars copy copyreg dataclasses decimal
    enum fractions functools heapq inspect itertools json logging math numbers numpy operator ovbridge re sre statistics
    string struct textwrap torch types typing typing_extensions unicodedata warnings weakref weakrefset
    """.split()  # noqa: SIM905
)
_PURE_FUNCTIONS = frozenset({"os.getenv", "sys._getframe", "sys.exc_info", "sys.intern"})
_IMPURE = re.compile(
    r"""
      builtins\.(print|input|breakpoint|globals)$
    | numpy\.(random|load|save|fromfile|ctypeslib)
    | torch\.(random\.|serialization\.|set_num_|_C\.(Generator|_to_dlpack)|utils\.(data|tensorboard)\.)
    | torch\.(jit\.Script|_C\.Script|jit\._async\.|_dynamo\.eval_frame\.|_higher_order_ops\.)
    """,
    re.VERBOSE,
)

_INTEGER_CLASSES = frozenset({"int", "Integral", "Rational", "Real", "Number"})
# Process-wide settings that a model's code may branch on.
_SETTINGS = frozenset(
    map(id, (torch.are_deterministic_algorithms_enabled, torch.get_float32_matmul_precision, torch.get_num_threads))
)

_HOOKED_CALL = next(
    code for code in torch.nn.Module._call_impl.__code__.co_consts if getattr(code, "co_name", "") == "inner"
)
_DATA_PARALLEL = torch.nn.parallel.DistributedDataParallel.forward.__code__
_ENVIRONMENT_READ = type(os.environ).__getitem__.__code__
_LOG = logging.Logger._log.__code__
_LOG_LEVEL = logging.Logger.isEnabledFor.__code__
# A decorator or a context manager, such as `fork_rng`, can stand between these and the model's code.
_SEEDING = frozenset(inspect.unwrap(each).__code__ for each in (torch.manual_seed, torch.seed, torch.set_rng_state))
_WATCHED_LIBRARY_CODE = frozenset(
    map(id, (_HOOKED_CALL, _DATA_PARALLEL, _ENVIRONMENT_READ, _LOG, _LOG_LEVEL, *_SEEDING))
)
# These leave their fused kernels, which treat padding differently, if they notice a torch function mode.
_FAST_PATHS = frozenset(
    layer.forward.__code__
    for layer in (torch.nn.MultiheadAttention, torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer)
)
_FAST_PATH_FILES = frozenset(code.co_filename for code in _FAST_PATHS)

_recorders: dict[int, Recorder] = {}  # By thread.
_hidden_modes: dict[int, object] = {}
_lock = fork_safe_lock()
_tool = -1


def _qualified_name(callee: Any) -> str | None:
    """The name of a library or native callable. None for the model's own Python code, which is watched as it runs."""
    if isinstance(callee, types.FunctionType):
        library = is_library_file(callee.__code__.co_filename)
        return f"{callee.__globals__.get('__name__')}.{callee.__code__.co_qualname}" if library else None
    if isinstance(callee, type):
        owner = callee if is_library_class(callee) else layout_of(callee).base
        return f"{owner.__module__}.{owner.__name__}"
    if isinstance(callee, types.BuiltinFunctionType) and callee.__module__:
        return f"{callee.__module__}.{callee.__name__}"
    if isinstance(callee, (types.BuiltinFunctionType, types.MethodWrapperType)):
        owner = callee.__self__ if isinstance(callee.__self__, type) else type(callee.__self__)
        return f"{_qualified_name(owner)}.{callee.__name__}"
    if isinstance(callee, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return f"{callee.__objclass__.__module__}.{callee.__objclass__.__name__}.{callee.__name__}"
    if isinstance(call := type(callee).__call__, types.FunctionType):
        return _qualified_name(call)
    if type(callee).__name__.endswith("cython_function_or_method"):
        return f"{callee.__module__}.{callee.__name__}"
    owner = type(callee) if is_library_class(type(callee)) else layout_of(type(callee)).base
    return f"{owner.__module__}.{getattr(callee, '__name__', owner.__name__)}"


def _is_pure(name: str) -> bool:
    if name in _PURE_FUNCTIONS:
        return True
    return name.partition(".")[0].lstrip("_") in _PURE_PACKAGES and not _IMPURE.match(name)


def _watching() -> Recorder | None:
    recorder = _recorders.get(threading.get_ident())
    return recorder if recorder and not recorder.busy and not recorder.problem else None


@contextmanager
def _aside(recorder: Recorder) -> Iterator[None]:
    """Look at the model's state without that being recorded. No failure of it may reach the model's code."""
    recorder.busy = True
    try:
        with torch_c.DisableTorchFunction():
            yield
    except Exception as error:
        recorder.give_up("host state", f"an object of the model cannot be inspected: {error!r}", "keep it elsewhere")
    finally:
        recorder.busy = False


def _on_start(code: types.CodeType, offset: int) -> object:
    if id(code) not in _WATCHED_LIBRARY_CODE and is_library_file(code.co_filename):
        return _DISABLE
    if recorder := _watching():
        with _aside(recorder):
            _started(recorder, code, sys._getframe(1))
    return None


def _started(recorder: Recorder, code: types.CodeType, frame: types.FrameType) -> None:
    if code is _HOOKED_CALL:
        module = frame.f_locals["self"]
        if any(map(is_users_hook, (*module._forward_pre_hooks.values(), *module._forward_hooks.values()))):
            recorder.give_up("forward hook", "a hook must run on every call", "remove the hook")
        elif recorder.trains and needs_its_own_call(module):
            recorder.give_up("backward hook", "a hook must run in every backward pass", "remove the hook")
    elif code is _DATA_PARALLEL:
        cause = "it has to exchange tensors with the other workers in every call"
        recorder.give_up("DistributedDataParallel", cause, "compile it, or the module inside it, by itself")
    elif code is _ENVIRONMENT_READ:
        recorder.snapshot.add_environment()
    elif code is _LOG:
        if not frame.f_locals["self"].name.startswith("torch."):
            recorder.give_up(
                "logging", "the model's code writes to a log", "log outside the compiled call", may_pass=True
            )
    elif code is _LOG_LEVEL:
        if not (logger := frame.f_locals["self"]).name.startswith("torch."):
            recorder.snapshot.add_log_level(logger, frame.f_locals["level"])
    elif code in _SEEDING:
        cause = "the model's code sets the state of PyTorch's random generator"
        recorder.give_up(f"torch.{code.co_name}", cause, "do that outside the compiled call", may_pass=True)
    elif code.co_name == "<module>" and code.co_filename == frame.f_globals.get("__file__"):
        recorder.give_up("import", "the model's code imports a module anew", "import it beforehand", may_pass=True)
    else:
        recorder.snapshot.add_code(code, frame.f_globals)
        # PyTorch has set the function mode aside, so reads would go unnoticed. Generated code makes none.
        if recorder.is_function_foreign and code.co_filename != "<string>":
            cause = f"{code.co_qualname} runs inside a function of PyTorch"
            recorder.give_up(recorder.torch_function, cause, "register it with torch.library.custom_op", may_pass=True)


def _on_call(code: types.CodeType, offset: int, callee: object, receiver: object) -> object:
    if is_library_file(code.co_filename):
        if callee is not torch_c._has_torch_function or code.co_filename not in _FAST_PATH_FILES:
            return _DISABLE
        if code in _FAST_PATHS and threading.get_ident() in _recorders and torch_c._len_torch_function_stack():
            _hidden_modes[threading.get_ident()] = torch_c._pop_torch_function_stack()
    elif recorder := _watching():
        with _aside(recorder):
            if type(receiver) is torch.SymInt and _asks_if_integer(callee, code, offset):
                cause = "the model's code asks whether a size is an int, and a symbol is not"
                recorder.give_up("isinstance", cause, "accept torch.SymInt there too")
            elif callee is torch.Tensor.is_contiguous and isinstance(receiver, torch.Tensor):
                _guard_gaps(receiver)
            _called(recorder, callee)
    return None


def _asks_if_integer(callee: object, code: types.CodeType, offset: int) -> bool:
    """Whether a call tells an int from a symbol. Events give only its first argument, and the bytecode the rest."""
    if callee is not isinstance:
        return callee is type
    loaded = [
        each.argval for each in dis.get_instructions(code) if each.offset < offset and isinstance(each.argval, str)
    ]
    names = set(itertools.takewhile(lambda name: name != "isinstance", reversed(loaded)))
    return "SymInt" not in names and not names.isdisjoint(_INTEGER_CLASSES)


def _guard_gaps(tensor: torch.Tensor) -> None:
    """A tensor that is not contiguous may be so at a size of one. Asking about a symbolic size makes it a guard."""
    if not tensor.is_contiguous():
        for size in tensor.shape:
            bool(size == 1)


def _called(recorder: Recorder, callee: Any) -> None:
    while isinstance(callee, (functools.partial, types.MethodType)):
        callee = callee.func if isinstance(callee, functools.partial) else callee.__func__
    if isinstance(callee, functools._lru_cache_wrapper):
        recorder.snapshot.add_cache(callee)
    elif id(callee) in _SETTINGS:
        recorder.snapshot.add_setting(callee)
    elif isinstance(callee, torch._ops.HigherOrderOperator):
        return  # It either calls its function as any code does, or reaches the recorder.
    elif isinstance(callee, torch.jit.ScriptFunction) and not unseen_op(callee.inlined_graph):
        return
    elif isinstance(callee, torch.ScriptMethod):
        cause = f"the model's code calls the TorchScript method {callee.name}, whose ops a trace may not see"
        recorder.give_up("TorchScript", cause, "call the module itself")
    elif (name := _qualified_name(callee)) and not _is_pure(name):
        name = name.removeprefix("builtins.")
        cause = f"the model's code calls {name}, whose effects and results a replay cannot repeat"
        recorder.give_up(name, cause, "call it outside the compiled call, and pass in its result", may_pass=True)


def _on_native_return(code: types.CodeType, offset: int, callee: object, receiver: object) -> None:
    if _hidden_modes and (mode := _hidden_modes.pop(threading.get_ident(), None)):
        torch_c._push_on_torch_function_stack(mode)


def _start() -> None:
    global _tool
    free = [tool for tool in _FREE_TOOLS if sys.monitoring.get_tool(tool) is None]
    if not free:
        users = " and ".join(str(sys.monitoring.get_tool(tool)) for tool in _FREE_TOOLS)
        raise SetupError(f"Tracing needs one of sys.monitoring's tool ids 3 and 4, but {users} use them. Stop either.")
    _tool = free[0]
    sys.monitoring.use_tool_id(_tool, "ovbridge")
    sys.monitoring.register_callback(_tool, _events.PY_START, _on_start)
    sys.monitoring.register_callback(_tool, _events.CALL, _on_call)
    sys.monitoring.register_callback(_tool, _events.C_RETURN, _on_native_return)
    sys.monitoring.set_events(_tool, _events.PY_START | _events.CALL)


def _stop() -> None:
    sys.monitoring.set_events(_tool, _events.NO_EVENTS)
    for event in (_events.PY_START, _events.CALL, _events.C_RETURN):
        sys.monitoring.register_callback(_tool, event, None)
    sys.monitoring.free_tool_id(_tool)


@contextmanager
def monitoring(recorder: Recorder) -> Iterator[None]:
    """Report this thread's Python code to a recorder."""
    with _lock:
        if not _recorders:
            _start()
        _recorders[threading.get_ident()] = recorder
    try:
        yield
    finally:
        with _lock:
            del _recorders[threading.get_ident()]
            if not _recorders:
                _stop()


def current_recorder() -> Recorder | None:
    return _recorders.get(threading.get_ident())


def is_tracing() -> bool:
    """Whether this thread is inside a trace, be it in the model's code or in an op's."""
    return threading.get_ident() in _recorders


def give_up(op: str, cause: str, remedy: str) -> None:
    """Tell this thread's trace, if there is one, of something that no replay can do."""
    if recorder := _recorders.get(threading.get_ident()):
        recorder.give_up(op, cause, remedy)


def _forget_other_threads() -> None:
    others = _recorders.keys() - {threading.get_ident()}
    for thread in others:
        del _recorders[thread]
    if others and not _recorders:
        _stop()


after_fork(_forget_other_threads)
