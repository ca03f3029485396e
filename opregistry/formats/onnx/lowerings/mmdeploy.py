"""The layers that mmdeploy and its forks write for TensorRT and for ncnn."""

from __future__ import annotations

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten import activations, norms, transformer
from opregistry.formats.onnx.lowerings.mmcv import MMDEPLOY_PLUGINS, mmcv, mmdeploy
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.graph import Builder, DType, Floats, Framework, Value, checks
from opregistry.io import limits
from opregistry.recipes import bilinear, boxes, linalg, pooling, segments
from opregistry.recipes.normalization import instance_norm
from opregistry.recipes.resize import resize

# Their names are other frameworks' too, so they mean these operators only in the domain mmdeploy.
_FOR_NCNN = Origin(mmdeploy, "mmdeploy's mmdeploy/")
_MARKS = Origin(Framework("mmdeploy", ignores=lambda name: True), "mmdeploy's mmdeploy/")
_FORKS = Origin(mmcv, "")


@MMDEPLOY_PLUGINS.op("GridPriorsTRT", "grid_priors", onnx="Range, Add", torch="torch.meshgrid")
def grid_priors(
    g: Builder, base_anchors: Value, rows: Value, columns: Value, *, stride_h: int = 1, stride_w: int = 1
) -> Value:
    """rows and columns lend only their lengths. The anchors come cell by cell."""
    cells = g.full([1, 1, g.size(rows, 0), g.size(columns, 0)], 0, base_anchors.dtype)
    shifts = boxes.cell_grid(g, cells, base_anchors.dtype) * np.array([stride_w, stride_h] * 2)
    return g.flatten(shifts + base_anchors, 3)


@MMDEPLOY_PLUGINS.op(
    "TRTBicubicInterpolate", "bicubic_interpolate", onnx="Resize", torch="torch.nn.functional.interpolate"
)
def bicubic(g: Builder, input_: Value, *, scale_factor: Floats, align_corners: bool = True) -> Value:
    """Unlike in PyTorch, align_corners is true by default."""
    if input_.rank != 4 or len(scale_factor) not in (1, 2):
        raise Error(f"it takes images and one or two factors, got {input_} and {scale_factor}")
    if not all(factor.is_integer() for factor in scale_factor):
        raise UnsupportedError(
            f"attribute scale_factor is {scale_factor}, which the plugin truncates and PyTorch does not"
        )
    sizes = [g.size(input_, 2) * int(scale_factor[0]), g.size(input_, 3) * int(scale_factor[-1])]
    return resize(
        g, input_, "cubic", sizes=sizes, coordinates="align_corners" if align_corners else "half_pixel"
    )


