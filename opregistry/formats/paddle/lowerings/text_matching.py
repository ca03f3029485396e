"""Layers of text-matching, recommendation and graph models.

A pair of texts gives planes with a row for each word of one, and a column for each word of the other. The
planes of a batch differ in size, so they lie end to end in one column.
"""

from __future__ import annotations

import math

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.sorting import unique
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.graph.control_flow import branch
from opregistry.io import limits
from opregistry.recipes import ranking, segments


def _cells(g: Builder, channels: int, heights: Value, widths: Value) -> Value:
    """Which places of the padded [pairs, channels, height, width] belong to a plane."""
    rows, columns = (indices(g, ranking.largest(g, n)) < g.unsqueeze(n, [1]) for n in (heights, widths))
    return g.Expand(g.unsqueeze(rows, [1, 3]) & g.unsqueeze(columns, [1, 2]), [1, channels, 1, 1])


def _planes(g: Builder, x: Value, cells: Value, fill: float) -> Value:
    places = g.CumSum(g.cast(g.reshape(cells, [-1]), DType.INT64), 0) - 1
    return segments.rows_or_fill(g, g.reshape(x, [-1]), g.reshape(places, g.Shape(cells)), cells, fill)


def _column(g: Builder, planes: Value, cells: Value) -> Value:
    values = g.Gather(g.reshape(planes, [-1, 1]), segments.true_positions(g, g.reshape(cells, [-1])))
    return lod.with_lengths(values, ranking.count_true(g, g.flatten(cells)))


@op("match_matrix_tensor", "match_matrix_tensor", onnx="MatMul", torch="torch.einsum", reads_lod="x y")
def match_matrix_tensor(g: Builder, x: Value, y: Value, w: Value, *, dim_t: int = 1) -> tuple[Value, Value]:
    """Each pair of sequences gives dim_t planes of bilinear products, which lie end to end in one column."""
    heights, widths = lod.required_lengths(g, x), lod.required_lengths(g, y)
    mapped = g.reshape(x @ g.flatten(w), [g.size(x, 0), dim_t, g.size(y, 1)])
    others = g.unsqueeze(g.move_axis(lod.padded(g, y, widths), 1, 2), [1])
    planes = g.move_axis(lod.padded(g, mapped, heights), 1, 2) @ others
    return _column(g, planes, _cells(g, dim_t, heights, widths)), g.reshape(mapped, [-1, 1])


