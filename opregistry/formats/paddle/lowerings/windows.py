"""Strided views of a tensor, frames of a signal, and messages along the edges of a graph."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import in_range, indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.sequences import pooled_runs
from opregistry.formats.paddle.operands import Sizes
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.recipes import segments

Message = Literal["ADD", "MUL"]


def _frames(g: Builder, count: Size, length: Size, hop: int) -> Value:
    """The positions that each frame covers, a row for each."""
    return g.unsqueeze(indices(g, count) * hop, [1]) + indices(g, length)


@op("", "tensor_unfold", onnx="Gather", torch="Tensor.unfold")
def tensor_unfold(g: Builder, input: Value, *, axis: int, size: int, step: int) -> Value:
    if min(size, step) < 1:
        raise Error("the length of a frame and the step must be positive")
    axis = g.axis(input, axis)
    places = _frames(g, (g.size(input, axis) - size) // step + 1, size, step)
    return g.move_axis(g.Gather(input, places, axis=axis), axis + 1, -1)


@op("frame", "frame", onnx="Gather", torch="Tensor.unfold")
def frame(g: Builder, x: Value, *, frame_length: int, hop_length: int, axis: Literal[-1, 0] = -1) -> Value:
    """The frames' axis lies outermost: last for axis -1, and first for axis 0."""
    frames = tensor_unfold(g, x, axis=axis, size=frame_length, step=hop_length)
    return g.move_axis(frames, -1, 1 if axis == 0 else -2)


@op("overlap_add", "overlap_add", onnx="ScatterElements", torch="torch.nn.functional.fold")
def overlap_add(g: Builder, x: Value, *, hop_length: int, axis: Literal[-1, 0] = -1) -> Value:
    frames = x if axis == 0 else g.transpose(x, [-1, -2, *range(x.rank - 2)])
    count, length, *rest = g.sizes(frames)
    places = g.reshape(_frames(g, count, length, hop_length), [-1])
    rows = g.reshape(frames, [count * length, *rest])
    return g.move_axis(segments.sums(g, rows, places, (count - 1) * hop_length + length), 0, axis)


def strided_places(g: Builder, dims: Ints, strides: Ints, first: int) -> Value:
    if len(dims) != len(strides):
        raise Error(f"the sizes {list(dims)} and the strides {list(strides)} must have as many entries")
    places = g.const(first)
    for size, step in zip(dims, strides, strict=True):
        places = g.unsqueeze(places, [-1]) + indices(g, size) * step
    return places


@op("as_strided", "as_strided", onnx="Gather", torch="torch.as_strided")
def as_strided(g: Builder, input: Value, *, dims: Ints = (), stride: Ints = (), offset: int = 0) -> Value:
    """The offset counts bytes, and the strides elements."""
    places = strided_places(g, dims, stride, offset // int(input.dtype.itemsize))
    return g.Gather(g.reshape(input, [-1]), places)


@op("index_select_strided", "index_select_strided", onnx="Gather", torch="torch.select")
def index_select_strided(g: Builder, x: Value, *, index: int, axis: int = 0) -> Value:
    return g.Gather(x, index, axis=g.axis(x, axis))


@op("view_slice", "view_slice", onnx="Slice", torch="x[a:b]")
def view_slice(g: Builder, input: Value, *, begin_idx: int, end_idx: int) -> Value:
    return g.slice(input, 0, begin_idx, end_idx)


@op("cvm", "cvm", onnx="Log, Slice", torch="torch.log")
def cvm(g: Builder, x: Value, cvm: Value | None, *, use_cvm: bool = True) -> Value:
    """The first two columns are counts of shows and clicks."""
    if not use_cvm:
        return g.slice(x, 1, 2)
    shows, clicks = (g.Log(g.slice(x, 1, column, column + 1) + 1) for column in (0, 1))
    return g.concat([shows, clicks - shows, g.slice(x, 1, 2)], 1)


def _of_nodes(g: Builder, x: Value, nodes: Value) -> Value:
    return g.Gather(x, in_range(g, nodes, g.size(x, 0), "a node"))


def _combined(g: Builder, first: Value, second: Value, message_op: Message) -> Value:
    rank = max(first.rank, second.rank)
    first, second = (g.unsqueeze(each, range(1, 1 + rank - each.rank)) for each in (first, second))
    return first + second if message_op == "ADD" else first * second


@op("send_uv", "graph_send_uv", onnx="Gather", torch="x[src] + y[dst]")
def send_uv(
    g: Builder, x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: Message = "ADD"
) -> Value:
    return _combined(g, _of_nodes(g, x, src_index), _of_nodes(g, y, dst_index), message_op)


@op(
    "send_u_recv, send_ue_recv",
    "graph_send_recv, graph_send_ue_recv",
    onnx="ScatterElements",
    torch="torch.index_add",
)
def send_and_receive(
    g: Builder,
    x: Value,
    y: Value | None,
    src_index: Value,
    dst_index: Value,
    *,
    message_op: Message = "ADD",
    reduce_op: Literal["SUM", "MEAN", "MAX", "MIN"] = "SUM",
    pool_type: Literal["SUM", "MEAN", "MAX", "MIN"] | None = None,
    out_size: Sizes = (0,),
) -> Value:
    """A node that receives nothing gets 0. Before Paddle 2.4, reduce_op was called pool_type."""
    sources = _of_nodes(g, x, src_index)
    messages = sources if y is None else _combined(g, sources, y, message_op)
    wanted = g.cast(out_size[0] if out_size else 0, DType.INT64)
    nodes = g.Where(wanted > 0, wanted, g.size(x, 0))
    targets = in_range(g, g.cast(dst_index, DType.INT64), nodes, "a node")
    counts = segments.sizes(g, targets, nodes)
    order = g.ops("TopK", 2, targets, g.Shape(targets), largest=0)[1]
    return pooled_runs(g, g.Gather(messages, order), counts, pool_type or reduce_op, 0)
