"""Operators that move elements and compute nothing."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    Order,
    channel_axis,
    int64,
    scalar,
)
from opregistry.graph import Builder, DType, Ints, Size, Value, checks
from opregistry.graph.builder import END


@caffe2.op(
    *("Copy", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput", "EnsureDense"),
    onnx="Identity",
    torch="torch.clone",
    kernel_wins_in=[],
)
def copy(g: Builder, input: Value) -> Value:
    return input


@caffe2.op("CopyOnDeviceLike", onnx="Identity", torch="torch.clone")
def copy_first(g: Builder, input: Value, *others: Value) -> Value:
    """It gives its first input."""
    return input


@caffe2.op("Alias", onnx="Identity", torch="torch.Tensor.view_as")
def alias(g: Builder, input: Value) -> Value:
    """In a net the two blobs share storage, so a later write to one shows in the other."""
    return input


@caffe2.op("AliasWithName", onnx="Identity", torch="torch.Tensor.view_as", kernel_wins_in=[])
def alias_with_name(g: Builder, input: Value, *, name: str = "", is_backward: bool = False) -> Value:
    """The identity. It only carried a name through tracing."""
    return input


@caffe2.op(
    "AsyncNetBarrier", "DataCouple", onnx="Identity", torch="torch.nn.Identity", ignore=["cross_device"]
)
def async_net_barrier(g: Builder, *inputs: Value) -> list[Value]:
    return list(inputs)


@caffe2.op("Reshape", onnx="Reshape", torch="torch.reshape", outputs=["reshaped", "old_shape"])
def reshape(
    g: Builder, data: Value, new_shape: Value | None, *, shape: Ints = (), is_last: bool = False
) -> list[Value]:
    """0 copies a size, except in an empty tensor, where both 0 and -1 mean 0."""
    if new_shape is not None:
        g.static_size(new_shape, 0)  # the rank must be known
    target = g.const(shape, DType.INT64) if new_shape is None else int64(g, new_shape)
    old_shape = g.cast(g.Shape(data), DType.INT64 if new_shape is None else new_shape.dtype)
    if 0 in data.shape:
        return [g.reshape(data, g.Max(target, 0)), old_shape]
    if (g.output_count is None or (is_last and _may_copy(data, target))) and (
        count := g.static_size(target, 0)
    ):
        # Only a direct call, or a net's last step, pays for finding out whether the tensor is empty.
        copied = g.Where(g.Equal(target, 0), g.vector((g.sizes(data) + [0] * count)[:count]), target)
        return [g.reshape(data, g.Where(is_empty(g, data), g.Max(target, 0), copied)), old_shape]
    if target.const is not None and target.const[:1].tolist() == [0] and -1 in target.const:
        # Runtimes cannot infer the -1 beside a batch that turns out to be empty.
        sizes: list[Size] = [size or g.size(data, axis) for axis, size in enumerate(target.const.tolist())]
        if not isinstance(sizes[0], int) and all(isinstance(size, int) for size in data.shape[1:]):
            row = g.Reshape(g.full([1, *g.sizes(data)[1:]], 0, data.dtype), target)
            return [g.Reshape(data, [0, *g.static_shape(row)[1:]]), old_shape]
    return [g.Reshape(data, target), old_shape]


def _may_copy(data: Value, target: Value) -> bool:
    is_free = not all(isinstance(size, int) for size in data.shape)
    return is_free and (target.const is None or (0 in target.const and bool((target.const[1:] <= 0).any())))


@caffe2.op("ResizeLike", onnx="Reshape", torch="torch.Tensor.reshape_as")
def resize_like(g: Builder, data: Value, shape_tensor: Value) -> Value:
    return data if data.shape == shape_tensor.shape else g.reshape(data, g.Shape(shape_tensor))


@caffe2.op("Flatten", onnx="Flatten", torch="torch.flatten")
def flatten(g: Builder, input: Value, *, axis: int = 1) -> Value:
    return g.flatten(input, g.axis(input, axis, extra=int(axis >= 0)))


@caffe2.op("FlattenToVec", onnx="Reshape", torch="torch.flatten")
def flatten_to_vec(g: Builder, input: Value) -> Value:
    return g.Reshape(input, [-1])


@caffe2.op("Squeeze", onnx="Squeeze", torch="torch.squeeze")
def squeeze(g: Builder, data: Value, *, dims: Ints) -> Value:
    return g.squeeze(data, sorted(set(dims)))


@caffe2.op("ExpandDims", onnx="Unsqueeze", torch="torch.unsqueeze")
def expand_dims(g: Builder, data: Value, *, dims: Ints) -> Value:
    return g.unsqueeze(data, sorted(set(dims)))


@caffe2.op("PrependDim", onnx="Reshape", torch="torch.unflatten")
def prepend_dim(g: Builder, data: Value, *, dim_size: int) -> Value:
    if dim_size < 1:
        raise Error(f"dim_size must be positive, got {dim_size}")
    return g.reshape(data, [dim_size, g.size(data, 0) // dim_size, *g.sizes(data)[1:]])


@caffe2.op("MergeDim", onnx="Reshape", torch="torch.flatten")
def merge_dim(g: Builder, data: Value) -> Value:
    return g.reshape(data, [g.count(data, [0, 1]), *g.sizes(data)[2:]])


@caffe2.op("Transpose", onnx="Transpose", torch="torch.permute")
def transpose(g: Builder, X: Value, *, axes: Ints = ()) -> Value:
    """Without axes, it reverses them."""
    if axes and sorted(axes) != list(range(X.rank)):
        raise Error(f"axes {axes} is not an order of the axes of {X}")
    return g.transpose(X, axes or range(X.rank)[::-1])


@caffe2.op("NCHW2NHWC", onnx="Transpose", torch="torch.movedim")
def nchw_to_nhwc(g: Builder, data: Value) -> Value:
    return g.move_axis(data, 1, -1)


@caffe2.op("NHWC2NCHW", onnx="Transpose", torch="torch.movedim")
def nhwc_to_nchw(g: Builder, data: Value) -> Value:
    return g.move_axis(data, -1, 1)


@caffe2.op(
    "ChannelShuffle", onnx="Reshape, Transpose", torch="torch.nn.ChannelShuffle", ignore=["kernel", "stride"]
)
def channel_shuffle(g: Builder, X: Value, *, group: int = 1, order: Order = "NCHW") -> Value:
    if group < 1:
        raise Error(f"group must be positive, got {group}")
    axis, sizes = g.axis(X, channel_axis(order)), g.sizes(X)
    grouped = g.reshape(X, [*sizes[:axis], group, sizes[axis] // group, *sizes[axis + 1 :]])
    return g.reshape(g.move_axis(grouped, axis, axis + 1), sizes)


def _axis_or_channels(axis: int | None, order: Order) -> int:
    return axis if axis is not None else 1 if order.upper() == "NCHW" else 3


@caffe2.op("Concat", "DepthConcat", onnx="Concat", torch="torch.cat", outputs=["concat_result", "split_info"])
def concat(
    g: Builder, *inputs: Value, axis: int | None = None, add_axis: bool = False, order: Order = "NCHW"
) -> list[Value]:
    """Without axis, it joins the channels of `order`. add_axis stacks, and needs axis."""
    if not inputs:
        raise Error("it needs at least one input")
    if add_axis and axis is not None:
        return [g.stack(inputs, g.axis(inputs[0], axis, extra=1)), g.full([len(inputs)], 1, DType.INT32)]
    axis = g.axis(inputs[0], _axis_or_channels(axis, order))
    return [g.concat(inputs, axis), g.vector([g.size(each, axis) for each in inputs], DType.INT32)]


def _output_count(g: Builder, num_outputs: int | None) -> int:
    count = g.output_count or num_outputs
    if count is None or count < 1:
        raise Error("a direct call must say how many outputs it wants, with num_outputs")
    return count


@caffe2.op("Split", "DepthSplit", onnx="Split", torch="torch.split", outputs=["outputs*"])
def split_(
    g: Builder,
    input: Value,
    sizes: Value | None,
    *,
    axis: int | None = None,
    add_axis: bool = False,
    split: Ints = (),
    order: Order = "NCHW",
    num_outputs: int | None = None,
) -> list[Value]:
    """Without axis, it splits the channels of `order`. add_axis unstacks.

    In a direct call with no sizes, num_outputs gives the number of equal parts.
    """
    along = g.axis(input, _axis_or_channels(axis, order))
    if add_axis and axis is not None:
        count = g.output_count or g.static_size(input, along)
        return [g.squeeze(part, [along]) for part in g.split(input, count, along)]
    if sizes is not None:
        return g.ops("Split", g.output_count or g.static_size(sizes, 0), input, int64(g, sizes), axis=along)
    return g.split(input, split or _output_count(g, num_outputs), along)


@caffe2.op("SplitByLengths", onnx="Split", torch="torch.split", outputs=["outputs*"])
def split_by_lengths(
    g: Builder,
    input: Value,
    lengths: Value,
    *,
    axis: int | None = None,
    order: Order = "NCHW",
    use_scaling_lengths: bool = False,
    num_outputs: int | None = None,
) -> list[Value]:
    """Each output takes an equal number of the lengths. In a direct call, num_outputs counts them."""
    along, count = g.axis(input, _axis_or_channels(axis, order)), _output_count(g, num_outputs)
    sizes = g.sum(g.reshape(int64(g, lengths), [count, -1]), [1])
    if use_scaling_lengths:
        sizes = sizes * (g.size(input, along) // g.Max(g.sum(sizes), 1))
    return g.ops("Split", count, input, sizes, axis=along)


@caffe2.op("Slice", onnx="Slice", torch="torch.narrow")
def slice_(
    g: Builder,
    data: Value,
    starts_tensor: Value | None,
    ends_tensor: Value | None,
    *,
    starts: Ints = (),
    ends: Ints = (),
) -> Value:
    """A negative bound v means size + 1 + v, so -1 is the end."""
    if starts_tensor is not None and ends_tensor is not None:
        if starts_tensor.items is None or ends_tensor.items is None:
            count = min(g.static_size(each, 0) for each in (starts_tensor, ends_tensor))
            bounds = [int64(g, each) for each in (starts_tensor, ends_tensor)]
            first, last = (g.Where(g.Equal(each, -1), END, each + int64(g, each < 0)) for each in bounds)
            return g.Slice(data, first, last, list(range(count)))
        starts, ends = g.static_ints(starts_tensor), g.static_ints(ends_tensor)
    if len(starts) != len(ends) or not 0 < len(starts) <= data.rank:
        raise Error(f"starts {starts} and ends {ends} do not fit {data}")
    axes = [axis for axis, pair in enumerate(zip(starts, ends, strict=True)) if pair != (0, -1)]
    lower, upper = (
        [END if each[axis] == -1 else each[axis] + (each[axis] < 0) for axis in axes]
        for each in (starts, ends)
    )
    return g.Slice(data, lower, upper, axes) if axes else data


@caffe2.op("Tile", onnx="Tile", torch="torch.tile")
def tile(
    g: Builder,
    X: Value,
    tiles_tensor: Value | None,
    axis_tensor: Value | None,
    *,
    tiles: int = 1,
    axis: int = 0,
) -> Value:
    """Along one axis. With an int64 tiles input and no axis input, the axis is 0."""
    count = tiles if tiles_tensor is None else int64(g, scalar(g, tiles_tensor))
    if axis_tensor is not None:
        along = checks.in_range(g, int64(g, axis_tensor), X.rank, "the axis", from_end=True)
        return g.Tile(X, g.Where(g.Equal(along % X.rank, list(range(X.rank))), count, 1))
    if tiles_tensor is not None and tiles_tensor.dtype == DType.INT64:
        axis = 0
    return g.Tile(X, [count if each == g.axis(X, axis) else 1 for each in range(X.rank)])


@caffe2.op("NumpyTile", onnx="Tile", torch="torch.tile")
def numpy_tile(g: Builder, input: Value, repeats: Value) -> Value:
    return g.Tile(input, g.reshape(int64(g, repeats), [input.rank]))


@caffe2.op("Expand", onnx="Expand", torch="torch.Tensor.expand")
def expand(g: Builder, X: Value, shape: Value) -> Value:
    """A size below 1 keeps X's."""
    g.static_size(shape, 0)  # the rank must be known
    return g.Expand(X, g.Max(int64(g, shape), 1))


@caffe2.op("Shape", onnx="Shape", torch="torch.Tensor.shape")
def shape_(g: Builder, X: Value, *, axes: Ints = ()) -> Value:
    return g.vector([g.size(X, axis) for axis in axes]) if axes else g.Shape(X)


@caffe2.op("Size", onnx="Size", torch="torch.numel")
def size(g: Builder, X: Value) -> Value:
    return int64(g, g.count(X))


@caffe2.op("IsEmpty", onnx="Size, Equal", torch="torch.numel")
def is_empty(g: Builder, tensor: Value) -> Value:
    return g.Equal(size(g, tensor), 0)


@caffe2.op("HasElements", onnx="Size, Greater", torch="torch.numel")
def has_elements(g: Builder, tensor: Value, *others: Value) -> Value:
    """Whether any input has some."""
    return sum((size(g, each) for each in others), size(g, tensor)) > 0
