"""Locks that a forked child can take, whichever thread of its parent held them."""

import os
import threading
from collections.abc import Callable


def after_fork(handler: Callable[[], object]) -> None:
    """Call `handler` in each forked child, on systems that have them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=handler)


def fork_safe_lock() -> "threading.RLock":
    """A lock for the life of the process."""
    lock = threading.RLock()
    after_fork(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock
