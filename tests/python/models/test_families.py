"""Public architectures run wholly on OpenVINO, export as ONNX, and give eager's results."""

import pytest
import timm
import torch
import torchvision
import transformers
from networks import assert_runs_wholly_on_openvino, images
from onnx_files import assert_onnx_agrees
from support import assert_agrees, assert_differ, randomise, replay, warm_up

import ovbridge

pytestmark = pytest.mark.slow

# The smallest variant of each, with the size of its images.
TORCHVISION = {
    **dict.fromkeys(["alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s"], 64),
    **dict.fromkeys(["googlenet", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small", "regnet_x_400mf"], 64),
    **dict.fromkeys(["regnet_y_400mf", "resnet18", "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1"], 64),
    **dict.fromkeys(["swin_t", "swin_v2_t", "vgg11", "wide_resnet50_2"], 64),
    "inception_v3": 107,
    "maxvit_t": 224,
    "vit_b_32": 224,
}
SEGMENTATION = ["deeplabv3_mobilenet_v3_large", "fcn_resnet50", "lraspp_mobilenet_v3_large"]

TIMM = {
    **dict.fromkeys(["convnextv2_atto", "cs3darknet_focus_s", "dla34", "dpn68", "edgenext_xx_small"], 64),
    **dict.fromkeys(["efficientvit_b0", "ese_vovnet19b_dw", "fastvit_t8", "focalnet_tiny_srf", "ghostnet_050"], 64),
    **dict.fromkeys(["hgnetv2_b0", "hrnet_w18_small", "inception_next_atto", "mambaout_femto"], 64),
    **dict.fromkeys(["mobilenetv4_conv_small", "mobilevit_xxs", "nf_regnet_b0", "poolformer_s12", "pvt_v2_b0"], 64),
    **dict.fromkeys(["repvgg_a0", "res2net50_48w_2s", "resnest14d", "skresnet18", "tf_efficientnet_lite0"], 64),
    "xcit_nano_12_p16_224": 64,
    **dict.fromkeys(["coat_lite_tiny", "deit_tiny_distilled_patch16_224", "levit_128s"], 224),
    **dict.fromkeys(["eva02_tiny_patch14_224", "mixer_s32_224", "pit_ti_224", "tiny_vit_5m_224"], 224),
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision_classification(name):
    options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    assert_runs_wholly_on_openvino(torchvision.models.get_model(name, **options), TORCHVISION[name])


@pytest.mark.parametrize("name", SEGMENTATION)
def test_torchvision_segmentation(name):
    assert_runs_wholly_on_openvino(torchvision.models.get_model(name, weights_backbone=None), 64)


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    assert_runs_wholly_on_openvino(timm.create_model(name), TIMM[name])


def text(length=9):
    mask = torch.ones(2, length, dtype=torch.long)
    mask[1, -3:] = 0
    return {"input_ids": torch.randint(3, 90, mask.shape), "attention_mask": mask}


def pixels():
    return {"pixel_values": images(2, 32)}


def translation():
    return text() | {"decoder_input_ids": torch.randint(3, 90, (2, 5))}


def speech():
    return {"input_features": torch.randn(2, 8, 32), "decoder_input_ids": torch.randint(3, 90, (2, 5))}


BODY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WORDS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = BODY | WORDS | {"intermediate_size": 64}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
VISION = BODY | {"intermediate_size": 64, "image_size": 32, "patch_size": 8}
TWO_STACKS = WORDS | {"d_model": 32, "decoder_start_token_id": 1}
TWO_STACKS |= {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 64)]
}

TRANSFORMERS = {
    "albert": (TEXT | {"embedding_size": 16}, text),
    "bart": (TWO_STACKS, translation),
    "bert": (TEXT, text),
    "clip": ({"text_config": TEXT, "vision_config": VISION, "projection_dim": 16}, lambda: text() | pixels()),
    "dinov2": (VISION, pixels),
    "distilbert": (BODY | WORDS | {"hidden_dim": 64}, text),
    "gemma2": (GROUPED | {"sliding_window": 4}, text),
    "gpt2": (BODY | WORDS, text),
    "gpt_neox": (TEXT, text),
    "llama": (GROUPED, text),
    "mistral": (GROUPED | {"sliding_window": 4}, text),
    "modernbert": (TEXT | {"cls_token_id": 1, "sep_token_id": 2, "local_attention": 4}, text),
    "mpnet": (TEXT, text),
    "qwen3": (GROUPED, text),
    "roberta": (TEXT, text),
    "segformer": ({"hidden_sizes": [8, 16, 40, 32], "depths": [1, 1, 1, 1]}, lambda: {"pixel_values": images(2, 64)}),
    "t5": (BODY | WORDS | {"d_kv": 8, "d_ff": 64, "num_decoder_layers": 2}, translation),
    "vit": (VISION, pixels),
    "whisper": (TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 16, "max_target_positions": 16}, speech),
}


def tensors_of(output):
    return {name: value for name, value in output.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, no_grad):
    settings, make_inputs = TRANSFORMERS[name]
    model = randomise(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)))
    traced, fresh = make_inputs(), make_inputs()
    fast = warm_up(ovbridge.compile(model, fallback=False), **traced)
    expected = tensors_of(model(**fresh))
    assert_differ(tensors_of(model(**traced)), expected)
    assert_agrees(tensors_of(replay(fast, **fresh)), expected)
    assert_onnx_agrees(lambda **inputs: tensors_of(model(**inputs)), traced, fresh)
