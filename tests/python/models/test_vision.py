"""The reference networks for images."""

import pytest
import skimage.data
import torch
import torch.nn.functional as F
import torchvision
from networks import assert_runs_wholly_on_openvino
from safetensors.torch import load_file
from support import assert_agrees, replay, warm_up

import ovbridge

CONVOLUTIONAL = ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0"]
FIRST_FOR_ONNX = ["resnet18", "mobilenet_v3_small"]  # The slow tests have all.
IMAGENET_CATS, IMAGENET_COFFEE = {281, 282, 285}, {967, 968}


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_on_small_images(name):
    assert_runs_wholly_on_openvino(torchvision.models.get_model(name), 64, damping=1.05, as_onnx=name in FIRST_FOR_ONNX)


def test_a_small_vision_transformer():
    sizes = {"num_layers": 2, "num_heads": 4, "hidden_dim": 64, "mlp_dim": 128}
    assert_runs_wholly_on_openvino(torchvision.models.VisionTransformer(64, 16, **sizes), 64)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CONVOLUTIONAL, "vit_b_16"])
def test_at_full_size(name):
    assert_runs_wholly_on_openvino(torchvision.models.get_model(name), 224, damping=1.05)


def photograph(name):
    pixels = torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1)[None] / 255
    resized = F.interpolate(pixels, (224, 224), mode="bilinear", antialias=True).contiguous()
    return torchvision.transforms.functional.normalize(resized, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_trained_resnet18_on_photographs(real_models, no_grad, tmp_path):
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(real_models / "resnet18" / "model.safetensors"))
    fast = warm_up(ovbridge.compile(model, fallback=False), photograph("astronaut"))
    ovbridge.export(model, (photograph("astronaut"),), tmp_path / "resnet18.xml")
    loaded = ovbridge.load(tmp_path / "resnet18.xml")
    for name, classes in [("chelsea", IMAGENET_CATS), ("coffee", IMAGENET_COFFEE)]:
        x = photograph(name)
        logits = replay(fast, x)
        assert_agrees(logits, model(x))
        assert_agrees(loaded(x), model(x))
        assert logits.argmax().item() in classes
