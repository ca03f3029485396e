"""From a picture to a model's image input, and to the inputs that describe its size."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.graph.tensor_info import TensorInfo, info_of
from opregistry.graph.value import DType
from opregistry.images.config import config_of
from opregistry.images.options import ImageOptions
from opregistry.images.pictures import Geometry, Picture
from opregistry.passes.naming import name_sizes

SIZE_INPUTS = ("im_info", "im_shape", "im_size", "scale_factor")


def size_input(declared: TensorInfo, geometry: Geometry) -> np.ndarray:
    """The row for one image of an input that is named in `SIZE_INPUTS`."""
    row: tuple[float, ...] = {
        "im_info": (*geometry.resized, geometry.scales[1]),
        # Paddle 1 detectors take the original size here, and later ones the resized one.
        "im_shape": (*geometry.original, 1) if (declared.shape or [])[-1:] == [3] else geometry.resized,
        "im_size": geometry.original,
        "scale_factor": geometry.scales,
    }[declared.name]
    return np.array([row], declared.dtype or np.float32)


class ImageInput:
    """One input of a model, and how any picture is prepared for it."""

    def __init__(self, source: LegacyGraph, name: str, options: ImageOptions) -> None:
        self._wanted, self._options = _input_info(source, name), options
        dims = self._wanted.shape or [None] * 4
        if len(dims) not in (3, 4):
            raise Error(f"The input {name!r} is {self._wanted}, which is not an image.")
        self._is_batch = len(dims) == 4
        self._channels_last = _is_channels(dims[-1]) and not _is_channels(dims[-3])
        channels, *self._sides = (dims[-1], *dims[-3:-1]) if self._channels_last else dims[-3:]
        usual = "bgr" if "caffe2" in source.format.lower() else "rgb"
        self._order = options.channels or ("gray" if channels == 1 else usual + "a" * (channels == 4))
        self._mean, self._scale = options.mean or (0,), options.scale or (1,)
        self._config = config_of(source) if options == ImageOptions() else None
        # How a picture is prepared, in words.
        self.method = f"{self._order}, (pixel - {_listed(self._mean)}) * {_listed(self._scale)}"
        with suppress(FileError):
            if config := self._config or config_of(source):
                self.method = ("" if self._config else f"{self.method}, and not ") + f"as {config.name} says"

    def tensor(self, picture: Picture) -> np.ndarray:
        if not (self._options.mean or self._options.scale):
            _require_usual_range(picture)
        if self._config:
            self._config.apply(picture)
        else:
            picture.choose_channels(self._order)
            picture.resize(*(self._options.size or _declared_size(picture, *self._sides)))
            picture.normalise(self._mean, self._scale)
        pixels = picture.pixels if self._channels_last else picture.pixels.transpose(2, 0, 1)
        tensor = _converted(pixels, self._wanted)
        return tensor[None] if self._is_batch else tensor


def _require_usual_range(picture: Picture) -> None:
    """Floats may run to 1, to 255 or to anything else, and the file does not say."""
    if picture.rgba.dtype != np.uint8:
        lowest, highest = picture.pixels.min(), picture.pixels.max()
        if not (lowest >= 0 and 1 < highest <= 255):
            raise Error(
                f"{picture.file} holds values from {lowest:.6g} to {highest:.6g}, where pixels run from "
                "0 to 255. Give a scale for them, as in --scale 255 or --scale 1, or a .npy file."
            )


def _converted(pixels: np.ndarray, wanted: TensorInfo) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        tensor = np.ascontiguousarray(pixels, wanted.dtype or np.float32)
    if tensor.dtype.kind in "iub" and (changed := pixels[tensor != pixels]).size:
        raise Error(
            f"The input {wanted.name!r} is {wanted.dtype}, which cannot hold the pixel value "
            f"{changed[0]:.6g}. Give a mean and a scale whose results fit it."
        )
    return tensor


def _input_info(source: LegacyGraph, name: str) -> TensorInfo:
    """What the files declare, with the number of channels that the first layer takes."""
    inputs = {value.name or "": value for value in source.graph.inputs}
    assumed = {
        key: (value.dtype or DType.FLOAT, [None] * (4 if key == name else 2))
        for key, value in inputs.items()
        if value.shape is None or value.dtype is None
    }
    try:
        graph = lower(source, Target("onnx"), assumed).model.graph
    except Error:
        return info_of(inputs[name])
    name_sizes(graph, {})
    return info_of(next(value for value in graph.inputs if value.name == name))


def _is_channels(dim: int | str | None) -> bool:
    return dim in (1, 3, 4) or str(dim).endswith("channels")


def _declared_size(picture: Picture, height: object, width: object) -> tuple[int, int]:
    """A free side follows a fixed one in proportion."""
    rows, columns = picture.size
    if isinstance(height, int):
        return height, width if isinstance(width, int) else max(1, round(columns * height / rows))
    return (max(1, round(rows * width / columns)), width) if isinstance(width, int) else picture.size


def _listed(numbers: tuple[float, ...]) -> str:
    text = ", ".join(f"{number:.4g}" for number in numbers)
    return f"[{text}]" if len(numbers) > 1 else text
