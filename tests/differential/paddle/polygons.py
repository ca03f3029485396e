"""Operators on quadrilaterals and other polygons."""

import numpy as np

from differential.boxes import boxes, scores
from differential.draw import call
from differential.paddle.boxes import any_float, selection
from differential.paddle.spellings import draws


def polygons(d, *shape, corners, size=20.0, least_radius=0.1, dtype="float32"):
    """Each goes once around its centre, so it may be concave but does not cross itself."""
    turns = (np.arange(corners) + d.smooth(*shape, corners, low=0, high=0.8)) / corners
    angles = 2 * np.pi * (turns + d.smooth(*shape, 1))
    radii = d.smooth(*shape, corners, 1, low=least_radius, high=0.4)
    points = (
        d.smooth(*shape, 1, 2, low=0.3, high=0.6) + np.stack([np.cos(angles), np.sin(angles)], -1) * radii
    )
    return (points * size).reshape(*shape, 2 * corners).round(3).astype(dtype)


def upright(corners):
    return corners[..., [0, 1, 2, 1, 2, 3, 0, 3]]


def candidates(d, dtype, merges):
    if d.flag(0.25):
        return upright(boxes(d, 2, 9, size=8, rough=d.flag(), dtype=dtype))
    if d.flag(0.3):  # corners in any order, so that edges cross
        return d.smooth(2, 9, 8, low=0, high=9, dtype=dtype)
    # The mean of two larger polygons may cross itself, which is refused.
    return polygons(
        d, 2, 9, corners=4 if merges else d.choice(4, 4, 8, 16), size=d.choice(1, 900), dtype=dtype
    )


@draws("", "multiclass_nms3 locality_aware_nms", eras=["2.6"])
@draws("", "multiclass_nms locality_aware_nms", eras=["1.8"])
def polygon_nms(d):
    dtype, merges = any_float(d), d.op == "locality_aware_nms"
    shapes = boxes(d, 2, 9, dtype=dtype) if merges and d.flag(0.3) else candidates(d, dtype, merges)
    attributes = selection(d) | {
        "nms_threshold": d.choice(0.0, 0.21, 0.41, 0.61),
        "nms_eta": d.choice(1.0, 0.7),
    }
    drawn = call(shapes, scores(d, 2, 1 if merges else 3, 9, dtype=dtype), **attributes)
    return drawn.using(outputs=[0, 1, 2] if d.op.endswith("3") else [0]).differentiating()


@draws("", "roi_perspective_transform", eras=["1.8"])
def perspective(d):
    rois = upright(boxes(d, 3)) if d.flag(0.3) else polygons(d, 3, corners=4, least_radius=0.3)
    sizes = {"transformed_height": d.int(1, 5), "transformed_width": d.int(1, 9)}
    drawn = call(d.smooth(2, 2, 6, 7), rois, lod=[1, 2], spatial_scale=d.choice(0.5, 0.3), **sizes)
    return drawn.using(outputs=[0, 1, 2]).differentiating(0)


@draws("", "roi_perspective_transform", eras=["1.8"])
def perspective_to_the_border(d):
    """Its outer pixels lie half a pixel outside the map."""
    rois = np.float32([[-1, -1, 7, -1, 7, 7, -1, 7]])
    sizes = {"transformed_height": 3, "transformed_width": 3}
    drawn = call(d.smooth(1, 1, 4, 4), rois, lod=[1], spatial_scale=0.5, **sizes)
    return drawn.using(outputs=[0, 1]).differentiating(0)
