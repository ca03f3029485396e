"""An image on its way to becoming a tensor, and the steps of the legacy preprocessing pipelines."""

from __future__ import annotations

import importlib.util
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.io.files import read_bytes

_MOST_PIXELS = 1 << 27


@dataclass(frozen=True)
class Geometry:
    """Each is a height and a width."""

    original: tuple[int, int]
    resized: tuple[int, int]
    scales: tuple[float, float] = (1.0, 1.0)


class Picture:
    """`pixels` is float32 of shape (height, width, channels). Every size is a height and a width."""

    def __init__(self, file: Path) -> None:
        if importlib.util.find_spec("PIL") is None:
            raise Error(
                f"{file} is not a .npy or .npz file. To read images, install opregistry's [image] extra."
            )
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(read_bytes(file))) as stored:
                image = ImageOps.exif_transpose(stored)
                if image.mode.startswith("I;16"):
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                self._rgba = np.asarray(image.convert("RGBA"), np.float32)
        except UnidentifiedImageError:
            raise FileError(f"{file} is neither a .npy, a .npz nor an image.") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise FileError(f"Cannot decode the image {file}: {error}") from None
        self.file, self.pixels = file, self._rgba[..., :3]
        self.original_size = self.size
        # Before any padding.
        self.resized_size = self.size
        self.scales = (1.0, 1.0)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.original_size, self.resized_size, self.scales)

    def choose_channels(self, order: str) -> None:
        """The first step: "gray", or letters of "rgba"."""
        if order == "gray":
            self.pixels = np.rint(self._rgba[..., :3] @ np.array([[0.299], [0.587], [0.114]], np.float32))
        else:
            self.pixels = self._rgba[..., ["rgba".index(letter) for letter in order]]

    def resize(self, height: int, width: int, method: str = "linear") -> None:
        """As OpenCV, which the legacy pipelines used: pixel centres line up, and nothing is blurred first."""
        _check_size(height, width)
        self.scales = height / self.original_size[0], width / self.original_size[1]
        resized = _resampled(_resampled(self.pixels, 0, height, method), 1, width, method)
        is_bytes = np.array_equal(self.pixels, self.pixels.clip(0, 255).round())
        self.pixels = np.rint(resized).clip(0, 255) if is_bytes else resized
        self.resized_size = self.size

    def rescale(self, factor: float, method: str = "linear") -> None:
        self.resize(round(self.size[0] * factor), round(self.size[1] * factor), method)
        self.scales = factor, factor

    def crop_centre(self, height: int, width: int) -> None:
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        if top < 0 or left < 0:
            raise Error(
                f"An image of {self.size[0]} by {self.size[1]} cannot be cropped to {height} by {width}."
            )
        self.pixels = self.pixels[top : top + height, left : left + width]

    def pad_to(self, height: int, width: int, fill: float | Sequence[float] = 0) -> None:
        """At the bottom and on the right."""
        _check_size(height, width)
        padded = np.full((height, width, self.pixels.shape[2]), fill, np.float32)
        padded[: self.size[0], : self.size[1]] = self.pixels
        self.pixels = padded

    def normalise(self, mean: Sequence[float], scale: Sequence[float]) -> None:
        channels = self.pixels.shape[2]
        if {len(mean), len(scale)} - {1, channels}:
            raise Error(
                f"The mean and the scale need one number, or one for each of the {channels} channels."
            )
        self.pixels = (self.pixels - np.array(mean, np.float32)) * np.array(scale, np.float32)


def _check_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > _MOST_PIXELS:
        raise Error(f"An image cannot be made {height} by {width} pixels.")


def _resampled(pixels: np.ndarray, axis: int, size: int, method: str) -> np.ndarray:
    old = pixels.shape[axis]
    if size == old:
        return pixels
    if method == "nearest":
        return np.asarray(pixels.take(np.arange(size) * old // size, axis))
    centres = (np.arange(size) + 0.5) * old / size - 0.5
    result: np.ndarray = np.zeros((), np.float32)
    for offset in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[method]:
        sources = np.floor(centres).astype(int) + offset
        d = np.abs(centres - sources)
        cubic = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
        weights = (cubic if method == "cubic" else 1 - d).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result = result + weights * pixels.take(sources.clip(0, old - 1), axis)
    return result
