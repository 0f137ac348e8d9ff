"""Makes untrained public architectures fit to be compared with eager."""

import torch
from onnx_files import assert_onnx_agrees
from support import assert_replays_like_eager, randomise


def images(count, size):
    """Noise over a colour of each image's own, which pooling does not average away."""
    return torch.randn(count, 3, size, size) + torch.randn(count, 3, 1, 1)


@torch.no_grad()
def with_true_statistics(model, size, damping=1.2):
    """Batch norm first learns true statistics, without which a deep network forgets its input."""
    norms = [module for module in randomise(model).modules() if getattr(module, "running_var", None) is not None]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(images(8 if size < 128 else 3, size))
    for norm in norms:
        norm.running_var *= damping  # Without any, the deepest networks amplify rounding, in eager too.
    return model.eval()


def assert_runs_wholly_on_openvino(model, size, damping=1.2, as_onnx=True):
    assert_replays_like_eager(with_true_statistics(model, size, damping), lambda: (images(1, size),), fallback=False)
    if as_onnx:
        assert_onnx_agrees(model, (images(1, size),), (images(1, size),))
