"""What the tests of compiled models share: eager is the oracle, and a replay must be what was compared."""

import torch
from replays import replay
from torch.utils import _pytree

import ovbridge

TOLERANCE = 1e-4  # Of the largest expected value.
MAX_WARM_UP = 8


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def assert_agrees(actual, expected, tolerance=TOLERANCE):
    """The same structure, types and shapes, equal integers, and floats within `tolerance` of the largest."""
    actual_leaves, actual_structure = _pytree.tree_flatten(actual)
    expected_leaves, expected_structure = _pytree.tree_flatten(expected)
    assert actual_structure == expected_structure
    for found, wanted in zip(actual_leaves, expected_leaves, strict=True):
        assert type(found) is type(wanted)
        if not isinstance(wanted, torch.Tensor):
            assert found == wanted
            continue
        allowed = 0.0
        if wanted.numel() and (wanted.is_floating_point() or wanted.is_complex()):
            allowed = tolerance * wanted.detach().abs().nan_to_num(0, 0, 0).max().item()
        torch.testing.assert_close(found, wanted, rtol=0, atol=allowed, equal_nan=True)


def assert_differ(first, second):
    """Two results are far enough apart for a comparison with eager to mean something."""
    pairs = zip(_pytree.tree_leaves(first), _pytree.tree_leaves(second), strict=True)
    gaps = [(a.double() - b.double()).abs().max() / b.double().abs().max() for a, b in pairs if torch.is_tensor(a)]
    assert any(gap > 100 * TOLERANCE for gap in gaps), f"the outputs hardly depend on the inputs: {gaps}"


@torch.no_grad()
def randomise(model):
    """Give an untrained model outputs that depend on all of it, and put it in eval mode."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and not parameter.any():
            parameter.normal_(0, 0.1)
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model.eval()


def on_openvino(model, **options):
    """Compiled so that timing has no say in what runs where."""
    return ovbridge.compile(model, placement="openvino", **options)


def warm_up(fast, *args, **kwargs):
    """Call until a call has been replayed. The arguments must survive being used again."""
    replays = fast.report().replays
    for _ in range(MAX_WARM_UP):
        fast(*args, **kwargs)
        if fast.report().replays > replays:
            return fast
    raise AssertionError(f"no call was replayed\n{fast.report()}")


def assert_replays_like_eager(model, make_args, **options):
    """Trace a model without effects, then compare a replay on new values with eager. Return the compiled model."""
    fast = on_openvino(model, **options)
    with torch.no_grad():
        traced, fresh = make_args(), make_args()
        warm_up(fast, *traced)
        expected = model(*fresh)
        assert_differ(model(*traced), expected)
        assert_agrees(replay(fast, *fresh), expected)
    assert fast.report().ran_on_openvino, fast.report()
    return fast


def through_dynamo(model, **settings):
    """Compiled by `torch.compile`, with no fallback unless other options are given."""
    return torch.compile(model, backend="ovbridge", **{"options": {"fallback": False}} | settings)


def replay_graphs(fast, *args, **kwargs):
    """The result of one call, in which plans must serve every graph."""
    with ovbridge.report() as report:
        result = fast(*args, **kwargs)
    assert report.replays and not report.traces and report.ran_on_openvino, f"the call was not replayed\n{report}"
    return result