@op(
    "",
    "var_conv_2d InputChannel=channels OutputChannel=filters StrideH=stride_h StrideW=stride_w "
    "KernelH=kernel_h KernelW=kernel_w",
    onnx="Conv",
    torch="torch.nn.functional.conv2d",
    reads_lod="x row column",
)
def var_conv_2d(
    g: Builder,
    x: Value,
    row: Value,
    column: Value,
    w: Value,
    *,
    channels: int = 1,
    filters: int = 1,
    stride_h: int = 1,
    stride_w: int = 1,
    kernel_h: int = 1,
    kernel_w: int = 1,
) -> Value:
    """The LoDs of ROW and COLUMN give each plane's size. The kernel is centred, with its odd cell first."""
    kernel, strides = (kernel_h, kernel_w), (stride_h, stride_w)
    if min(channels, filters, *kernel, *strides) < 1:
        raise Error("the channels, the kernel and the strides must be positive")
    sizes = [lod.required_lengths(g, each) for each in (row, column)]
    planes = _planes(g, x, _cells(g, channels, *sizes), 0)
    pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
    y = g.Conv(planes, g.reshape(w, [filters, channels, *kernel]), strides=strides, pads=pads)
    return _column(
        g, y, _cells(g, filters, *((n + (s - 1)) // s for n, s in zip(sizes, strides, strict=True)))
    )


@op("", "sequence_topk_avg_pooling", onnx="TopK, CumSum", torch="torch.topk", reads_lod="x row column")
def top_k_average(g: Builder, x: Value, row: Value, column: Value, *, topks: Ints, channel_num: int) -> Value:
    """A row that is shorter than k is still divided by k."""
    if min(topks, default=0) < 1:
        raise Error(f"topks must hold positive numbers, got {list(topks)}")
    heights, most = lod.required_lengths(g, row), max(topks)
    planes = _planes(g, x, _cells(g, channel_num, heights, lod.required_lengths(g, column)), -math.inf)
    best = g.ops("TopK", 2, g.Pad(planes, [0] * 7 + [most], -math.inf), [most], axis=3)[0]
    sums = g.Gather(g.CumSum(g.Where(best > -math.inf, best, 0), 3), [k - 1 for k in topks], axis=3)
    rows = lod.unpadded(g, g.move_axis(sums / g.const(topks, x.dtype), 1, 2), heights)
    return lod.with_lengths(g.flatten(rows), heights)


@op("", "filter_by_instag", onnx="NonZero, Gather", torch="torch.isin", reads_lod="ins ins_tag")
def filter_by_instag(
    g: Builder, ins: Value, ins_tag: Value, filter_tag: Value, *, is_lod: bool, out_val_if_empty: int = 0
) -> tuple[Value, ...]:
    """Keeps the sequences, or the rows, that have a wanted tag. If none has, it gives one row of weight 0."""
    lengths = lod.required_lengths(g, ins) if is_lod else g.full([g.size(ins, 0)], 1, DType.INT64)
    wanted = ranking.count_true(g, g.Equal(g.reshape(ins_tag, [-1, 1]), g.reshape(filter_tag, [-1])))
    owners = lod.run_of_each_row(g, lod.required_lengths(g, ins_tag))
    kept = segments.true_positions(g, segments.sums(g, wanted, owners, g.size(lengths, 0)) > 0)
    firsts, counts = g.Gather(lod.starts(g, lengths), kept), g.Gather(lengths, kept)

    def found() -> list[Value]:
        moves = g.stack([lod.starts(g, counts), firsts, counts], 1)
        return [lod.runs(g, ins, firsts, counts), g.full([g.size(kept, 0), 1], 1, DType.FLOAT), moves, counts]

    def nothing() -> list[Value]:
        row = g.full([1, g.size(ins, 1)], out_val_if_empty, ins.dtype)
        return [row, g.const([[0.0]]), g.const([[0, 1, 1]]), g.const([1])]

    rows, weights, moves, sizes = branch(g, g.cast(g.size(kept, 0), DType.BOOL), found, nothing)
    return lod.with_lengths(rows, sizes), weights, moves


@op("", "unzip lod=offsets", onnx="Gather", torch="torch.nn.utils.rnn.pad_sequence")
def unzip(g: Builder, x: Value, offsets: Value, *, len: int = 1) -> Value:
    """A row for each run, padded with zeros. It follows Paddle's GPU kernel."""
    offsets = g.cast(offsets, DType.INT64)
    places = g.unsqueeze(g.slice(offsets, 0, 0, -1), [1]) + indices(g, len)
    return segments.rows_or_fill(
        g, g.reshape(x, [-1]), places, places < g.unsqueeze(g.slice(offsets, 0, 1), [1])
    )


@op("reindex_graph", "graph_reindex", onnx="Unique", torch="torch.unique", ignore=["flag_buffer_hashtable"])
def reindex_graph(
    g: Builder,
    x: Value,
    neighbors: Value,
    count: Value,
    hashtable_value: Value | None,
    hashtable_index: Value | None,
) -> tuple[Value, Value, Value]:
    """Nodes are numbered as they first occur in x, whose entries must differ, and then in neighbors."""
    nodes, _, numbers, _ = unique(g, g.concat([x, neighbors], 0), dtype=x.dtype)
    return g.slice(numbers, 0, g.size(x, 0)), g.cast(segments.ids(g, count) % g.size(x, 0), x.dtype), nodes


@op("", "tree_conv", onnx="MatMul", torch="none")
def tree_conv(
    g: Builder, nodes_vector: Value, edge_set: Value, filter: Value, *, max_depth: int = 2
) -> Value:
    """An edge is a parent and a child, counted from 1. The edges end at the first that has a 0."""
    if (nodes_vector.rank, edge_set.rank, filter.rank) != (3, 3, 4) or max_depth < 1:
        raise Error(
            f"it needs a positive max_depth and 3, 3 and 4 axes, got {nodes_vector}, {edge_set}, {filter}"
        )
    dtype, edges = nodes_vector.dtype, g.cast(edge_set, DType.INT64)
    nodes, named = (
        indices(g, g.size(nodes_vector, 1)) + 1,
        g.cast(g.min(edges, [2], keepdims=True) > 0, dtype),
    )
    read = g.cast(g.Equal(g.CumSum(1 - named, 1), 0), dtype)
    parents, children = (g.cast(g.Equal(each, nodes), dtype) * read for each in g.split(edges, 2, 2))
    # Each child's position among its siblings, from 0 to 1.
    order, siblings = (
        g.sum(g.CumSum(parents, 1) * parents, [2], keepdims=True),
        g.sum(parents, [1], keepdims=True),
    )
    siblings = g.sum(parents * siblings, [2], keepdims=True)
    along = g.Where(siblings > 1, (order - 1) / g.Max(siblings - 1, 1), 0.5)
    along, descends = g.move_axis(children, 1, 2) @ along, g.move_axis(parents, 1, 2) @ children

    patches = g.const(0, dtype)
    for depth in reversed(limits.steps(0, max_depth)):
        below = depth / max_depth
        shares = g.concat([along * below, (1 - along * below) * below, g.full_like(along, 1 - below)], 2)
        own = g.Reshape(g.unsqueeze(nodes_vector, [3]) * g.unsqueeze(shares, [2]), [0, 0, -1])
        patches = own + descends @ patches if patches.rank else own
    exists = g.cast(g.unsqueeze(nodes, [1]), dtype) <= g.sum(named, [1], keepdims=True) + 1
    y = g.Where(exists, patches, 0) @ g.flatten(filter, 2)
    return g.reshape(y, [*g.sizes(nodes_vector)[:2], *g.sizes(filter)[2:]])
