"""Stops a trace where the user's code turns to the world outside the process, which a graph would do only once."""

import builtins
import contextlib
import datetime
import os
import secrets
import sys
import threading
import time
import types
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from ovbridge.tensorflow._results import SetsUp

_TOOLS = (3, 4)  # The others are reserved for debuggers, coverage tools and profilers.
_CLOCKS = "monotonic perf_counter process_time thread_time time clock_gettime"
_CALLS = (
    *(getattr(time, name + unit, None) for name in _CLOCKS.split() for unit in ("", "_ns")),
    *(time.ctime, time.gmtime, time.localtime, time.sleep, time.strftime),
    *(datetime.datetime.now, datetime.datetime.today, datetime.datetime.utcnow, datetime.date.today),
    *(os.urandom, secrets.choice, secrets.randbelow, secrets.randbits, uuid.uuid1, uuid.uuid4),
    *(builtins.input, builtins.open, builtins.print, os.path.exists, Path.exists, Path.read_bytes, Path.read_text),
)
_FUNCTIONS = (types.BuiltinFunctionType, types.FunctionType, types.MethodType)


@contextlib.contextmanager
def kept_inside(codes: Iterable[types.CodeType]) -> Iterator[None]:
    """Watch the calls that these pieces of code make on this thread.

    Raises:
        SetsUp: One of them was about to read a clock or a file, or the like.
    """
    monitoring, thread, found = sys.monitoring, threading.get_ident(), []

    def on_call(code: types.CodeType, offset: int, callee: object, first: object) -> None:
        if isinstance(callee, _FUNCTIONS) and callee in _CALLS and threading.get_ident() == thread:
            found.append(SetsUp(f"it calls {callee.__qualname__}, which a graph would do only once"))
            raise found[0]

    with contextlib.ExitStack() as stack:
        # Without a free tool, the second trace still finds what has changed by then.
        for tool in [each for each in _TOOLS if monitoring.get_tool(each) is None][:1]:
            monitoring.use_tool_id(tool, "ovbridge.tensorflow")
            stack.callback(monitoring.free_tool_id, tool)
            monitoring.register_callback(tool, monitoring.events.CALL, on_call)
            stack.callback(monitoring.register_callback, tool, monitoring.events.CALL, None)
            for code in codes:
                stack.callback(monitoring.set_local_events, tool, code, 0)
                monitoring.set_local_events(tool, code, monitoring.events.CALL)
        try:
            yield
        finally:
            if found:  # The code or Keras may have caught it.
                raise found[0] from None
