"""Export a model of torchvision, timm or transformers, and check the file against PyTorch on other sizes.

The models have random weights, so nothing is downloaded. Load pretrained ones as you usually would.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor

import ovbridge


def export_images(model: torch.nn.Module, path: Path) -> tuple[Tensor, Tensor]:
    ovbridge.export(model.eval(), (torch.randn(2, 3, 96, 96),), path, dynamic={0: {0: (1, 32)}})
    images = torch.randn(3, 3, 96, 96)
    return ovbridge.load(path)(images), model(images)


def from_torchvision(path: Path) -> tuple[Tensor, Tensor]:
    import torchvision

    return export_images(torchvision.models.squeezenet1_1(), path)


def from_timm(path: Path) -> tuple[Tensor, Tensor]:
    from timm.models import create_model

    return export_images(create_model("vit_tiny_patch16_224", img_size=96, depth=2), path)


def from_transformers(path: Path) -> tuple[Tensor, Tensor]:
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model("bert", **sizes)
    model = transformers.AutoModel.from_config(config).eval()  # type: ignore[no-untyped-call]

    def batch(*lengths: int) -> dict[str, Tensor]:
        """What a tokenizer gives for sentences of these lengths."""
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
        return {"input_ids": torch.randint(1, 1000, mask.shape) * mask, "attention_mask": mask}

    example = batch(8, 5)
    ovbridge.export(model, example, path, dynamic={name: {0: (1, 32), 1: (2, 512)} for name in example})
    tokens = batch(4, 20, 11)
    return ovbridge.load(path)(**tokens)["last_hidden_state"], model(**tokens).last_hidden_state


LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm, "transformers": from_transformers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("model", type=Path, help="the .xml or .blob file to write")
    arguments = parser.parse_args()
    actual, expected = LIBRARIES[arguments.library](arguments.model)
    difference = (actual - expected).abs().max() / expected.abs().max()
    print(f"Exported {arguments.model}; its results differ from PyTorch's by {difference:.1e} of the largest")
    if not difference <= 1e-4:
        raise SystemExit("The file does not agree with PyTorch.")


if __name__ == "__main__":
    main()
