"""Padding, cropping and shuffling of images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices, is_data, is_number
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import Layout, channels_first, in_layout, is_channels_last
from opregistry.formats.paddle.operands import Scalar, Sizes
from opregistry.graph import Builder, Ints, Size, Value, training
from opregistry.io import limits

F = "torch.nn.functional."
PadMode = Literal["constant", "reflect", "edge", "replicate", "circular"]


def _padded(g: Builder, x: Value, pairs: Sequence[Size], mode: PadMode, value: Scalar) -> Value:
    """`pairs` holds the padding before and after each axis in turn."""
    if len(pairs) != 2 * x.rank:
        raise Error(f"the paddings do not fit {x}")
    if all(is_number(each, 0) for each in pairs):
        return x
    if mode != "circular":
        fill = None if mode != "constant" or is_number(value, 0) else g.cast(value, x.dtype)
        padded = g.Pad(
            x, g.vector([*pairs[::2], *pairs[1::2]]), fill, mode="edge" if mode == "replicate" else mode
        )
        if all(isinstance(each, int) for each in pairs):
            return padded
        ends = zip(g.sizes(x), pairs[::2], pairs[1::2], strict=True)
        return g.reshape(
            padded, [size if is_number(a, 0) and is_number(b, 0) else size + a + b for size, a, b in ends]
        )
    for axis, (before, after) in enumerate(zip(pairs[::2], pairs[1::2], strict=True)):
        if not (is_number(before, 0) and is_number(after, 0)):
            size = g.size(x, axis)
            x = g.Gather(x, (indices(g, size + before + after) - before) % size, axis=axis)
    return x


def _spatial(pairs: Sequence[Size], layout: Layout) -> list[Size]:
    return [0, 0, *pairs, 0, 0] if is_channels_last(layout) else [0, 0, 0, 0, *pairs]


@op("pad", "pad", onnx="Pad", torch=F + "pad")
def pad(g: Builder, x: Value, *, paddings: Ints, pad_value: Scalar = 0.0) -> Value:
    """The paddings are before and after each axis, from the first axis on: the reverse of torch's order."""
    return _padded(g, x, paddings, "constant", pad_value)


@op("", "pad2d", onnx="Pad", torch=F + "pad")
def pad2d(
    g: Builder,
    x: Value,
    *,
    paddings: Sizes,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Layout = "NCHW",
) -> Value:
    """The paddings are top, bottom, left, right."""
    return _padded(g, x, _spatial(paddings, data_format), mode, pad_value)


@op("pad3d", "pad3d value=pad_value", onnx="Pad", torch=F + "pad")
def pad3d(
    g: Builder,
    x: Value,
    *,
    paddings: Sizes,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Layout = "NCDHW",
) -> Value:
    """The paddings are left, right, top, bottom, front, back."""
    return _padded(
        g, x, _spatial([*paddings[4:], *paddings[2:4], *paddings[:2]], data_format), mode, pad_value
    )


@op("", "pad_constant_like", onnx="Pad", torch=F + "pad")
def pad_constant_like(g: Builder, x: Value, y: Value, *, pad_value: float = 0.0) -> Value:
    """Pads y at the end of each axis, to the shape of x."""
    pairs = [each for a, b in zip(g.sizes(x), g.sizes(y), strict=True) for each in (0, a - b)]
    return _padded(g, y, pairs, "constant", pad_value)


@op(
    "crop",
    "crop, crop_tensor Shape=shape ShapeTensor=shape Offsets=offsets OffsetsTensor=offsets",
    onnx="Slice",
    torch="torch.narrow",
)
def crop(g: Builder, x: Value, y: Value | None, *, shape: Sizes = (), offsets: Sizes = ()) -> Value:
    """A size of -1 reaches to the end."""
    sizes = g.sizes(y) if y is not None else list(shape or [-1] * x.rank)
    starts = list(offsets or [0] * x.rank)
    if len(sizes) != x.rank or len(starts) != x.rank:
        raise Error(f"the shape and the offsets do not both fit {x}")
    stops = [
        g.Where(g.Equal(size, -1), whole, start + size)
        if is_data(size)
        else whole
        if is_number(size, -1)
        else start + size
        for start, size, whole in zip(starts, sizes, g.sizes(x), strict=True)
    ]
    return g.Slice(x, starts, stops, list(range(x.rank)))


