"""A detector's own code depends on the data throughout, so one `compile` must find the parts that do not."""

import pytest
import torch
from support import assert_agrees, on_openvino
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn


def picture():
    return torch.nn.functional.interpolate(torch.rand(1, 3, 6, 8), (96, 128), mode="bilinear")[0]


def detector():
    """Untrained, but with statistics that keep its features alive and scores that lie well apart."""
    sizes = {"min_size": 96, "max_size": 128, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5}
    model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=4, **sizes)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    images = model.eval().transform([picture() for _ in range(8)])[0].tensors
    model.backbone.train()(images)
    for layer in (model.rpn.head.cls_logits, model.roi_heads.box_predictor.cls_score):
        layer.weight.mul_(20)
    return model.eval()


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.usefixtures("no_grad")
def test_faster_rcnn_detects_as_eager_with_its_backbone_and_heads_on_openvino():
    model = detector()
    fast = on_openvino(model)
    for _ in range(18):
        images = [picture()]
        expected = model(images)
        assert len(expected[0]["boxes"])
        replays = fast.report().replays
        assert_agrees(fast(images), expected)
    report = fast.report()
    assert report.replays - replays >= 3
    assert report.ran_on_openvino["aten::convolution"] >= sum(isinstance(m, torch.nn.Conv2d) for m in model.modules())
    assert report.ran_on_openvino["aten::addmm"] == 4  # The box head and the predictor.
    assert not [entry for entry in report.fell_back if entry.module.startswith(("backbone", "rpn.head"))]
