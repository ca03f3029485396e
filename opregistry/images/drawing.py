"""Draws a model's boxes, masks or classes on the picture that it was fed."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from opregistry.errors import Error, UnsupportedError
from opregistry.graph.tensor_info import type_text
from opregistry.images.classes import are_probabilities, class_scores
from opregistry.images.layouts import Detections, class_map_in, detections_in, masks_in
from opregistry.images.pictures import Picture
from opregistry.io.files import replacing

_CLASSES_SHOWN = 3


def draw(
    picture: Picture,
    outputs: Sequence[np.ndarray],
    in_original: bool,
    file: Path,
    names: Sequence[str],
    least: float,
) -> str:
    """Returns what was drawn, in words. `in_original` says that the model has scaled its boxes back."""
    kind = Image.registered_extensions().get(file.suffix.lower())
    if kind not in ("PNG", "JPEG", "BMP", "TIFF", "WEBP"):
        raise Error(f"A drawing is written as .png, .jpg, .bmp, .tif or .webp, not as {file.name}.")
    canvas = _Canvas(picture, names)
    arrays = [each for each in outputs if isinstance(each, np.ndarray) and each.dtype.kind in "fiub"]
    scores = [rows for each in arrays if (rows := class_scores(each, len(arrays) == 1)) is not None]
    # A confident classifier of six classes would pass for one box.
    only_classifies = len(arrays) == len(scores) == 1 and are_probabilities(scores[0])
    if not only_classifies and (found := detections_in(arrays)):
        drawn = _draw_detections(canvas, found, masks_in(arrays, found.classes), in_original, least)
    elif (class_map := class_map_in(arrays, picture.size)) is not None:
        drawn = _draw_class_map(canvas, class_map)
    elif scores and len(scores[0]) == 1:
        best = np.argsort(-scores[0][0], kind="stable")[:_CLASSES_SHOWN]
        canvas.write((2, 2), "\n".join(canvas.label(each, scores[0][0, each]) for each in best))
        drawn = "the top classes"
    else:
        raise UnsupportedError(
            f"No boxes, masks or classes are known to come as {', '.join(map(type_text, arrays[:6]))}, "
            "so nothing was drawn."
        )
    with replacing(file) as temporary:
        canvas.image.save(temporary, kind)
    return drawn


class _Canvas:
    def __init__(self, picture: Picture, names: Sequence[str]) -> None:
        pixels = np.nan_to_num(picture.rgba[..., :3])
        if pixels.dtype != np.uint8:
            pixels = (pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))
        self.picture, self.image, self._names = picture, Image.fromarray(pixels.astype(np.uint8)), names
        self.line = max(1, round(min(picture.original_size) / 300))
        self._font = ImageFont.load_default(max(10, 6 * self.line))

    def label(self, category: int, score: float | None = None) -> str:
        """Pillow's own font has only Latin letters."""
        name = self._names[category] if 0 <= category < len(self._names) else ""
        shown = name[:40] if name and name.isascii() and name.isprintable() else f"class {category}"
        return shown if score is None else f"{shown} {score:.2f}"

    def write(self, place: tuple[float, float], text: str) -> None:
        ImageDraw.Draw(self.image).text(place, text, "white", self._font, stroke_width=1, stroke_fill="black")

    def tint(self, where: np.ndarray, category: int) -> None:
        self.image.paste(_colour(category), mask=Image.fromarray(where.astype(np.uint8) * 120))

    def from_fed(self, corners: np.ndarray) -> np.ndarray:
        """Boxes of the fed tensor, in the original picture."""
        return np.asarray(
            (corners - np.tile(self.picture.shift[::-1], 2)) / np.tile(self.picture.scales[::-1], 2)
        )

    def fed_box(self) -> np.ndarray:
        return self.from_fed(np.array([0, 0, *self.picture.size[::-1]]))

    def spread(self, grid: np.ndarray, box: np.ndarray) -> np.ndarray:
        """A grid that spans this box, sampled at each pixel of the original. It is 0 outside the box."""
        places = []
        for side, start, stop, cells in zip(
            self.picture.original_size, box[1::-1], box[:1:-1], grid.shape, strict=True
        ):
            cell = np.floor((np.arange(side) + 0.5 - start) * cells / max(stop - start, 1))
            places.append(cell.clip(-1, cells).astype(int) + 1)
        return np.asarray(np.pad(grid, 1)[np.ix_(*places)])


def _colour(category: int) -> tuple[int, ...]:
    """The golden angle keeps neighbouring classes apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(category * 0.382 % 1, 0.9, 1))


def _draw_detections(
    canvas: _Canvas, found: Detections, masks: np.ndarray | None, in_original: bool, least: float
) -> str:
    picture = canvas.picture
    is_kept = (found.scores >= least) & (found.classes >= 0) & np.isfinite(found.boxes).all(1)
    kept = [index for index in np.argsort(found.scores) if is_kept[index]]
    boxes = found.boxes.astype(np.float64)
    if not in_original and kept:
        # SSD's corners are fractions of the input. No box in pixels is this small.
        are_fractions = np.median(boxes[kept, 2:]) <= 1.5
        boxes = canvas.from_fed(boxes * (np.tile(picture.size[::-1], 2) if are_fractions else 1))
    limits = np.tile(picture.original_size[::-1], 2) - 1
    # A mask of one of these sizes spans a whole picture, and any other its box.
    spans = {picture.original_size: np.array([0, 0, *limits[2:] + 1]), picture.size: canvas.fed_box()}
    for index in kept:
        category = int(found.classes[index])
        if masks is not None:
            mask = masks[index].astype(np.float32)
            if mask.shape not in spans:
                mask = np.asarray(Image.fromarray(mask).resize((512, 512), Image.Resampling.BILINEAR))
            canvas.tint(canvas.spread(mask > 0.5, spans.get(masks.shape[1:], boxes[index])), category)
        left, top, right, bottom = np.sort(boxes[index].clip(0, limits).reshape(2, 2), 0).round().ravel()
        ImageDraw.Draw(canvas.image).rectangle(
            (left, top, right, bottom), None, _colour(category), canvas.line
        )
        canvas.write((left + 2 * canvas.line, top + canvas.line), canvas.label(category, found.scores[index]))
    return f"{len(kept)} box{'es' * (len(kept) != 1)}{' with masks' * (masks is not None)}"


def _draw_class_map(canvas: _Canvas, class_map: np.ndarray) -> str:
    """Class 0 is the background, and is left clear."""
    spread = canvas.spread(class_map, canvas.fed_box())
    present = [int(each) for each in np.unique(spread) if each > 0]
    if len(present) > 1000:
        raise UnsupportedError(
            f"A map with {len(present):,} values is not one of classes, so nothing was drawn."
        )
    for category in present:
        canvas.tint(spread == category, category)
    return f"a map of {len(present)} class{'es' * (len(present) != 1)} beside the background"
