"""ATen's normalisations, activations and image functions."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten import aten
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value, training
from opregistry.recipes.pooling import adaptive_pool
from opregistry.recipes.resize import resize


def normalised_groups(g: Builder, x: Value, groups: int, epsilon: float) -> Value:
    batch, channels = g.size(x, 0), g.size(x, 1)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise Error(f"{groups} groups do not divide the channels of {x}")
    grouped = g.reshape(x, [batch, groups, g.count(x, range(1, x.rank)) // groups])
    ones, zeros = (g.const([fill] * groups, x.dtype) for fill in (1, 0))
    return g.reshape(g.InstanceNormalization(grouped, ones, zeros, epsilon=epsilon), g.Shape(x))


def _per_channel(g: Builder, x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    channels = [g.size(x, 1)]
    return (
        g.full(channels, 1, x.dtype) if weight is None else weight,
        g.full(channels, 0, x.dtype) if bias is None else bias,
    )


@aten("layer_norm", "input normalized_shape weight bias eps cudnn_enable", onnx="LayerNormalization")
def layer_norm(
    g: Builder,
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    normalized_shape: Ints,
    eps: float = 1e-5,
) -> Value:
    scale = g.full(normalized_shape, 1, input_.dtype) if weight is None else weight
    return g.LayerNormalization(input_, scale, bias, axis=-len(normalized_shape), epsilon=eps)


@aten("group_norm", "input num_groups weight bias eps cudnn_enabled", onnx="Reshape, InstanceNormalization")
def group_norm(
    g: Builder, input_: Value, weight: Value | None, bias: Value | None, *, num_groups: int, eps: float = 1e-5
) -> Value:
    y = normalised_groups(g, input_, num_groups, eps)
    y = y if weight is None else y * g.along(weight, 1, y.rank)
    return y if bias is None else y + g.along(bias, 1, y.rank)


@aten(
    "instance_norm",
    "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled",
    onnx="InstanceNormalization",
)
def instance_norm(
    g: Builder,
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    *,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Without use_input_stats it is a batch normalisation by the stored statistics."""
    scale, shift = _per_channel(g, input_, weight, bias)
    if use_input_stats:
        return g.InstanceNormalization(input_, scale, shift, epsilon=eps)
    if running_mean is None or running_var is None:
        raise Error("without use_input_stats it needs running_mean and running_var")
    training.freeze(running_mean, running_var)
    return g.BatchNormalization(input_, scale, shift, running_mean, running_var, epsilon=eps)


