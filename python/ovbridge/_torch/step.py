"""`ovbridge.compile_step`: forward, loss and backward as one program, and the update after it."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import LBFGS, Optimizer
from torch.utils._pytree import tree_map_only

from ovbridge._errors import InvalidArgumentError
from ovbridge._options import to_json
from ovbridge._report import Report
from ovbridge._torch import gradients, optimizers
from ovbridge._torch.compile import compile, original
from ovbridge._torch.function import Function
from ovbridge._torch.monitor import current_recorder
from ovbridge._torch.recorder import Recorder


class Step:
    """One step of training for each call: `loss = step(*inputs, target)`. Keywords go to the model."""

    output: Any = None
    """What the model returned in the last step, detached."""
    grad_norm: Tensor | None = None
    """The norm of the last step's gradients before clipping, if `max_grad_norm` is set."""

    def __init__(
        self, run: Callable[..., Any], function: Function, optimizer: Optimizer, max_grad_norm: float | None
    ) -> None:
        self._run, self._function, self._optimizer, self._max_grad_norm = run, function, optimizer, max_grad_norm
        self._updater = optimizers.Updater(optimizer, max_grad_norm)

    def report(self) -> Report:
        """What ran on OpenVINO, and what stayed in PyTorch and why."""
        return self._function.report()

    def __call__(self, /, *batch: Any, **keywords: Any) -> Tensor:
        if not batch:
            raise InvalidArgumentError("Expected the model's inputs and then the target, but found no argument.")
        optimizer = self._optimizer
        if not isinstance(optimizer, LBFGS):
            loss = self._find_gradients(batch, keywords)
            self.grad_norm = self._updater.update(self._function.is_enabled)
            return loss

        def closure() -> Tensor:
            loss = self._find_gradients(batch, keywords)
            self.grad_norm = optimizers.clip(optimizer, self._max_grad_norm)
            return loss

        return optimizer.step(closure)  # type: ignore[no-any-return, no-untyped-call]

    def _find_gradients(self, batch: Sequence[Any], keywords: dict[str, Any]) -> Tensor:
        optimizers.zero_grad(self._optimizer)
        loss: Tensor
        loss, self.output, weights, found = self._run(*batch, **keywords)
        for weight in weights:
            if weight.grad is not None or weight._backward_hooks or weight._post_accumulate_grad_hooks:
                torch.autograd.backward(weights, found)
                return loss
        for weight, gradient in zip(weights, found, strict=True):
            weight.grad = gradient
        return loss


def compile_step(
    model: Callable[..., Any],
    loss_fn: Callable[[Any, Any], Tensor],
    optimizer: Optimizer,
    /,
    *,
    max_grad_norm: float | None = None,
    **options: Any,
) -> Step:
    """Make a whole step of training run on OpenVINO. `step(x, target)` returns the loss, and does what this does:

        optimizer.zero_grad()
        loss_fn(model(x), target).backward()
        clip_grad_norm_(parameters, max_grad_norm)  # If it is given.
        optimizer.step()

    Raises:
        ovbridge.InvalidArgumentError: An argument is of the wrong kind, or an option is unknown or has a wrong value.
    """
    model = original(model, "train")
    loss_fn = original(loss_fn, "compute the loss")
    if not isinstance(optimizer, Optimizer):
        raise InvalidArgumentError(f"Expected a torch.optim.Optimizer, but found {type(optimizer).__name__}.")
    if max_grad_norm is not None and not (isinstance(max_grad_norm, numbers.Real) and max_grad_norm >= 0):
        raise InvalidArgumentError(f"Expected `max_grad_norm` to be a number from 0 up, but found {max_grad_norm!r}.")
    if isinstance(model, DistributedDataParallel):  # Its own code has to run around the forward and the backward.
        fast = compile(model, **options)
        return Step(_joined(fast, loss_fn), fast._ovbridge_function, optimizer, max_grad_norm)
    function = Function(_joined(model, loss_fn), to_json(options), gradients=operator.itemgetter(3))
    return Step(function.__call__, function, optimizer, max_grad_norm)


def _joined(model: Callable[..., Any], loss_fn: Callable[[Any, Any], Tensor]) -> Callable[..., Any]:
    def run(*batch: Any, **keywords: Any) -> tuple[Tensor, Any, Sequence[Tensor], Sequence[Tensor]]:
        output = model(*batch[:-1], **keywords)
        loss = loss_fn(output, batch[-1])
        if not isinstance(loss, Tensor):
            raise InvalidArgumentError(
                f"Expected the loss function to return a tensor, but found {type(loss).__name__}."
            )
        return loss.detach(), tree_map_only(Tensor, Tensor.detach, output), *_backward(loss)

    return run


def _backward(loss: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """In a trace, the weights and their gradients. Else none, since autograd has handed the gradients over."""
    recorder = current_recorder()
    weights = _traceable_weights(recorder, loss) if recorder and not recorder.problem else None
    if not weights:
        loss.backward()  # type: ignore[no-untyped-call]
        return (), ()
    with gradients.without_hooks(weights):
        found = gradients.run_engine([loss], [torch.ones_like(loss)], weights, keep=False)
    pairs = [(weight, gradient) for weight, gradient in zip(weights, found, strict=True) if gradient is not None]
    return tuple(weight for weight, _ in pairs), tuple(_own_copy(*pair) for pair in pairs)


def _traceable_weights(recorder: Recorder, loss: Tensor) -> list[Tensor] | None:
    if loss.grad_fn is None or loss.numel() != 1:
        return None  # `backward` has the words for it.
    nodes = gradients.nodes_between([loss], [])
    if any(tensor.requires_grad for tensor in recorder.externals[: recorder.input_count]):
        cause = "an input of the step requires gradients"
    elif any(node.name() == "CheckpointFunctionBackward" for node in nodes):
        cause = "a reentrant checkpoint runs a backward pass of its own"
    else:
        return gradients.leaves(nodes)
    recorder.give_up("autograd", cause, "none is needed: the model is compiled apart from the step")
    return None


def _own_copy(weight: Tensor, gradient: Tensor) -> Tensor:
    """Autograd may give one tensor to two weights, or an expanded one. On OpenVINO the copy costs nothing."""
    return gradient if gradient.is_sparse else torch.empty_like(weight).copy_(gradient)
