"""Calls from an event loop."""

import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any


def call_async[Result](model: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Result]:
    """Call a compiled or a loaded model, or one of its methods, without blocking the event loop.

    The call runs in the loop's default executor, under the grad, inference and autocast modes that hold now. It keeps
    its arguments alive, and they must not be written to until it ends. Cancelling drops a call that has not begun;
    one that has runs to its end unseen.
    """
    import asyncio  # Only its users wait for it to load.

    call: Callable[[], Result] = partial(model, *args, **kwargs)
    if "torch" in sys.modules:
        from ovbridge._torch.modes import Modes, current_modes

        call = partial(Modes(*current_modes()).run, call)
    return asyncio.to_thread(call)
