"""TensorFlow's operators, as tf2onnx copied those that it could not convert."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten import elementwise, linear, norms, shapes, windows
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.picking import padded_multiclass
from opregistry.graph import Builder, DType, Framework, Ints, Size, Value, checks, training
from opregistry.recipes import bilinear, linalg, nms, pooling, special
from opregistry.recipes.boxes import detached
from opregistry.recipes.resize import Coordinates, resize

# These attributes hold the types of the inputs, or hints for gradients and for TensorFlow's placement.
_IGNORED = ("T", "_", "U", "index_type", "grad_", "exponential_avg_factor", "incompatible_shape_error")
TENSORFLOW = Origin(
    Framework("tensorflow", lambda name: name.startswith(_IGNORED)), "TensorFlow's tensorflow/core/ops/"
)

Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
# With each of these, an index that is out of range is an error on TensorFlow's CPU.
IndexPolicy = Literal["", "DEFAULT", "ERROR"]


def _channel_axis(layout: Layout) -> int:
    return 1 if layout[1] == "C" else -1


@TENSORFLOW.op(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "nn_ops.cc",
    onnx="BatchNormalization",
    torch="torch.nn.BatchNorm2d",
)
def batch_norm(
    g: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None,
    variance: Value | None,
    *,
    epsilon: float = 1e-4,
    data_format: Layout = "NHWC",
    is_training: bool = True,
) -> Value:
    """By default it is training, and takes the batch's own statistics. Only the first output is supported."""
    axis = _channel_axis(data_format)
    first = g.cast(g.move_axis(x, axis, 1), scale.dtype)
    if is_training:
        y = norms.by_own_statistics(g, first, scale, offset, epsilon)
    elif mean is None or variance is None:
        raise Error("without is_training it needs a mean and a variance")
    else:
        y = training.batch_norm(
            g, first, scale, offset, mean, variance, epsilon=epsilon, momentum=0.99, unbiased=True
        )
    return g.cast(g.move_axis(y, 1, axis), x.dtype)


@TENSORFLOW.op("BiasAdd", "nn_ops.cc", onnx="Add", torch="torch.add")
def bias_add(g: Builder, value: Value, bias: Value, *, data_format: Layout = "NHWC") -> Value:
    return value + g.along(bias, _channel_axis(data_format), value.rank)


