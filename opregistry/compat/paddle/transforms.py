"""The vision transforms that are not random. As in Paddle, a picture is a Pillow image or an array."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opregistry.compat.paddle.tensor import Tensor
from opregistry.compat.refusals import refuse

__all__ = ["CenterCrop", "Compose", "Normalize", "Resize", "ToTensor", "Transpose"]

# Pillow's number for each, and OpenCV's.
_INTERPOLATIONS = {"nearest": (0, 0), "bilinear": (2, 1), "bicubic": (3, 2), "lanczos": (1, 4)}


def _height_and_width(image: Any) -> tuple[int, int]:
    if isinstance(image, Tensor):
        refuse("Resizing or cropping a tensor with paddle.vision.transforms", "Put ToTensor after them.")
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.size[::-1]
    return height, width


@dataclass
class Compose:
    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, image: Any) -> Any:
        return reduce(lambda result, transform: transform(result), self.transforms, image)


@dataclass
class Resize:
    """A single size is that of the shorter side."""

    size: Any
    interpolation: str = "bilinear"

    def __call__(self, image: Any) -> Any:
        sides = _height_and_width(image)
        height, width = (
            (int(self.size * side / min(sides)) for side in sides)
            if isinstance(self.size, int)
            else self.size
        )
        in_pillow, in_opencv = _INTERPOLATIONS[self.interpolation]
        if not isinstance(image, np.ndarray):
            return image.resize((width, height), in_pillow)
        resized = importlib.import_module("cv2").resize(image, (width, height), interpolation=in_opencv)
        return resized.reshape(height, width, *image.shape[2:])


@dataclass
class CenterCrop:
    size: Any

    def __call__(self, image: Any) -> Any:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        top, left = (
            round((side - kept) / 2)
            for side, kept in zip(_height_and_width(image), (height, width), strict=True)
        )
        if isinstance(image, np.ndarray):
            return image[top : top + height, left : left + width]
        return image.crop((left, top, left + width, top + height))


@dataclass
class Transpose:
    order: Sequence[int] = (2, 0, 1)

    def __call__(self, image: Any) -> Any:
        transposed = np.atleast_3d(np.asarray(image)).transpose(self.order)
        return Tensor(transposed) if isinstance(image, Tensor) else transposed


@dataclass
class ToTensor:
    data_format: str = "CHW"

    def __call__(self, image: Any) -> Tensor:
        array = np.atleast_3d(np.array(image))
        array = array.astype(np.float32) / 255 if array.dtype == np.uint8 else array
        return Tensor(array.transpose(2, 0, 1) if self.data_format == "CHW" else array)


@dataclass
class Normalize:
    mean: Any = 0.0
    std: Any = 1.0
    data_format: str = "CHW"
    to_rgb: bool = False

    def __call__(self, image: Any) -> Any:
        shape = (-1, 1, 1) if self.data_format == "CHW" else (1, 1, -1)
        # A single number stands for three channels.
        mean, std = (
            np.array([each] * 3 if np.isscalar(each) else each, np.float32).reshape(shape)
            for each in (self.mean, self.std)
        )
        if isinstance(image, Tensor):
            return Tensor((image.array - mean) / std)
        return (
            np.asarray(image)[..., :: -1 if self.to_rgb and isinstance(image, np.ndarray) else 1] - mean
        ) / std
