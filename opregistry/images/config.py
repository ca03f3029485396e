"""Follows the preprocessing in the `inference.yml` or `infer_cfg.yml` that lies beside a Paddle model."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.images.options import number
from opregistry.images.pictures import Picture
from opregistry.io.files import read_text

Settings = Mapping[str, Any]

# By OpenCV's codes, and by name.
_METHODS = {0: "nearest", 1: "linear", 2: "cubic", "bilinear": "linear", "bicubic": "cubic", None: "linear"}
_INSTEAD = "Give --size, --channels, --mean and --scale instead, or a .npy file."


class Config:
    def __init__(self, file: Path) -> None:
        if importlib.util.find_spec("yaml") is None:
            raise Error(f"Reading {file} needs PyYAML. Install opregistry's [image] extra.")
        import yaml

        self.file = file
        with self._reading(yaml.YAMLError, RecursionError):
            self._contents = dict(yaml.safe_load(read_text(file)))

    @staticmethod
    def beside(graph_file: Path) -> Config | None:
        files = (graph_file.with_name(name) for name in ("inference.yml", "infer_cfg.yml"))
        return next((Config(file) for file in files if file.is_file()), None)

    @property
    def labels(self) -> list[str]:
        with self._reading():
            top_k = (self._contents.get("PostProcess") or {}).get("Topk") or {}
            labels = self._contents.get("label_list") or top_k.get("label_list") or []
            return [str(label) for label in labels if isinstance(label, str | int | float)]

    def apply(self, picture: Picture) -> None:
        with self._reading():
            for name, settings in self._steps():
                if name in _STEPS:
                    _STEPS[name](picture, settings)
                elif name not in ("KeepKeys", "ToCHWImage") and not name.endswith("LabelEncode"):
                    raise UnsupportedError(f"the step {name!r}")

    def _steps(self) -> list[tuple[str, Settings]]:
        if "Preprocess" in self._contents:
            return [(step["type"], step) for step in self._contents["Preprocess"]]
        steps = self._contents["PreProcess"]["transform_ops"]
        return [(name, settings or {}) for step in steps for name, settings in step.items()]

    @contextmanager
    def _reading(self, *also: type[Exception]) -> Iterator[None]:
        faults: tuple[type[Exception], ...] = (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
            *also,
        )
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.file} has {error}, which is not supported. {_INSTEAD}") from None
        except faults as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise FileError(f"Cannot follow {self.file}: {cause}. {_INSTEAD}") from None


def _method(settings: Settings) -> str:
    given = settings.get("interp", settings.get("interpolation"))
    given = given.lower() if isinstance(given, str) else given
    if given not in (*_METHODS, *_METHODS.values()) or settings.get("backend", "cv2") != "cv2":
        raise UnsupportedError(f"the interpolation {given!r} of {settings.get('backend', 'cv2')}")
    return str(_METHODS.get(given, given))


def _pair(size: Any) -> tuple[int, int]:
    first, second = (size, size) if isinstance(size, int) else size
    return int(first), int(second)


def _decode(picture: Picture, settings: Settings) -> None:
    picture.choose_channels(
        settings.get("img_mode", "RGB" if settings.get("to_rgb", True) else "BGR").lower()
    )


def _resize(picture: Picture, settings: Settings) -> None:
    """PaddleDetection. Its first releases wrote one side and `max_size`, where 0 means a square."""
    target = _pair(settings["target_size"])
    if settings.get("max_size"):
        target = target[0], int(settings["max_size"])
    if settings.get("keep_ratio", "max_size" not in settings or settings["max_size"]):
        picture.rescale(
            min(min(target) / min(picture.size), max(target) / max(picture.size)), _method(settings)
        )
    else:
        picture.resize(*target, _method(settings))


def _resize_image(picture: Picture, settings: Settings) -> None:
    if settings.get("resize_short"):
        picture.rescale(settings["resize_short"] / min(picture.size), _method(settings))
    else:
        picture.resize(*_pair(settings["size"])[::-1], _method(settings))


def _resize_for_text_detection(picture: Picture, settings: Settings) -> None:
    if "image_shape" in settings:
        if settings.get("keep_ratio"):
            raise UnsupportedError("DetResizeForTest with keep_ratio")
        picture.resize(*_pair(settings["image_shape"][-2:]))
    elif "resize_long" in settings and "limit_side_len" not in settings:
        factor = settings["resize_long"] / max(picture.size)
        height, width = (math.ceil(int(side * factor) / 128) * 128 for side in picture.size)
        picture.resize(height, width)
    else:
        limit = settings.get("limit_side_len", 736)
        shrunk, grown = limit / max(picture.size), limit / min(picture.size)
        factor = {"max": min(1, shrunk), "min": max(1, grown), "resize_long": shrunk}[
            settings.get("limit_type", "min")
        ]
        height, width = (max(round(int(side * factor) / 32) * 32, 32) for side in picture.size)
        picture.resize(height, width)


def _resize_for_text_recognition(picture: Picture, settings: Settings) -> None:
    """A line keeps its proportions, and a short one is padded."""
    height, least_width = _pair(settings["image_shape"][-2:])
    proportional = height * picture.size[1] / picture.size[0]
    width = max(least_width, int(proportional))
    picture.resize(height, min(width, math.ceil(proportional)))
    picture.normalise([127.5], [1 / 127.5])
    picture.pad_to(height, width)


def _normalise(picture: Picture, settings: Settings) -> None:
    scale = settings.get("scale")
    factor = number(str(scale)) if scale else 1 / 255 if settings.get("is_scale", True) else 1
    picture.normalise([0], [factor])
    if settings.get("norm_type", "mean_std") == "mean_std":
        deviations = settings.get("std") or [0.229, 0.224, 0.225]
        picture.normalise(settings.get("mean") or [0.485, 0.456, 0.406], [1 / each for each in deviations])


def _permute(picture: Picture, settings: Settings) -> None:
    if settings.get("to_bgr"):
        picture.pixels = picture.pixels[..., ::-1]


def _pad_to_stride(picture: Picture, settings: Settings) -> None:
    if (stride := settings.get("stride", 0)) > 0:
        height, width = (math.ceil(side / stride) * stride for side in picture.size)
        picture.pad_to(height, width)


_STEPS: dict[str, Callable[[Picture, Settings], None]] = {
    "CropImage": lambda picture, settings: picture.crop_centre(*_pair(settings["size"])[::-1]),
    "DecodeImage": _decode,
    "DetResizeForTest": _resize_for_text_detection,
    "Normalize": _normalise,
    "NormalizeImage": _normalise,
    "Pad": lambda picture, settings: picture.pad_to(
        *_pair(settings["size"]), settings.get("fill_value", 114)
    ),
    "PadStride": _pad_to_stride,
    "Permute": _permute,
    "RecResizeImg": _resize_for_text_recognition,
    "Resize": _resize,
    "ResizeImage": _resize_image,
}