@aten("_weight_norm", onnx="ReduceL2, Div, Mul")
def weight_norm(g: Builder, v: Value, g_: Value, *, dim: int = 0) -> Value:
    """A dim of -1 takes the norm of the whole tensor."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != g.axis(v, dim)]
    return v * (g_ / g.Sqrt(g.sum(v * v, axes, keepdims=True)))


@aten("conv_tbc", onnx="Transpose, Conv")
def conv_tbc(g: Builder, input_: Value, weight: Value, bias: Value, *, pad: int = 0) -> Value:
    y = g.Conv(g.transpose(input_, [1, 2, 0]), g.transpose(weight, [2, 1, 0]), bias, pads=[pad, pad])
    return g.transpose(y, [2, 0, 1])


@aten("gelu", onnx="Erf, Mul")
def gelu(g: Builder, self: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise UnsupportedError(f"attribute approximate must be none or tanh, got {approximate!r}")
    if approximate == "none":
        return self * (g.Erf(self / math.sqrt(2)) + 1) * 0.5
    return self * (g.Tanh((self + self * self * self * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5


@aten("silu", onnx="Sigmoid, Mul")
def silu(g: Builder, self: Value) -> Value:
    return self * g.Sigmoid(self)


@aten("mish", onnx="Softplus, Tanh, Mul")
def mish(g: Builder, self: Value) -> Value:
    return self * g.Tanh(g.Softplus(self))


@aten("hardswish", onnx="HardSwish")
def hardswish(g: Builder, self: Value) -> Value:
    return g.HardSwish(self)


@aten("hardsigmoid", onnx="HardSigmoid")
def hardsigmoid(g: Builder, self: Value) -> Value:
    return g.HardSigmoid(self, alpha=1 / 6, beta=0.5)


@aten("grid_sampler grid_sampler_2d", onnx="GridSample")
def grid_sampler(
    g: Builder,
    input_: Value,
    grid: Value,
    *,
    interpolation_mode: Literal[0, 1, 2] = 0,
    padding_mode: Literal[0, 1, 2] = 0,
    align_corners: bool = True,
) -> Value:
    """Files from before PyTorch 1.3 have no align_corners, and mean true."""
    if input_.rank != 4:
        raise UnsupportedError(f"only 2-D images are supported, got {input_}")
    return g.GridSample(
        input_,
        grid,
        mode=("bilinear", "nearest", "bicubic")[interpolation_mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    )


@aten("affine_grid_generator", onnx="Range, MatMul")
def affine_grid_generator(g: Builder, theta: Value, size: Value, *, align_corners: bool = True) -> Value:
    """Files from before PyTorch 1.3 have no align_corners, and mean true."""
    sides = [g.Gather(size, axis) for axis in range(2, g.static_size(size, 0))]
    shape = g.vector([*sides, 1])
    columns = [g.full(shape, 1, theta.dtype)]
    for axis, side in enumerate(sides):
        steps, length = g.cast(g.Range(0, side, 1), theta.dtype), g.cast(side, theta.dtype)
        positions = (steps * 2 + 1 - length) / (g.Max(length - 1, 1) if align_corners else length)
        columns.insert(0, g.Expand(g.along(positions, axis, len(sides) + 1), shape))
    points = g.reshape(g.concat(columns, -1), [-1, len(sides) + 1])
    return g.reshape(points @ g.transpose(theta, [0, 2, 1]), [g.size(theta, 0), *sides, len(sides)])


@aten("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d", onnx="AveragePool")
def adaptive_avg_pool(g: Builder, self: Value, *, output_size: Ints) -> Value:
    return adaptive_pool(g, self, output_size, "average")


@aten("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", onnx="MaxPool")
def adaptive_max_pool(g: Builder, self: Value, *, output_size: Ints) -> Value:
    """The indices, its second output, are not supported."""
    return adaptive_pool(g, self, output_size, "max")


def _upsample(
    g: Builder,
    x: Value,
    mode: Literal["nearest", "linear", "cubic"],
    size: Value | None,
    factors: Floats | None,
    align_corners: bool = False,
) -> Value:
    if (size is None) == (factors is None):
        raise UnsupportedError("it needs either output_size or scale_factors, and not both")
    sizes: list[Size] | None = None
    if size is not None:
        sizes = [g.Gather(size, axis) for axis in range(x.rank - 2)]
    if mode == "nearest":
        return resize(g, x, mode, sizes=sizes, scales=factors, coordinates="asymmetric")
    return resize(
        g,
        x,
        mode,
        sizes=sizes,
        scales=factors,
        coordinates="align_corners" if align_corners else "half_pixel",
    )


@aten("upsample_nearest1d upsample_nearest2d upsample_nearest3d", onnx="Resize")
def upsample_nearest(
    g: Builder, self: Value, output_size: Value | None, *, scale_factors: Floats | None = None
) -> Value:
    return _upsample(g, self, "nearest", output_size, scale_factors)


@aten("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", onnx="Resize")
def upsample_linear(
    g: Builder,
    self: Value,
    output_size: Value | None,
    *,
    align_corners: bool,
    scale_factors: Floats | None = None,
) -> Value:
    return _upsample(g, self, "linear", output_size, scale_factors, align_corners)


@aten("upsample_bicubic2d", onnx="Resize")
def upsample_bicubic(
    g: Builder,
    self: Value,
    output_size: Value | None,
    *,
    align_corners: bool,
    scale_factors: Floats | None = None,
) -> Value:
    return _upsample(g, self, "cubic", output_size, scale_factors, align_corners)


@aten("pixel_shuffle", onnx="DepthToSpace")
def pixel_shuffle(g: Builder, self: Value, *, upscale_factor: int) -> Value:
    return g.DepthToSpace(self, blocksize=upscale_factor, mode="CRD")


@aten("pixel_unshuffle", onnx="Reshape, Transpose")
def pixel_unshuffle(g: Builder, self: Value, *, downscale_factor: int) -> Value:
    if self.rank != 4 or (block := downscale_factor) < 1:
        raise Error(f"it needs a batch of images and a positive factor, got {self} and {downscale_factor}")
    batch, channels, height, width = g.sizes(self)
    rows, columns = height // block, width // block
    blocks = g.transpose(g.reshape(self, [batch, channels, rows, block, columns, block]), [0, 1, 3, 5, 2, 4])
    return g.reshape(blocks, [batch, channels * (block * block), rows, columns])


@aten(
    "embedding_bag",
    "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights "
    "include_last_offset padding_idx",
    onnx="Gather, Where, ReduceSum",
)
def embedding_bag(
    g: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    per_sample_weights: Value | None,
    *,
    scale_grad_by_freq: bool = False,
    mode: Literal[0, 1, 2] = 0,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Value:
    """The modes are sum, mean and max. An empty bag gives zeros. Only the first output is supported."""
    if scale_grad_by_freq and g.differentiable:
        raise UnsupportedError("attribute scale_grad_by_freq is not supported in training")
    total, bounds = g.size(indices, 0), g.cast(offsets, DType.INT64)
    bounds = g.unsqueeze(bounds if include_last_offset else g.vector([bounds, total]), [1])
    starts, ends = g.slice(bounds, 0, stop=-1), g.slice(bounds, 0, start=1)
    # Bags are padded to the longest, with a row of zeros that follows the real ones.
    positions = starts + g.Range(0, g.Max(g.max(ends - starts), 1), 1)
    inside = positions < ends
    positions = g.Where(inside, positions, g.cast(total, DType.INT64))
    if padding_idx is not None and padding_idx != -1:
        skipped = padding_idx % g.static_size(weight, 0)
        inside = inside & ~g.Equal(g.Gather(g.vector([indices, skipped]), positions), skipped)
    rows = g.Gather(weight, indices)
    if per_sample_weights is not None:
        rows = rows * g.unsqueeze(per_sample_weights, [1])
    bags, inside = g.Gather(g.Pad(rows, [0, 0, 1, 0]), positions), g.unsqueeze(inside, [2])
    counts = g.sum(g.cast(inside, weight.dtype), [1])
    if mode == 2:
        return g.Where(counts > 0, g.max(g.Where(inside, bags, -math.inf), [1]), 0)
    sums = g.sum(g.Where(inside, bags, 0), [1])
    return sums / g.Max(counts, 1) if mode == 1 else sums
