"""The nodes of the mmcv and mmdeploy domains that stand for PyTorch's own functions."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten import images, reductions, shapes
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.graph import Builder, DType, Framework, Value

mmcv, mmdeploy = Framework("mmcv"), Framework("mmdeploy")
MMCV = Origin(mmcv, "mmcv's mmcv/ops/")
MMDEPLOY_PLUGINS = Origin(mmcv, "mmdeploy's csrc/mmdeploy/backend_ops/tensorrt/")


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
    return images.grid_sampler(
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
    return reductions.cummax(g, input_, dim=dim)


@mmcv.op(
    "cummin",
    onnx="Gather, Where",
    torch="torch.cummin",
    outputs=["output", "indices"],
    kernel_wins_in=["onnx"],
)
def cummin(g: Builder, input_: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return reductions.cummin(g, input_, dim=dim)


@mmcv.op("MMCVCornerPool", onnx="Slice, Gather, Where", torch="torch.cummax, torch.flip")
def corner_pool(g: Builder, input_: Value, *, mode: Literal[0, 1, 2, 3]) -> Value:
    """The modes are top, bottom, left and right. Top takes the maximum of all that lies below."""
    axis = 2 + mode // 2
    flipped = (axis,) if mode % 2 == 0 else ()
    maxima, _ = g.apply("mmcv::cummax", shapes.flip(g, input_, dims=flipped), dim=axis)
    return shapes.flip(g, maxima, dims=flipped)


@mmcv.op(
    "MMCVMultiScaleDeformableAttention",
    onnx="GridSample, Mul, ReduceSum",
    torch="torch.nn.functional.grid_sample",
    ignore=["im2col_step"],
)
def multi_scale_deformable_attention(
    g: Builder,
    value: Value,
    value_spatial_shapes: Value,
    value_level_start_index: Value,
    sampling_locations: Value,
    attention_weights: Value,
) -> Value:
    """Locations are x and y from 0 to 1, and read zeros outside a level."""
    if (value.rank, sampling_locations.rank, attention_weights.rank) != (4, 6, 5):
        raise Error(f"it cannot take {value}, {sampling_locations} and {attention_weights}")
    (batch, keys, heads, depth), (_, queries, _, _, points, _) = g.sizes(value), g.sizes(sampling_locations)
    maps = g.reshape(g.transpose(value, [0, 2, 3, 1]), [batch * heads, depth, keys])
    grids, weights = (g.move_axis(each, 2, 1) for each in (sampling_locations * 2 - 1, attention_weights))
    sides, starts = (g.cast(each, DType.INT64) for each in (value_spatial_shapes, value_level_start_index))
    sums = []
    for level in range(g.static_size(sampling_locations, 3)):
        start, (height, width) = (
            g.Gather(starts, level),
            (g.Gather(g.Gather(sides, level), i) for i in (0, 1)),
        )
        image = g.reshape(
            g.slice(maps, 2, start, start + height * width), [batch * heads, depth, height, width]
        )
        grid = g.reshape(g.Gather(grids, level, axis=3), [batch * heads, queries, points, 2])
        weight = g.reshape(g.Gather(weights, level, axis=3), [batch * heads, 1, queries, points])
        sums.append(g.sum(g.GridSample(image, grid) * weight, [3]))
    return g.transpose(g.reshape(sum(sums[1:], sums[0]), [batch, heads * depth, queries]), [0, 2, 1])