@TENSORFLOW.op("BatchMatMul BatchMatMulV2", "math_ops.cc", onnx="MatMul", torch="torch.matmul")
def batch_matmul(g: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return (linalg.transposed(g, x) if adj_x else x) @ (linalg.transposed(g, y) if adj_y else y)


@TENSORFLOW.op("MatrixInverse", "linalg_ops.cc", onnx="Loop", torch="torch.linalg.inv")
def matrix_inverse(g: Builder, input_: Value, *, adjoint: bool = False) -> Value:
    return linear.inverse(g, linalg.transposed(g, input_) if adjoint else input_)


@TENSORFLOW.op("MatrixBandPart", "array_ops.cc", onnx="Range, Where", torch="torch.triu, torch.tril")
def band_part(g: Builder, input_: Value, num_lower: Value, num_upper: Value) -> Value:
    """A negative count keeps that whole triangle."""
    lower, upper = g.cast(num_lower, DType.INT64), g.cast(num_upper, DType.INT64)
    above = g.Range(0, g.size(input_, -1), 1) - g.unsqueeze(g.Range(0, g.size(input_, -2), 1), [1])
    return g.Where(((lower < 0) | (-above <= lower)) & ((upper < 0) | (above <= upper)), input_, 0)


@TENSORFLOW.op("Select", "math_ops.cc", onnx="Where", torch="torch.where")
def select(g: Builder, condition: Value, t: Value, e: Value) -> Value:
    """A vector of conditions chooses along the first axis, where SelectV2's runs along the last."""
    return g.Where(g.along(condition, 0, t.rank) if condition.rank == 1 else condition, t, e)


@TENSORFLOW.op("SelectV2", "math_ops.cc", onnx="Where", torch="torch.where")
def select_v2(g: Builder, condition: Value, t: Value, e: Value) -> Value:
    return g.Where(condition, t, e)


@TENSORFLOW.op("Cumsum", "math_ops.cc", onnx="CumSum", torch="torch.cumsum")
def cumsum(g: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return g.CumSum(x, axis, exclusive=exclusive, reverse=reverse)


@TENSORFLOW.op("GatherV2", "array_ops.cc", onnx="Gather", torch="torch.index_select")
def gather(g: Builder, params: Value, indices: Value, axis: Value, *, batch_dims: Literal[0] = 0) -> Value:
    along = g.static_ints(axis)[0]
    return g.Gather(params, checks.in_range(g, indices, g.size(params, along)), axis=along)


@TENSORFLOW.op("GatherNd", "array_ops.cc", onnx="GatherND", torch="indexing")
def gather_nd(g: Builder, params: Value, indices: Value, *, bad_indices_policy: IndexPolicy = "") -> Value:
    return g.GatherND(
        params, checks.require(g, g.cast(indices, DType.INT64), indices >= 0, "an index is negative")
    )


@TENSORFLOW.op("Roll", "manip_ops.cc", onnx="Slice, Concat", torch="torch.roll")
def roll(g: Builder, input_: Value, shift: Value, axis: Value) -> Value:
    return shapes.roll(g, input_, shifts=g.static_ints(shift), dims=g.static_ints(axis))


@TENSORFLOW.op("MirrorPad", "array_ops.cc", onnx="Gather", torch="torch.nn.functional.pad")
def mirror_pad(g: Builder, input_: Value, paddings: Value, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Value:
    """SYMMETRIC repeats the edge."""
    pads, edge = g.static_ints(paddings), int(mode == "SYMMETRIC")
    for axis, size, before, after in zip(
        range(input_.rank), g.sizes(input_), pads[::2], pads[1::2], strict=True
    ):
        if before or after:
            at = g.Range(-before, g.cast(size + after, DType.INT64), 1)
            at = g.Where(at < 0, -at - edge, g.Where(at >= size, size * 2 - 2 + edge - at, at))
            input_ = g.Gather(input_, at, axis=axis)
    return input_


@TENSORFLOW.op("SpaceToBatchND", "array_ops.cc", onnx="Pad, Reshape, Transpose", torch="torch.permute")
def space_to_batch(g: Builder, input_: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = g.static_ints(block_shape)
    count, rest = len(blocks), [0] * (input_.rank - 1 - len(blocks))
    x = g.Pad(
        input_, g.vector(each for side in (0, 1) for each in (0, g.Gather(paddings, side, axis=1), *rest))
    )
    batch, *sizes = g.sizes(x)
    cells = [size // block for size, block in zip(sizes, blocks, strict=False)]
    split = g.reshape(
        x, [batch, *(each for pair in zip(cells, blocks, strict=True) for each in pair), *sizes[count:]]
    )
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank)]
    return g.reshape(g.transpose(split, order), [batch * math.prod(blocks), *cells, *sizes[count:]])


@TENSORFLOW.op("BatchToSpaceND", "array_ops.cc", onnx="Reshape, Transpose, Slice", torch="torch.permute")
def batch_to_space(g: Builder, input_: Value, block_shape: Value, crops: Value) -> Value:
    blocks, (total, *sizes) = g.static_ints(block_shape), g.sizes(input_)
    count, batch = len(blocks), total // math.prod(blocks)
    split = g.reshape(input_, [*blocks, batch, *sizes])
    order = [
        count,
        *(x for axis in range(count) for x in (count + 1 + axis, axis)),
        *range(2 * count + 1, split.rank),
    ]
    grown = [size * block for size, block in zip(sizes, blocks, strict=False)]
    x = g.reshape(g.transpose(split, order), [batch, *grown, *sizes[count:]])
    before, after = (g.cast(g.Gather(crops, side, axis=1), DType.INT64) for side in (0, 1))
    return g.Slice(x, before, g.vector(grown) - after, list(range(1, count + 1)))


@TENSORFLOW.op("ExtractImagePatches", "array_ops.cc", onnx="Pad, Gather", torch="torch.nn.functional.unfold")
def image_patches(
    g: Builder, images: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: Literal["SAME", "VALID"]
) -> Value:
    """A patch is laid out by row, column and channel."""
    x, kernel, steps, gaps = g.move_axis(images, -1, 1), ksizes[1:3], strides[1:3], rates[1:3]
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True))
    if padding == "SAME":
        x = pooling.padded(g, x, *pooling.same_padding(g, x, spans, steps), 0)
    batch, channels, *sides = g.sizes(x)
    cells = [(side - span) // step + 1 for side, span, step in zip(sides, spans, steps, strict=True)]
    columns = windows.im2col(g, x, kernel_size=kernel, dilation=gaps, stride=steps)
    patches = g.transpose(g.reshape(columns, [batch, channels, math.prod(kernel), *cells]), [0, 3, 4, 2, 1])
    return g.reshape(patches, [batch, *cells, channels * math.prod(kernel)])


def _declare_resize(name: str, mode: Literal["linear", "nearest"]) -> None:
    @TENSORFLOW.op(name, "image_ops.cc", onnx="Resize", torch="torch.nn.functional.interpolate")
    def resized(
        g: Builder,
        images: Value,
        size: Value,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Value:
        """By default output pixel i lies at i * in / out, unlike in PyTorch. Bilinear gives float32."""
        if align_corners and half_pixel_centers:
            raise Error("align_corners and half_pixel_centers exclude each other")
        where: Coordinates = (
            "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
        )
        x = g.move_axis(images if mode == "nearest" else g.cast(images, DType.FLOAT), -1, 1)
        sizes: list[Size] = [g.cast(g.Gather(size, axis), DType.INT64) for axis in (0, 1)]
        y = resize(
            g,
            x,
            mode,
            sizes=sizes,
            coordinates=where,
            rounding="floor" if where == "asymmetric" else "round_prefer_ceil",
        )
        return g.move_axis(y, 1, -1)


_declare_resize("ResizeBilinear", "linear")
_declare_resize("ResizeNearestNeighbor", "nearest")


@TENSORFLOW.op("CropAndResize", "image_ops.cc", onnx="Gather, Mul", torch="torchvision.ops.roi_align")
def crop_and_resize(
    g: Builder,
    image: Value,
    boxes: Value,
    box_ind: Value,
    crop_size: Value,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Boxes are (y1, x1, y2, x2), where 0 and 1 are the centres of the outer pixels."""
    boxes, taps, within = g.cast(boxes, DType.FLOAT), [], []
    for axis in (0, 1):
        size, count = g.size(image, 1 + axis), g.cast(g.Gather(crop_size, axis), DType.INT64)
        last, gaps = g.cast(size - 1, DType.FLOAT), g.cast(count - 1, DType.FLOAT)
        first, stop = (g.along(g.Gather(boxes, column, axis=1), 0, 3) for column in (axis, axis + 2))
        steps = g.along(g.cast(g.Range(0, count, 1), DType.FLOAT), 1 + axis, 3)
        spread = first * last + steps * ((stop - first) * last / g.Max(gaps, 1))
        at = g.Where(gaps > 0, spread, (first + stop) * 0.5 * last)
        within.append((at >= 0) & (at <= last))
        taps.append(
            bilinear.clamped(
                g, special.round_half_away(g, at) if method == "nearest" else at, size, within[-1]
            )
        )
    owners = checks.in_range(g, g.cast(box_ind, DType.INT64), g.size(image, 0), "a box's image")
    crops = bilinear.sample(g, g.cast(image, DType.FLOAT), g.along(owners, 0, 3), *taps[:2])  # type: ignore[arg-type]
    return g.Where(g.unsqueeze(within[0] & within[1], [-1]), crops, extrapolation_value)


@TENSORFLOW.op(
    "NonMaxSuppressionV2 NonMaxSuppressionV3",
    "image_ops.cc",
    onnx="NonMaxSuppression",
    torch="torchvision.ops.nms",
)
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    iou_threshold: Value,
    score_threshold: Value | None,
) -> Value:
    """Gives int32 indices, by falling score."""
    thresholds = [
        None if x is None else g.reshape(g.widened(x), [1]) for x in (iou_threshold, score_threshold)
    ]
    lists = g.unsqueeze(g.widened(boxes), [0]), g.unsqueeze(g.widened(scores), [0, 1])
    found = g.NonMaxSuppression(*lists, g.vector([max_output_size]), *thresholds)
    return g.cast(g.Gather(found, 2, axis=1), DType.INT32)


@TENSORFLOW.op(
    "NonMaxSuppressionV4",
    "image_ops.cc",
    onnx="NonMaxSuppression",
    torch="torchvision.ops.nms",
    outputs=["selected_indices", "valid_outputs"],
)
def padded_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    """The padding is zeros."""
    found = non_max_suppression(g, boxes, scores, max_output_size, iou_threshold, score_threshold)
    count = g.cast(g.size(found, 0), DType.INT32)
    if pad_to_max_output_size:
        found = g.concat([found, g.full([max_output_size - count], 0, DType.INT32)], 0)
    return [found, count]


@TENSORFLOW.op(
    "CombinedNonMaxSuppression",
    "image_ops.cc",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.batched_nms",
    outputs=["boxes", "scores", "classes", "valid_detections"],
)
def combined_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    max_output_size_per_class: Value,
    max_total_size: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """The limits and thresholds must be constants. Each image's rows come by score, padded with zeros."""
    [each], [total] = g.static_ints(max_output_size_per_class), g.static_ints(max_total_size)
    overlap, least = (g.static_value(x).item() for x in (iou_threshold, score_threshold))
    if min(each, total) < 1 or (boxes.rank, scores.rank) != (4, 3):
        raise Error(f"it takes positive limits, boxes of 4 axes and scores of 3, got {boxes} and {scores}")
    total = min(total, each * g.static_size(scores, 2)) if pad_per_class else total
    boxes, scores = detached(g, boxes, scores)
    found, *rest = padded_multiclass(g, boxes, scores, least, nms.Hard(overlap, limit=each), total)
    return [g.Clip(found, 0.0, 1.0) if clip_boxes else found, *rest]


@TENSORFLOW.op(
    "Snapshot EnsureShape PlaceholderWithDefault PreventGradient",
    "array_ops.cc",
    onnx="Identity",
    ignore=["shape", "dtype", "message"],
)
def unchanged(g: Builder, x: Value) -> Value:
    return x


@TENSORFLOW.op("CheckNumerics CheckNumericsV2", "array_ops.cc", onnx="Abs, Less", ignore=["message"])
def check_numerics(g: Builder, tensor: Value) -> Value:
    """A number that is not finite stops the run."""
    return checks.require(g, tensor, g.Abs(tensor) < math.inf, "a number is not finite")


@TENSORFLOW.op("ClipByValue", "math_ops.cc", onnx="Min, Max", torch="torch.clamp")
def clip_by_value(g: Builder, t: Value, clip_value_min: Value, clip_value_max: Value) -> Value:
    return elementwise.maximum(g, elementwise.minimum(g, t, clip_value_max), clip_value_min)


@TENSORFLOW.op("LinSpace", "math_ops.cc", onnx="Range", torch="torch.linspace")
def linspace(g: Builder, start: Value, stop: Value, num: Value) -> Value:
    count = g.cast(num, start.dtype)
    return start + g.Range(g.const(0, start.dtype), count, 1) * ((stop - start) / g.Max(count - 1, 1))


def _declare_unary(names: str, file: str, onnx: str, function: Callable[[Builder, Value], Value]) -> None:
    @TENSORFLOW.op(names, file, onnx=onnx)
    def unary(g: Builder, x: Value) -> Value:
        return function(g, x)


def _declare_binary(
    names: str, file: str, onnx: str, function: Callable[[Builder, Value, Value], Value]
) -> None:
    @TENSORFLOW.op(names, file, onnx=onnx)
    def binary(g: Builder, x: Value, y: Value) -> Value:
        return function(g, x, y)


_MATH, _ARRAY = "math_ops.cc", "array_ops.cc"
_declare_unary("Relu6", "nn_ops.cc", "Clip", lambda g, x: g.Clip(x, 0, 6))
_declare_unary("Rsqrt", _MATH, "Sqrt, Reciprocal", lambda g, x: g.Reciprocal(g.Sqrt(x)))
_declare_unary("Square", _MATH, "Mul", lambda g, x: x * x)
_declare_unary("Log1p", _MATH, "Log", special.log1p)
_declare_unary("Expm1", _MATH, "Exp", special.expm1)
_declare_unary("Rint", _MATH, "Round", lambda g, x: g.Round(x))
_declare_unary("IsNan", _MATH, "IsNaN", lambda g, x: g.IsNaN(x))
_declare_unary("IsFinite", _MATH, "Abs, Less", lambda g, x: g.Abs(x) < math.inf)
_declare_unary("LogicalNot", _MATH, "Not", lambda g, x: ~x)
_declare_unary("ZerosLike", _ARRAY, "Expand", lambda g, x: g.full_like(x, 0))
_declare_unary("OnesLike", _ARRAY, "Expand", lambda g, x: g.full_like(x, 1))
_declare_unary("StopGradient", _ARRAY, "Identity", training.stop_gradient)
_declare_unary("Rank", _ARRAY, "Constant", lambda g, x: g.const(x.rank, DType.INT32))
_declare_unary("Inv", _MATH, "Reciprocal", lambda g, x: g.Reciprocal(x))
_declare_unary("Erfc", _MATH, "Erf, Exp", elementwise.erfc)
_declare_unary("Erfinv", _MATH, "Log, Sqrt", special.erfinv)
_declare_unary("Lgamma", _MATH, "Log", special.lgamma)
_declare_unary("Digamma", _MATH, "Log", special.digamma)
_declare_unary("L2Loss", "nn_ops.cc", "ReduceSum", lambda g, x: g.sum(x * x) / 2)
_declare_binary("MulNoNan", _MATH, "Mul, Where", lambda g, x, y: g.Where(g.Equal(y, 0), 0, x * y))
_declare_binary("Xdivy", _MATH, "Div, Where", lambda g, x, y: g.Where(g.Equal(x, 0), 0, x / y))
_declare_binary("Xlogy", _MATH, "Log, Where", lambda g, x, y: g.Where(g.Equal(x, 0), 0, x * g.Log(y)))
_declare_binary("TruncateDiv", _MATH, "Div", lambda g, x, y: elementwise.div(g, x, y, rounding_mode="trunc"))
_declare_binary("TruncateMod", _MATH, "Mod", elementwise.fmod)
_declare_binary("ReluGrad", "nn_ops.cc", "Where", lambda g, dy, x: g.Where(x > 0, dy, 0))
_declare_binary("SigmoidGrad", _MATH, "Mul", lambda g, y, dy: dy * y * (1 - y))
_declare_binary("TanhGrad", _MATH, "Mul", lambda g, y, dy: dy * (1 - y * y))
_declare_binary("AddV2", _MATH, "Add", lambda g, x, y: x + y)
_declare_binary("RealDiv", _MATH, "Div", lambda g, x, y: elementwise.div(g, x, y, truncates=True))
_declare_binary("DivNoNan", _MATH, "Div, Where", lambda g, x, y: g.Where(g.Equal(y, 0), 0, x / y))
_declare_binary(
    "FloorDiv",
    _MATH,
    "Div, Floor",
    lambda g, x, y: g.Floor(x / y) if x.is_float else elementwise.floor_divide(g, x, y),
)
_declare_binary("FloorMod", _MATH, "Mod", elementwise.remainder)
_declare_binary("SquaredDifference", _MATH, "Sub, Mul", lambda g, x, y: (difference := x - y) * difference)
_declare_binary("Maximum", _MATH, "Max", elementwise.maximum)
_declare_binary("Minimum", _MATH, "Min", elementwise.minimum)
_declare_binary("Atan2", _MATH, "Atan, Where", special.atan2)
_declare_binary("NotEqual", _MATH, "Equal, Not", lambda g, x, y: ~g.Equal(x, y))
_declare_binary("GreaterEqual", _MATH, "GreaterOrEqual", lambda g, x, y: x >= y)
_declare_binary("LessEqual", _MATH, "LessOrEqual", lambda g, x, y: x <= y)
_declare_binary("LogicalAnd", _MATH, "And", lambda g, x, y: x & y)
_declare_binary("LogicalOr", _MATH, "Or", lambda g, x, y: x | y)
_declare_binary("Fill", _ARRAY, "Expand", lambda g, dims, value: g.Expand(value, g.vector([dims])))
_declare_binary("BroadcastTo", _ARRAY, "Expand", lambda g, x, shape: g.Expand(x, g.vector([shape])))
_declare_binary("ReverseV2", _ARRAY, "Slice", lambda g, x, axes: shapes.flip(g, x, dims=g.static_ints(axes)))
