"""`mxnet.image` and Gluon's vision transforms, without the random ones."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial, reduce
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from opregistry.compat.mxnet.nd_functions import array
from opregistry.compat.mxnet.ndarray import NDArray, invoke
from opregistry.compat.mxnet.operators import operator, require
from opregistry.compat.refusals import FrameworkError, refuse

Size = tuple[int, int]
Transform = Callable[[NDArray], NDArray]

_LINEAR, _CUBIC, _AREA, _BY_DIRECTION = 1, 2, 3, 9


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """As OpenCV does, it drops alpha and follows the EXIF orientation."""
    require(
        importlib.util.find_spec("PIL"), "Decoding needs Pillow. Install opregistry with its [image] extra."
    )
    from PIL import Image, ImageOps

    try:
        picture = Image.open(BytesIO(buf.array.tobytes() if isinstance(buf, NDArray) else bytes(buf)))
        if not flag:
            picture.draft("L", None)
        upright = ImageOps.exif_transpose(picture)
        if upright.mode.startswith("I"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        pixels = np.atleast_3d(np.asarray(upright.convert("RGB" if flag else "L")))
    except OSError as error:
        raise FrameworkError(f"Decoding failed: {error}.") from None
    decoded = NDArray(pixels[..., :: 1 if to_rgb else -1].copy())
    return decoded if out is None else decoded.copyto(out)


def imread(filename: str, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    try:
        contents = Path(filename).read_bytes()
    except OSError as error:
        raise FrameworkError(f"Cannot read {filename}: {error.strerror}.") from None
    return imdecode(contents, flag, to_rgb, out)


def imresize(src: NDArray, w: int, h: int, interp: int = _LINEAR, out: NDArray | None = None) -> Any:
    return invoke(operator("_image_resize"), src, size=(w, h), interp=interp, out=out)


def _resized(src: NDArray, size: Size, interp: int) -> Any:
    if interp == _BY_DIRECTION:
        changes = {np.sign(new - old) for new, old in zip(size, src.shape[1::-1], strict=True)}
        interp = _CUBIC if changes == {1} else _AREA if changes == {-1} else _LINEAR
    return imresize(src, *size, interp)


def resize_short(src: NDArray, size: int, interp: int = _CUBIC) -> Any:
    height, width = src.shape[:2]
    return _resized(
        src, (size, size * height // width) if height > width else (size * width // height, size), interp
    )


def scale_down(src_size: Size, size: Size) -> Size:
    width: float
    height: float
    width, height = size
    if src_size[1] < height:
        width, height = width * src_size[1] / height, src_size[1]
    if src_size[0] < width:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = _CUBIC
) -> Any:
    crop = src[y0 : y0 + h, x0 : x0 + w]
    return crop if size is None or tuple(size) == (w, h) else _resized(crop, size, interp)


def center_crop(src: NDArray, size: Size, interp: int = _CUBIC) -> tuple[NDArray, tuple[int, int, int, int]]:
    height, width = src.shape[:2]
    new_width, new_height = scale_down((width, height), size)
    box = (width - new_width) // 2, (height - new_height) // 2, new_width, new_height
    return fixed_crop(src, *box, size, interp), box


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """It overwrites `src`."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Sequence[float] = (),
) -> NDArray:
    widths = (top, bot), (left, right), (0, 0)
    if type:
        modes: dict[int, Any] = {1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}
        return NDArray(np.pad(src.array, widths, modes[type]), src.context)
    padded = NDArray(np.pad(src.array, widths), src.context)
    padded[:] = [*values, 0, 0, 0, 0][: src.shape[2]] if len(values) else value
    padded[top : top + src.shape[0], left : left + src.shape[1]] = src
    return padded


def _in_turn(transforms: Sequence[Transform]) -> Transform:
    return lambda x: reduce(lambda image, transform: transform(image), transforms, x)


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else tuple(size)


def _normalizing(mean: Any, std: Any) -> Transform:
    return lambda x: color_normalize(x, *(None if each is None else array(each) for each in (mean, std)))


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    *,
    mean: Any = None,
    std: Any = None,
    inter_method: int = _CUBIC,
    **random: Any,
) -> list[Transform]:
    if chosen := [name for name, value in random.items() if value]:
        refuse(f"mxnet.image.CreateAugmenter({chosen[0]}=...)", "Random augmentation serves training.")
    steps: list[Transform] = [partial(resize_short, size=resize, interp=inter_method)] if resize > 0 else []
    steps += [IMAGE["CenterCropAug"]((data_shape[2], data_shape[1]), inter_method), IMAGE["CastAug"]()]
    mean = [123.68, 116.28, 103.53] if mean is True else mean
    std = [58.395, 57.12, 57.375] if std is True else std
    return steps if mean is None and std is None else [*steps, _normalizing(mean, std)]


IMAGE: dict[str, Any] = {
    "ResizeAug": lambda size, interp=_CUBIC: partial(resize_short, size=size, interp=interp),
    "ForceResizeAug": lambda size, interp=_CUBIC: partial(_resized, size=size, interp=interp),
    "CenterCropAug": lambda size, interp=_CUBIC: lambda x: center_crop(x, size, interp)[0],
    "CastAug": lambda typ="float32": lambda x: x.astype(typ),
    "ColorNormalizeAug": _normalizing,
    "SequentialAug": _in_turn,
}
IMAGE |= {each.__name__: each for each in (imdecode, imread, imresize, resize_short, scale_down, fixed_crop)}
IMAGE |= {each.__name__: each for each in (center_crop, color_normalize, copyMakeBorder, CreateAugmenter)}

TRANSFORMS: dict[str, Any] = {
    "Compose": _in_turn,
    "Cast": lambda dtype="float32": lambda x: x.astype(dtype),
    "ToTensor": lambda: partial(invoke, operator("_image_to_tensor")),
    "Normalize": lambda mean=0.0, std=1.0: partial(invoke, operator("_image_normalize"), mean=mean, std=std),
    "Resize": lambda size, keep_ratio=False, interpolation=_LINEAR: partial(
        invoke, operator("_image_resize"), size=size, keep_ratio=keep_ratio, interp=interpolation
    ),
    "CenterCrop": lambda size, interpolation=_LINEAR: IMAGE["CenterCropAug"](_pair(size), interpolation),
}
