"""The thread's PyTorch modes, which decide what a call computes as much as its arguments do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.autograd import forward_ad
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from ovbridge._torch.tensors import torch_c

_any_autocast = torch_c._is_any_autocast_enabled
_dispatch_modes = torch_c._len_torch_dispatch_stack
_has_function_mode = torch_c._is_torch_function_mode_enabled
_threads = torch.get_num_threads
_is_jit_tracing = torch_c._is_tracing
_is_in_transform = torch_c._are_functorch_transforms_active


class Modes(NamedTuple):
    grad: bool
    inference: bool
    autocast: torch.dtype | None
    default_dtype: torch.dtype
    threads: int

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Bring the grad and autocast modes back."""
        autocast = torch.autocast("cpu", self.autocast, enabled=self.autocast is not None, cache_enabled=False)
        with torch.set_grad_enabled(self.grad), autocast:
            yield

    def run[Result](self, call: Callable[[], Result]) -> Result:
        """Make a call for the thread that has these modes."""
        if torch.get_num_threads() != self.threads:  # A thread keeps the number that it began with.
            torch.set_num_threads(self.threads)
        with torch.inference_mode(self.inference), self.applied():
            return call()


def current_modes() -> tuple[bool, bool, torch.dtype | None, torch.dtype, int]:
    """The fields of Modes, as a plain tuple since every call makes one."""
    autocast = torch.get_autocast_dtype("cpu") if _any_autocast() and torch.is_autocast_enabled("cpu") else None
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast, torch.get_default_dtype(), _threads()


def _modes_only_select_the_cpu() -> bool:
    modes = map(torch_c._get_function_stack_at, range(torch_c._len_torch_function_stack()))
    return all(type(mode).__name__ == "DeviceContext" and mode.device.type == "cpu" for mode in modes)


def is_observed() -> bool:
    """Whether something, such as another tracer, expects to see the ops or the modules run."""
    return bool(
        _dispatch_modes()
        or (_has_function_mode() and not _modes_only_select_the_cpu())
        or _is_jit_tracing()
        or _is_in_transform()
        or forward_ad._current_level >= 0
        or _global_forward_hooks
        or _global_forward_pre_hooks
    )
