"""The functions of `paddle.nn.functional` and `paddle.vision.ops` that prepare their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opregistry.compat.paddle.functions import norm
from opregistry.compat.paddle.tensor import Tensor, combine, plain, run
from opregistry.compat.refusals import refuse


def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: Any = None) -> Any:
    return combine(np.divide, x, combine(np.maximum, norm(x, p, axis, keepdim=True), epsilon))


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: Any = None,
) -> Any:
    if mode.lower() == "area" or (size is None) == (scale_factor is None):
        refuse(
            f"paddle.nn.functional.interpolate(mode={mode!r})", "Give a size or a scale, and another mode."
        )
    key, extent = ("scale", scale_factor) if size is None else ("out_size", size)
    per_axis = np.broadcast_to(plain(extent), x.ndim - 2).tolist()
    attributes = {key: per_axis, "align_corners": align_corners, "align_mode": align_mode}
    return run(f"{mode.lower()}_interp", x, data_format=data_format.upper(), **attributes)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Any:
    if scores is None:
        return run("nms", boxes, threshold=iou_threshold)
    order = scores.argsort(descending=True)
    if category_idxs is None:
        return order[run("nms", boxes[order], threshold=iou_threshold)]
    groups = [order[category_idxs.array[order.array] == each] for each in categories or ()]
    kept = [each[run("nms", boxes[each], threshold=iou_threshold)].array for each in groups if len(each)]
    return order[np.isin(order.array, np.concatenate(kept))][:top_k]


def cosine_similarity(x1: Any, x2: Any, axis: int = 1, eps: float = 1e-8) -> Any:
    return (x1 * x2).sum(axis) / ((x1 * x1).sum(axis) * (x2 * x2).sum(axis)).clip(min=eps * eps).sqrt()


def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: Any = None,
) -> Tensor:
    """Widths for every axis go from the first. Those for the spatial axes alone go from the last."""
    widths = np.reshape(plain(pad), (-1, 2)).tolist()
    if len(widths) != x.ndim:
        widths = [[0, 0], *widths[::-1]]
        widths.insert(1 if data_format.upper().startswith("NC") else len(widths), [0, 0])
    if mode == "constant":
        return Tensor(np.pad(x.array, widths, constant_values=value))
    modes: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    return Tensor(np.pad(x.array, widths, modes[mode]))


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    """Detectors find the peaks of a heat map with it."""
    kernel, strides, paddings = (
        [each] * 2 if isinstance(each, int) else each
        for each in (kernel_size, stride or kernel_size, padding)
    )
    window = {"padding_algorithm": padding.upper()} if isinstance(padding, str) else {"paddings": paddings}
    return run(
        "pool2d",
        x,
        kernel_size=kernel,
        strides=strides,
        pooling_type="max",
        ceil_mode=ceil_mode,
        data_format=data_format,
        **window,
    )


FUNCTIONS: dict[str, Any] = {
    each.__name__: each for each in (normalize, interpolate, cosine_similarity, pad, max_pool2d)
}
FUNCTIONS["upsample"] = interpolate
