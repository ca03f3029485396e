"""The pre-processing in the model.yml of PaddleX 1 and 2. They give the same names to different steps."""

from __future__ import annotations

from functools import partial

from opregistry.errors import FileError
from opregistry.images.paddle_steps import IMAGENET_MEAN, IMAGENET_STD, Steps, apply_steps
from opregistry.images.pictures import Picture
from opregistry.images.settings import Settings


def follow(picture: Picture, file: Settings) -> None:
    kind = file.section("_Attributes").choice("model_type", None, ["classifier", "detector", "segmenter"])
    if file.text("version").startswith(("0.", "1.")):
        picture.choose_channels(file.choice("TransformsMode", "rgb", ["rgb", "bgr"]))
        picture.rounds = False
        apply_steps(picture, file.steps("Transforms"), _first_steps(kind == "segmenter"))
    else:
        apply_steps(picture, file.steps("Transforms"), _SECOND_STEPS)
        if _pads_its_batches(file):
            picture.pad_to_multiple(32)


def _pads_its_batches(file: Settings) -> bool:
    """The model's class does this, so the file does not list it. Most backbones force a pyramid."""
    model, parameters = file.text("Model"), file.section("_init_params")
    plain_backbones = ["ResNet50", "ResNet50_vd"] if model == "FasterRCNN" else ["ResNet50"]
    has_pyramid = parameters.flag("with_fpn", True) or parameters.text("backbone", "") not in plain_backbones
    return model == "PicoDet" or (model.endswith("RCNN") and has_pyramid)


def _normalise(picture: Picture, step: Settings, mean: object, std: object) -> None:
    """PaddleX 2 stores `is_scale`, and scales whatever it says."""
    lowest, highest = step.numbers("min_val", 0), step.numbers("max_val", 255)
    spans = [high - low for low, high in zip(lowest * 4, highest * 4, strict=False)]
    if 0 in spans:
        raise FileError(f"min_val and max_val in {step.name} should differ")
    picture.normalise(lowest, [1 / span for span in spans[: max(len(lowest), len(highest))]])
    picture.normalise(step.numbers("mean", mean), step.reciprocals("std", std))


def _short_side_factor(picture: Picture, step: Settings) -> float:
    factor, longest = step.number("short_size") / min(picture.size), step.number("max_size")
    return longest / max(picture.size) if 0 < longest < round(factor * max(picture.size)) else factor


def _resize_by_long(picture: Picture, step: Settings) -> None:
    picture.rescale(step.number("long_size") / max(picture.size), step.interpolation())


def _first_resize_by_short(picture: Picture, step: Settings, method: str) -> None:
    factor = _short_side_factor(picture, step)
    picture.rescale(factor, method)
    picture.reported_scales = factor, factor


def _first_detector_padding(picture: Picture, step: Settings) -> None:
    if "target_size" in step:
        picture.pad_to(*step.pair("target_size")[::-1])
    else:
        picture.pad_to_multiple(int(step.number("coarsest_stride", 1)))


def _first_segmenter_padding(picture: Picture, step: Settings) -> None:
    height, width = map(max, step.pair("target_size")[::-1], picture.size)
    picture.pad_to(height, width, step.numbers("im_padding_value", 127.5))


def _second_resize(picture: Picture, step: Settings) -> None:
    height, width = step.pair("target_size")
    if step.flag("keep_ratio"):
        picture.rescale(min(height / picture.size[0], width / picture.size[1]), step.interpolation())
    else:
        picture.resize(height, width, step.interpolation())


def _second_padding(picture: Picture, step: Settings) -> None:
    if "target_size" in step:
        height, width = step.pair("target_size")
    else:
        height, width = picture.size_rounded_up(int(step.number("size_divisor", 32)))
    mode = int(step.choice("pad_mode", "0", ["-1", "0", "1", "2"]))
    if mode == -1:
        left, top = map(int, step.numbers("offsets", None, [2]))
    else:
        # None, half or all of the room goes before the picture.
        top, left = (height - picture.size[0]) * mode // 2, (width - picture.size[1]) * mode // 2
    if (height, width) != picture.size:
        picture.pad_to(height, width, step.numbers("im_padding_value", 127.5), top, left)


_SECOND_STEPS: Steps = {
    "CenterCrop": lambda picture, step: picture.crop_centre(*step.pair("crop_size", 224)),
    "Normalize": partial(_normalise, mean=IMAGENET_MEAN, std=IMAGENET_STD),
    "Padding": _second_padding,
    "Resize": _second_resize,
    "ResizeByLong": _resize_by_long,
    "ResizeByShort": lambda picture, step: picture.rescale(
        _short_side_factor(picture, step), step.interpolation()
    ),
}


def _first_steps(is_segmenter: bool) -> Steps:
    """Sizes have the width first."""
    return {
        **_SECOND_STEPS,
        **({"Normalize": partial(_normalise, mean=0.5, std=0.5)} if is_segmenter else {}),
        "Padding": _first_segmenter_padding if is_segmenter else _first_detector_padding,
        "Resize": lambda picture, step: picture.resize(*step.pair("target_size")[::-1], step.interpolation()),
        "ResizeByShort": partial(_first_resize_by_short, method="nearest" if is_segmenter else "linear"),
    }
