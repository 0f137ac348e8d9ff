"""In an FX graph, a `with` block is two plain calls, so a run that stops between them would leave its mode on."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn import attention

from ovbridge._torch.tensors import torch_c

_OPENERS = ("_enter_", "_set_", "_sdpa_kernel", "_saved_tensors_hooks_")


def has_blocks(module: GraphModule) -> bool:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    return any(getattr(node.target, "__name__", "").startswith(_OPENERS) for graph in graphs for node in graph.nodes)


@contextmanager
def closing_blocks() -> Iterator[None]:
    """If an exception passes, put back each mode that a graph can set."""
    grad, forward_grad = torch.is_grad_enabled(), torch_c._is_fwd_grad_enabled()
    autocasts, dtype = _autocast_depth(), torch.get_autocast_dtype("cpu")
    transforms = torch_c._functorch.get_dynamic_layer_stack_depth()
    was_dual = forward_ad._current_level >= 0
    no_hooks = torch_c._autograd._saved_tensors_hooks_get_disabled_error_message()
    deterministic = torch.are_deterministic_algorithms_enabled()
    kernels = attention._cur_sdpa_kernel_backends()
    try:
        with _ending_inference_mode():
            yield
    except BaseException:
        while torch_c._functorch.get_dynamic_layer_stack_depth() > transforms:
            torch_c._functorch.pop_dynamic_layer_stack()
        if not was_dual:
            with suppress(
                RuntimeError
            ):  # A graph opens its level behind that counter's back, so nothing tells if it has.
                torch_c._exit_dual_level(0)
        while _autocast_depth() > autocasts:
            torch.autocast_decrement_nesting()
        torch.clear_autocast_cache()
        torch.set_autocast_dtype("cpu", dtype)
        torch_c._set_grad_enabled(grad)
        torch_c._set_fwd_grad_enabled(forward_grad)
        if no_hooks is None:
            torch_c._autograd._saved_tensors_hooks_enable()
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        attention._sdpa_kernel(kernels)
        raise


@contextmanager
def _ending_inference_mode() -> Iterator[None]:
    """It ends when a variable of the graph dies, and then brings back the dispatch keys that a trace had on."""
    with torch_c._PreserveDispatchKeyGuard():
        try:
            yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            raise


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()