@MMDEPLOY_PLUGINS.op(
    "TRTInstanceNormalization MMCVInstanceNormalization",
    "instance_norm",
    onnx="InstanceNormalization",
    torch="torch.nn.functional.instance_norm",
)
def instance_normalization(
    g: Builder, input_: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return instance_norm(g, input_, scale, bias, epsilon)


@MMDEPLOY_PLUGINS.op(
    "ScaledDotProductAttentionTRT",
    "scaled_dot_product_attention",
    onnx="MatMul, Softmax",
    torch="torch.nn.functional.scaled_dot_product_attention",
    outputs=["output", "weights"],
)
def attention(g: Builder, query: Value, key: Value, value: Value, mask: Value | None) -> list[Value]:
    """The heads are part of the batch. The mask is added to the scaled products."""
    if mask is not None and not mask.is_float:
        raise Error(f"the mask is added, so it must hold floats, got {mask}")
    logits = query @ linalg.transposed(g, key) / g.Sqrt(g.cast(g.size(query, -1), query.dtype))
    weights = g.Softmax(logits if mask is None else logits + g.cast(mask, logits.dtype), axis=-1)
    return [weights @ value, weights]


@_FORKS.op(
    "TRTDCNv3",
    "InternImage's tensorrt/modulated_deform_conv_v3",
    onnx="Gather, Mul, ReduceSum",
    torch="torch.nn.functional.grid_sample",
    ignore=["im2col_step"],
)
def dcn_v3(
    g: Builder,
    input_: Value,
    offset: Value,
    mask: Value,
    *,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    group_channels: int,
    offset_scale: float,
    remove_center: bool = False,
) -> Value:
    """Channels come last, and there are no weights. Taps go column by column, and offsets are (dx, dy).
    offset_scale also spreads the taps from the window's centre."""
    if min(kernel_h, kernel_w, stride_h, stride_w, group, group_channels) < 1 or offset.rank != 4:
        raise Error(f"its sizes and strides must be positive, and the offset channels-last, got {offset}")
    limits.check_parts(kernel_h * kernel_w, "steps")
    columns, rows = np.indices((kernel_w, kernel_h)).reshape(2, -1)
    kept = ~(remove_center & (columns == kernel_w // 2) & (rows == kernel_h // 2))
    (batch, height, width, _), (_, *out_sizes, _) = g.sizes(input_), g.sizes(offset)
    sites = [batch, *out_sizes, group, int(kept.sum())]
    shifts = g.reshape(g.widened(offset), [*sites, 2])

    def along(
        axis: int, taps: np.ndarray, kernel: int, stride: int, pad: int, dilation: int
    ) -> bilinear.Taps:
        half = dilation * (kernel - 1) // 2
        centres = g.along(g.Range(0, out_sizes[axis], 1) * stride + (half - pad), 1 + axis, 5)
        spread = (g.Gather(shifts, 1 - axis, axis=5) + (taps[kept] * dilation - half)) * offset_scale
        return bilinear.zero_padded(g, g.cast(centres, shifts.dtype) + spread, (height, width)[axis])

    down = along(0, rows, kernel_h, stride_h, pad_h, dilation_h).scaled(g.reshape(g.widened(mask), sites))
    across = along(1, columns, kernel_w, stride_w, pad_w, dilation_w)
    grouped = g.move_axis(g.reshape(g.widened(input_), [batch, height, width, group, group_channels]), 3, 1)
    planes = g.reshape(grouped, [batch * group, height, width, group_channels])
    plane = g.reshape(g.Range(0, batch * group, 1), [batch, 1, 1, group, 1])
    sums = g.sum(bilinear.sample(g, planes, plane, down, across), [4])
    return g.cast(g.reshape(sums, [batch, *out_sizes, group * group_channels]), input_.dtype)


@_FORKS.op(
    "bev_pool_v2 BEVPoolV2TRT BEVPoolV2TRT2",
    "BEVDet's mmdet3d/ops/bev_pool_v2",
    onnx="Gather, Mul, ScatterElements",
    torch="torch.index_add",
)
def bev_pool(
    g: Builder,
    depth: Value,
    feat: Value,
    ranks_depth: Value,
    ranks_feat: Value,
    ranks_bev: Value,
    interval_starts: Value,
    interval_lengths: Value,
    *,
    out_height: int = 128,
    out_width: int = 128,
) -> Value:
    """Each interval of the ranks is summed into the cell that its first point names. The result is
    [1, out_height, out_width, channels]."""
    intervals, steps = segments.places(g, interval_lengths)
    firsts = g.Gather(g.cast(interval_starts, DType.INT64), intervals)
    rows, weights = g.flatten(feat, feat.rank - 1), g.reshape(depth, [-1, 1])

    def picked(table: Value, ranks: Value) -> Value:
        return g.Gather(
            table, checks.in_range(g, g.Gather(ranks, firsts + steps), g.size(table, 0), "a rank")
        )

    cells = checks.in_range(g, g.Gather(ranks_bev, firsts), out_height * out_width, "a rank")
    sums = segments.sums(
        g, picked(rows, ranks_feat) * picked(weights, ranks_depth), cells, out_height * out_width
    )
    return g.reshape(sums, [1, out_height, out_width, g.size(rows, 1)])


@_MARKS.op("Mark", "core/optimizers/function_marker.py", onnx="Identity", torch="none")
def mark(g: Builder, input_: Value) -> Value:
    """It only says where a model may be cut."""
    return input_


@_FOR_NCNN.op("Gelu", "pytorch/symbolics/gelu.py", onnx="Erf, Mul", torch="torch.nn.functional.gelu")
def gelu(g: Builder, input_: Value) -> Value:
    return activations.gelu(g, input_)


@_FOR_NCNN.op(
    "HardSwish", "mmcv/cnn/hswish.py", onnx="HardSigmoid, Mul", torch="torch.nn.functional.hardswish"
)
def hard_swish(g: Builder, input_: Value, *, alpha: float, beta: float) -> Value:
    return input_ * g.HardSigmoid(input_, alpha=alpha, beta=beta)


@Origin(mmdeploy, "mmdeploy 0.1's mmdeploy/").op(
    "Threshold", "codebase/mmdet/models/dense_heads/yolo_head.py", onnx="Greater, Cast", torch="torch.gt"
)
def threshold_(g: Builder, input_: Value, *, threshold: float) -> Value:
    """Gives 1 above the threshold and otherwise 0, in the input's type."""
    return g.cast(input_ > threshold, input_.dtype)


@Origin(mmdeploy, "").op(
    "HardSigmoid",
    "the rewriter of mmcv's HSigmoid in forks of mmdeploy",
    onnx="HardSigmoid",
    torch="torch.clamp",
)
def hard_sigmoid(g: Builder, input_: Value, *, alpha: float, beta: float) -> Value:
    return g.HardSigmoid(input_, alpha=alpha, beta=beta)


@_FOR_NCNN.op(
    "LayerNorm", "pytorch/symbolics/layer_norm.py", onnx="LayerNormalization", torch="torch.nn.LayerNorm"
)
def layer_norm(
    g: Builder, input_: Value, weight: Value, bias: Value, *, epsilon: float, affine: bool = True
) -> Value:
    """It spans the axes that the weight has."""
    terms = (weight, bias) if affine else (None, None)
    return norms.layer_norm(g, input_, *terms, normalized_shape=g.static_shape(weight), eps=epsilon)


@_FOR_NCNN.op(
    "AdaptiveAvgPool2d",
    "pytorch/symbolics/adaptive_pool.py",
    onnx="AveragePool",
    torch="torch.nn.AdaptiveAvgPool2d",
)
def adaptive_average(g: Builder, input_: Value, output_size: Value) -> Value:
    return pooling.adaptive_pool(g, input_, g.static_ints(output_size), "average")


@_FOR_NCNN.op(
    "MultiHeadAttention",
    "mmcv/cnn/transformer.py",
    onnx="MatMul, Softmax",
    torch="torch.nn.MultiheadAttention",
)
def multi_head_attention(
    g: Builder, query: Value, key: Value, value: Value, *weights: Value, embed_dim: int, num_heads: int
) -> Value:
    """The batch comes first. A weight [out, in] and a bias follow for the query, key, value and output."""
    if len(weights) != 8:
        raise Error(f"it needs 8 weights and biases, got {len(weights)}")
    joined = g.concat(weights[0:6:2], 0), g.concat(weights[1:6:2], 0), weights[6], weights[7]
    return transformer.multi_head_attention(
        g, query, key, value, *joined, None, embed_dim=embed_dim, num_head=num_heads
    )[0]
