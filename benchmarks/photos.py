"""Crops of the photographs that ship with scikit-image and scikit-learn, prepared as ImageNet models expect."""

from importlib.resources import files

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

# No photograph is in both groups.
CALIBRATION = [
    "skimage.data/astronaut.png",
    "skimage.data/rocket.jpg",
    "skimage.data/ihc.png",
    "skimage.data/coins.png",
]
CALIBRATION += ["sklearn.datasets.images/china.jpg", "skimage.data/grass.png"]
UNSEEN = ["skimage.data/chelsea.png", "skimage.data/coffee.png", "skimage.data/motorcycle_left.png"]
UNSEEN += ["skimage.data/camera.png", "sklearn.datasets.images/flower.jpg"]

_PREPARE = v2.Compose(
    [
        v2.RandomResizedCrop(224, scale=(0.2, 1)),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        v2.ToPureTensor(),
    ]
)


def crops(names: list[str], count: int) -> Tensor:
    images = []
    for package, _, name in (name.partition("/") for name in names):
        with files(package).joinpath(name).open("rb") as file:
            images.append(Image.open(file).convert("RGB"))
    return torch.stack([_PREPARE(images[int(index)]) for index in torch.randint(len(images), (count,))])
