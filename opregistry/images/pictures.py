"""An image on its way to becoming a tensor, and the steps of the legacy preprocessing pipelines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opregistry.errors import Error
from opregistry.images.decoding import read_pixels

_MOST_PIXELS = 1 << 27


@dataclass(frozen=True)
class Geometry:
    """What a model is told of a picture. Each is a height and a width."""

    original: tuple[int, int]
    resized: tuple[int, int]
    scales: tuple[float, float] = (1.0, 1.0)


class Picture:
    """`pixels` is float32 of shape (height, width, channels). Every pair is a height and a width."""

    def __init__(self, file: Path) -> None:
        self.file, self.rgba = file, read_pixels(file)
        self.pixels = self.rgba[..., :3].astype(np.float32)
        # Whether the old pipeline holds bytes at this point, so that resizing rounds.
        self.rounds = self.rgba.dtype == np.uint8
        self.original_size = self.size
        # Before any padding.
        self.resized_size = self.size
        # A point of the original is now at `point * scales + shift`.
        self.scales, self.shift = np.ones(2), np.zeros(2)
        # What the old pipeline told the model, where that was the factor before the sizes were rounded.
        self.reported_scales: tuple[float, float] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def geometry(self) -> Geometry:
        scales = self.reported_scales or (self.scales[0], self.scales[1])
        return Geometry(self.original_size, self.resized_size, scales)

    def size_rounded_up(self, divisor: int) -> tuple[int, int]:
        height, width = (math.ceil(side / divisor) * divisor if divisor > 0 else side for side in self.size)
        return height, width

    def choose_channels(self, order: str) -> None:
        """The first step: "gray", or letters of "rgba"."""
        if order != "gray":
            self.pixels = self.rgba[..., ["rgba".index(letter) for letter in order]].astype(np.float32)
        elif self.rgba.dtype == np.uint8:
            self.pixels = np.rint(self.rgba[..., :3] @ np.array([[0.299], [0.587], [0.114]], np.float32))
        else:
            self.pixels = self.rgba[..., :1]

    def resize(self, height: int, width: int, method: str = "linear") -> None:
        """As OpenCV, which the legacy pipelines used: pixel centres line up, and nothing is blurred first."""
        self._resample((height, width), (height / self.size[0], width / self.size[1]), method)

    def rescale(self, factor: float, method: str = "linear") -> None:
        self.resize(round(self.size[0] * factor), round(self.size[1] * factor), method)

    def zoom(self, factor: float, method: str) -> None:
        """As `rescale`, but it samples by the factor itself, as OpenCV does when it is given no size."""
        self._resample((round(self.size[0] * factor), round(self.size[1] * factor)), (factor, factor), method)

    def _resample(self, size: tuple[int, int], factors: tuple[float, float], method: str) -> None:
        _check_size(*size)
        if size != self.size:
            for axis in 0, 1:
                self.pixels = _resampled(self.pixels, axis, size[axis], factors[axis], method)
            if self.rounds:
                self.pixels = np.rint(self.pixels).clip(0, 255)
        self.scales, self.shift, self.resized_size = self.scales * factors, self.shift * factors, size

    def crop_centre(self, height: int, width: int) -> None:
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        if top < 0 or left < 0:
            raise self._cannot_be("cropped", height, width)
        self.pixels = self.pixels[top : top + height, left : left + width]
        self.shift -= top, left

    def pad_to(
        self, height: int, width: int, fill: Sequence[float] = (0,), top: int = 0, left: int = 0
    ) -> None:
        _check_size(height, width)
        bottom, right = top + self.size[0], left + self.size[1]
        if min(top, left) < 0 or bottom > height or right > width:
            raise self._cannot_be("padded", height, width)
        padded = np.full((height, width, self.pixels.shape[2]), self._per_channel(fill, "padding"))
        padded[top:bottom, left:right] = self.pixels
        self.pixels, self.rounds = padded, False
        self.shift += top, left

    def pad_to_multiple(self, divisor: int) -> None:
        self.pad_to(*self.size_rounded_up(divisor))

    def normalise(self, mean: Sequence[float], scale: Sequence[float]) -> None:
        self.pixels = (self.pixels - self._per_channel(mean, "mean")) * self._per_channel(scale, "scale")
        self.rounds = False

    def _per_channel(self, numbers: Sequence[float], what: str) -> np.ndarray:
        if len(numbers) not in (1, channels := self.pixels.shape[2]):
            raise Error(f"The {what} needs one number, or one for each of the {channels} channels.")
        return np.array(numbers, np.float32)

    def _cannot_be(self, done: str, height: int, width: int) -> Error:
        return Error(
            f"{self.file}, at {self.size[0]} by {self.size[1]}, cannot be {done} to {height} by {width}."
        )


def _check_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > _MOST_PIXELS:
        raise Error(f"An image cannot be made {height} by {width} pixels.")


def _resampled(pixels: np.ndarray, axis: int, size: int, factor: float, method: str) -> np.ndarray:
    old = pixels.shape[axis]
    if factor == 1:
        return pixels
    if method == "nearest":
        return np.asarray(pixels.take((np.arange(size) * (1 / factor)).astype(int).clip(max=old - 1), axis))
    centres = (np.arange(size) + 0.5) / factor - 0.5
    result: np.ndarray = np.zeros((), np.float32)
    for offset in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[method]:
        sources = np.floor(centres).astype(int) + offset
        d = np.abs(centres - sources)
        cubic = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
        weights = (cubic if method == "cubic" else 1 - d).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result = result + weights * pixels.take(sources.clip(0, old - 1), axis)
    return result
