"""From an image file to a model's image input, and to the inputs that describe the image's size."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry.cli.loading import TensorType, image_input_type
from opregistry.cli.options import ImageOptions
from opregistry.cli.paddle_config import Config
from opregistry.cli.pictures import Picture
from opregistry.cli.terminal import say
from opregistry.errors import Error
from opregistry.graph.legacy import LegacyGraph

SIZE_INPUTS = ("im_info", "im_shape", "im_size", "scale_factor")


@dataclass(frozen=True)
class Geometry:
    """Each is a height and a width."""

    original: tuple[int, int]
    resized: tuple[int, int]
    scales: tuple[float, float] = (1.0, 1.0)


def size_input(value: ir.Value, geometry: Geometry) -> np.ndarray:
    """The row for one image of an input that is named in `SIZE_INPUTS`."""
    declared = TensorType.of(value)
    row: tuple[float, ...] = {
        "im_info": (*geometry.resized, geometry.scales[1]),
        # Paddle 1 detectors take the original size here, and later ones the resized one.
        "im_shape": (*geometry.original, 1) if (declared.dims or [])[-1:] == [3] else geometry.resized,
        "im_size": geometry.original,
        "scale_factor": geometry.scales,
    }[value.name or ""]
    return np.array([row], declared.dtype.numpy() if declared.dtype else np.float32)


def image_feed(
    legacy: LegacyGraph, name: str, file: Path, options: ImageOptions
) -> tuple[np.ndarray, Geometry, list[str]]:
    """The tensor, and the names of the classes if the model's folder has them."""
    picture = Picture(file)
    wanted = image_input_type(legacy, name)
    dims = wanted.dims or [None] * 4
    if len(dims) not in (3, 4):
        raise Error(f"The input {name!r} is {wanted}, which is not an image.")
    channels_last = _is_channels(dims[-1]) and not _is_channels(dims[-3])
    channels, height, width = (dims[-1], *dims[-3:-1]) if channels_last else dims[-3:]

    config = Config.beside(legacy.files[0]) if options == ImageOptions() else None
    if config:
        config.apply(picture)
        how = f"as {config.file.name} says"
    else:
        usual = "bgr" if "caffe2" in legacy.format.lower() else "rgb"
        order = options.channels or ("gray" if channels == 1 else usual + "a" * (channels == 4))
        mean, scale = options.mean or (0,), options.scale or (1,)
        picture.choose_channels(order)
        picture.resize(*(options.size or _declared_size(picture, height, width)))
        picture.normalise(mean, scale)
        how = f"{order}, (pixel - {_listed(mean)}) * {_listed(scale)}"
    say(f"Read {file} as {name!r}: {picture.size[0]} by {picture.size[1]}, {how}.")

    tensor = picture.pixels if channels_last else picture.pixels.transpose(2, 0, 1)
    tensor = np.ascontiguousarray(tensor, wanted.dtype.numpy() if wanted.dtype else np.float32)
    geometry = Geometry(picture.original_size, picture.resized_size, picture.scales)
    return tensor[None] if len(dims) == 4 else tensor, geometry, config.labels if config else []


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
