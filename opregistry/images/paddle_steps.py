"""The pre-processing of PaddleDetection, PaddleClas, PaddleOCR and PaddleSeg."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from opregistry.errors import UnsupportedError
from opregistry.images.options import CHANNEL_ORDERS
from opregistry.images.pictures import Picture
from opregistry.images.settings import Settings

Steps = Mapping[str, Callable[[Picture, Settings], None]]

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def apply_steps(picture: Picture, steps: Iterable[Settings], known: Steps) -> None:
    for step in steps:
        if step.name in known:
            known[step.name](picture, step)
        elif step.name not in ("KeepKeys", "ToCHWImage") and not step.name.endswith("LabelEncode"):
            raise UnsupportedError(f"the step {step.name!r}")


def follow_detection(picture: Picture, file: Settings) -> None:
    apply_steps(picture, file.steps("Preprocess"), _STEPS)


def follow_classification_or_text(picture: Picture, file: Settings) -> None:
    apply_steps(picture, file.section("PreProcess").steps("transform_ops"), _STEPS)


def follow_segmentation(picture: Picture, file: Settings) -> None:
    picture.rounds = False
    apply_steps(picture, file.section("Deploy").steps("transforms"), _SEGMENTATION_STEPS)


def follow_early_segmentation(picture: Picture, file: Settings) -> None:
    """PaddleSeg 0.x fed OpenCV's channel order, whatever IMAGE_TYPE says."""
    settings = file.section("DEPLOY")
    if settings.flag("USE_PR"):
        raise UnsupportedError("USE_PR")
    picture.choose_channels("bgra" if settings.choice("CHANNELS", "3", ["3", "4"]) == "4" else "bgr")
    picture.resize(*settings.pair("EVAL_CROP_SIZE")[::-1])
    picture.normalise([0], [1 / 255])
    picture.normalise(settings.numbers("MEAN"), settings.reciprocals("STD", None))


def _decode(picture: Picture, step: Settings) -> None:
    usual = "rgb" if step.flag("to_rgb", True) else "bgr"
    picture.choose_channels(step.choice("img_mode", usual, CHANNEL_ORDERS))


def _fitting_factor(picture: Picture, target: tuple[int, int]) -> float:
    return min(min(target) / min(picture.size), max(target) / max(picture.size))


def _resize(picture: Picture, step: Settings) -> None:
    """PaddleDetection. Its first releases wrote one side and `max_size`, where 0 means a square."""
    target, longest = step.pair("target_size"), int(step.number("max_size", 0))
    if longest > 0:
        target = target[0], longest
    if step.flag("keep_ratio", "max_size" not in step or longest > 0):
        picture.zoom(_fitting_factor(picture, target), step.interpolation())
    else:
        picture.resize(*target, step.interpolation())


def _resize_image(picture: Picture, step: Settings) -> None:
    step.choice("backend", "cv2", ["cv2"])
    if shortest := step.number("resize_short", 0):
        picture.rescale(shortest / min(picture.size), step.interpolation("interpolation"))
    else:
        picture.resize(*step.pair("size")[::-1], step.interpolation("interpolation"))


def _resize_for_text_detection(picture: Picture, step: Settings) -> None:
    if "image_shape" in step:
        if step.flag("keep_ratio"):
            raise UnsupportedError("DetResizeForTest with keep_ratio")
        height, width = step.pair("image_shape")
    elif "resize_long" in step and "limit_side_len" not in step:
        factor = step.number("resize_long") / max(picture.size)
        height, width = (math.ceil(int(side * factor) / 128) * 128 for side in picture.size)
    else:
        limit = step.number("limit_side_len", 736)
        shrunk, grown = limit / max(picture.size), limit / min(picture.size)
        factors = {"max": min(1, shrunk), "min": max(1, grown), "resize_long": shrunk}
        factor = factors[step.choice("limit_type", "min", factors)]
        height, width = (max(round(int(side * factor) / 32) * 32, 32) for side in picture.size)
    picture.resize(height, width)


def _resize_for_text_recognition(picture: Picture, step: Settings) -> None:
    """A line keeps its proportions, and a short one is padded."""
    height, least_width = step.pair("image_shape")
    proportional = height * picture.size[1] / picture.size[0]
    width = max(least_width, int(proportional))
    picture.resize(height, min(width, math.ceil(proportional)))
    picture.normalise([127.5], [1 / 127.5])
    picture.pad_to(height, width)


def _normalise(picture: Picture, step: Settings) -> None:
    usual = 1 / 255 if step.flag("is_scale", True) else 1
    picture.normalise([0], [step.number("scale") if step.text("scale", "") else usual])
    if step.choice("norm_type", "mean_std", ["mean_std", "none"]) == "mean_std":
        picture.normalise(step.numbers("mean", IMAGENET_MEAN), step.reciprocals("std", IMAGENET_STD))


def _permute(picture: Picture, step: Settings) -> None:
    if step.flag("to_bgr"):
        picture.pixels = picture.pixels[..., ::-1]


_STEPS: Steps = {
    "CropImage": lambda picture, step: picture.crop_centre(*step.pair("size")[::-1]),
    "DecodeImage": _decode,
    "DetResizeForTest": _resize_for_text_detection,
    "Normalize": _normalise,
    "NormalizeImage": _normalise,
    "Pad": lambda picture, step: picture.pad_to(*step.pair("size"), step.numbers("fill_value", 114)),
    "PadStride": lambda picture, step: picture.pad_to_multiple(int(step.number("stride", 0))),
    "Permute": _permute,
    "RecResizeImg": _resize_for_text_recognition,
    "Resize": _resize,
    "ResizeImage": _resize_image,
}


def _resize_for_segmentation(picture: Picture, step: Settings) -> None:
    """PaddleSeg writes the width first."""
    target = step.pair("target_size", 512)[::-1]
    if step.flag("keep_ratio"):
        factor = _fitting_factor(picture, target)
        target = round(picture.size[0] * factor), round(picture.size[1] * factor)
    divisor = int(step.number("size_divisor", 1)) or 1
    height, width = (math.ceil(side / divisor) * divisor for side in target)
    picture.resize(height, width, step.interpolation())


def _resize_by_short(picture: Picture, step: Settings) -> None:
    shortest, longest = step.number("short_size"), step.number("max_size", 1e10)
    if shortest / min(picture.size) * max(picture.size) > longest:
        shortest = int(longest / max(picture.size) * min(picture.size))
    picture.rescale(shortest / min(picture.size))


def _limit_long(picture: Picture, step: Settings) -> None:
    side = max(picture.size)
    picture.rescale(min(max(side, step.number("min_long", 0)), step.number("max_long", 1e10)) / side)


def _normalise_for_segmentation(picture: Picture, step: Settings) -> None:
    picture.normalise([0], [1 / 255])
    picture.normalise(step.numbers("mean", 0.5), step.reciprocals("std", 0.5))


def _pad_for_segmentation(picture: Picture, step: Settings) -> None:
    picture.pad_to(*step.pair("target_size")[::-1], step.numbers("im_padding_value", 127.5))


_SEGMENTATION_STEPS: Steps = {
    "LimitLong": _limit_long,
    "Normalize": _normalise_for_segmentation,
    "Padding": _pad_for_segmentation,
    "Resize": _resize_for_segmentation,
    "ResizeByLong": lambda picture, step: picture.rescale(step.number("long_size") / max(picture.size)),
    "ResizeByShort": _resize_by_short,
}