@op("pixel_shuffle", "pixel_shuffle", onnx="DepthToSpace", torch=F + "pixel_shuffle")
def pixel_shuffle(g: Builder, x: Value, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    y = g.DepthToSpace(channels_first(g, x, data_format), blocksize=upscale_factor, mode="CRD")
    return in_layout(g, y, data_format)


@op("pixel_unshuffle", "pixel_unshuffle", onnx="Reshape, Transpose", torch=F + "pixel_unshuffle")
def pixel_unshuffle(
    g: Builder, x: Value, *, downscale_factor: int = 1, data_format: Layout = "NCHW"
) -> Value:
    x, n = channels_first(g, x, data_format), _positive("downscale_factor", downscale_factor)
    batch, channels, height, width = _image_sizes(g, x)
    blocks = g.transpose(g.reshape(x, [batch, channels, height // n, n, width // n, n]), [0, 1, 3, 5, 2, 4])
    return in_layout(g, g.reshape(blocks, [batch, channels * n * n, height // n, width // n]), data_format)


@op("", "space_to_depth", onnx="DepthToSpace, Reshape", torch="torch.reshape, torch.permute")
def space_to_depth(g: Builder, x: Value, *, blocksize: int = 2) -> Value:
    """Darknet's reorg: the data moves from depth to space, and is then read in the opposite shape."""
    batch, channels, height, width = _image_sizes(g, x)
    spread = g.DepthToSpace(x, blocksize=_positive("blocksize", blocksize), mode="DCR")
    return g.reshape(spread, [batch, channels * blocksize**2, height // blocksize, width // blocksize])


@op(
    "channel_shuffle",
    "channel_shuffle",
    onnx="Reshape, Transpose",
    torch=F + "channel_shuffle",
)
def channel_shuffle(g: Builder, x: Value, *, groups: int = 1, data_format: Layout = "NCHW") -> Value:
    axis = x.rank - 1 if is_channels_last(data_format) else 1
    channels = g.static_size(x, axis)
    if channels % _positive("groups", groups):
        raise Error(f"{groups} groups do not divide the channels of {x}")
    width = channels // groups
    return g.Gather(x, [group * width + i for i in range(width) for group in limits.steps(groups)], axis=axis)


@op("shuffle_channel", "shuffle_channel", onnx="Gather", torch=F + "channel_shuffle")
def shuffle_channel(g: Builder, x: Value, *, group: int = 1) -> Value:
    """Paddle's gradient shuffles again instead of undoing the shuffle, and so does this one."""
    return training.custom_gradient(
        g,
        [x],
        lambda x: [channel_shuffle(g, x, groups=group)],
        lambda x, y, dy: [channel_shuffle(g, dy, groups=group)],
    )[0]


@op("temporal_shift", "temporal_shift", onnx="Slice, Pad, Concat", torch="torch.cat")
def temporal_shift(
    g: Builder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Value:
    """The first channels come from the frame before, and the next from the frame after."""
    x = channels_first(g, x, data_format)
    channels = g.static_size(x, 1)
    first, second = int(channels * shift_ratio), int(channels * 2 * shift_ratio)
    clips = g.reshape(x, [-1, _positive("seg_num", seg_num), *_image_sizes(g, x)[1:]])
    padded = g.Pad(clips, [0, 1, 0, 0, 0] * 2)
    spans = ((0, 0, first), (2, first, second), (1, second, channels))
    parts = [g.Slice(padded, [time, low], [time + seg_num, high], [1, 2]) for time, low, high in spans]
    return in_layout(g, g.reshape(g.concat(parts, 2), g.Shape(x)), data_format)


def _positive(name: str, number: int) -> int:
    if number < 1:
        raise Error(f"{name} must be positive, got {number}")
    return number


def _image_sizes(g: Builder, x: Value) -> list[Size]:
    if x.rank != 4:
        raise Error(f"it needs a batch of images, got {x}")
    return g.sizes(x)
