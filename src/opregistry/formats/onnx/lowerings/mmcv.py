"""The nodes of the mmcv and mmdeploy domains that stand for PyTorch's own functions."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.onnx.lowerings import aten_layers, aten_tensors
from opregistry.graph import Builder, Framework, Value

mmcv = Framework("mmcv")


@mmcv.op("grid_sampler", onnx="GridSample", torch="torch.nn.functional.grid_sample", kernel_wins_in=[])
def grid_sampler(
    g: Builder,
    input_: Value,
    grid: Value,
    *,
    interpolation_mode: Literal[0, 1, 2] = 0,
    padding_mode: Literal[0, 1, 2] = 0,
    align_corners: bool = False,
) -> Value:
    """The modes are bilinear, nearest and bicubic. The paddings are zeros, border and reflection."""
    return aten_layers.grid_sampler(
        g,
        input_,
        grid,
        interpolation_mode=interpolation_mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


@mmcv.op(
    "cummax",
    onnx="Gather, Where",
    torch="torch.cummax",
    outputs=["output", "indices"],
    kernel_wins_in=["onnx"],
)
def cummax(g: Builder, input_: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return aten_tensors.cummax(g, input_, dim=dim)


@mmcv.op(
    "cummin",
    onnx="Gather, Where",
    torch="torch.cummin",
    outputs=["output", "indices"],
    kernel_wins_in=["onnx"],
)
def cummin(g: Builder, input_: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return aten_tensors.cummin(g, input_, dim=dim)


@mmcv.op("MMCVCornerPool", onnx="Slice, Gather, Where", torch="torch.cummax, torch.flip")
def corner_pool(g: Builder, input_: Value, *, mode: Literal[0, 1, 2, 3]) -> Value:
    """The modes are top, bottom, left and right. Top takes the maximum of all that lies below."""
    axis = 2 + mode // 2
    flipped = (axis,) if mode % 2 == 0 else ()
    maxima, _ = g.apply("mmcv::cummax", aten_tensors.flip(g, input_, dims=flipped), dim=axis)
    return aten_tensors.flip(g, maxima, dims=flipped)
