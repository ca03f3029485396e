"""Gathering and scattering by index."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import in_range, indices, is_data
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.operands import Count
from opregistry.formats.paddle.releases import Behaviour, Undecided
from opregistry.graph import Builder, DType, Size, Value, checks, training

_DISTRIBUTED = (
    *(
        "is_sparse",
        "sparse",
        "is_distributed",
        "grad_inplace",
        "remote_prefetch",
        "trainer_id",
        "height_sections",
    ),
    *("epmap", "table_names", "entry_config", "entry", "table_class", "slot"),
)


def _long(g: Builder, index: Value) -> Value:
    if index.is_float:
        raise Error(f"an index must hold integers, got {index}")
    return g.cast(index, DType.INT64)


def _valid(g: Builder, index: Value, size: Size, behaviour: Behaviour) -> Value:
    """The index, which must not be negative in a release that does not count from the end."""
    try:
        counts_from_end = behaviour.takes_negative_indices
    except Undecided:  # only one of the releases gives a result
        counts_from_end = True
    return index if counts_from_end else in_range(g, index, size)


def _without_column(g: Builder, index: Value) -> Value:
    return g.squeeze(index, [1]) if index.rank == 2 else index


@op("gather", "gather", onnx="Gather", torch="torch.index_select")
def gather(
    g: Builder, x: Value, index: Value, *, axis: int = 0, overwrite: bool = True, behaviour: Behaviour
) -> Value:
    """An index of shape [n, 1] is taken as [n]. Before Paddle 2.5, with overwrite and along axis 0, a row
    that is read several times gets only the last gradient."""
    index, axis = _without_column(g, index), g.axis(x, axis)
    index = _valid(g, index, g.size(x, axis), behaviour)
    if not behaviour.gather_overwrites_gradient or not overwrite or axis != 0 or not x.is_float:
        return g.Gather(x, index, axis=axis)
    return training.custom_gradient(
        g,
        [x, index],
        lambda x, index: [g.Gather(x, index, axis=axis)],
        lambda x, index, y, dy: [scatter_rows(g, g.full_like(x, 0), index, dy, add=False, axis=axis), None],
    )[0]


@op("index_select", "index_select dim=axis", onnx="Gather", torch="torch.index_select")
def index_select(g: Builder, x: Value, index: Value, *, axis: int = 0, behaviour: Behaviour) -> Value:
    index = _valid(g, index, g.size(x, axis), behaviour)
    return g.Gather(
        x, _without_column(g, index) if index.rank else g.unsqueeze(index, [0]), axis=g.axis(x, axis)
    )


@op("gather_nd", "gather_nd", onnx="GatherND", torch="x[tuple(index.unbind(-1))]")
def gather_nd(g: Builder, x: Value, index: Value, *, behaviour: Behaviour) -> Value:
    if (depth := g.static_size(index, -1)) == 0:
        return g.Expand(x, g.vector([*g.sizes(index)[:-1], *g.sizes(x)]))
    return g.GatherND(x, _valid(g, _long(g, index), g.slice(g.Shape(x), 0, 0, depth), behaviour))


@op("index_sample", "index_sample", onnx="GatherElements", torch="torch.gather")
def index_sample(g: Builder, x: Value, index: Value) -> Value:
    return g.GatherElements(x, in_range(g, _long(g, index), g.size(x, 1)), axis=1)


@op("take_along_axis", "take_along_axis Index=indices Axis=axis", onnx="GatherElements", torch="torch.gather")
def take_along_axis(g: Builder, arr: Value, indices: Value, *, axis: int, behaviour: Behaviour) -> Value:
    return g.GatherElements(
        arr, _valid(g, _long(g, indices), g.size(arr, axis), behaviour), axis=g.axis(arr, axis)
    )


@op(
    "put_along_axis",
    "put_along_axis Index=indices Value=values Axis=axis Reduce=reduce Include_self=include_self",
    onnx="ScatterElements",
    torch="torch.scatter_reduce",
)
def put_along_axis(
    g: Builder,
    arr: Value,
    indices: Value,
    values: Value,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
    behaviour: Behaviour,
) -> Value:
    index, axis = _valid(g, _long(g, indices), g.size(arr, axis), behaviour), g.axis(arr, axis)
    if values.dims != index.dims:
        values = g.Slice(values, [0] * index.rank, g.Shape(index), list(range(index.rank)))
    if reduce == "assign":
        return g.ScatterElements(arr, index, values, axis=axis)
    if reduce in ("amax", "amin"):
        return _scattered_extremum(g, arr, index, values, axis, reduce == "amax", include_self)
    reduction = "mul" if reduce.startswith("mul") else "add"
    if not include_self:
        arr = g.ScatterElements(arr, index, g.full_like(values, reduction == "mul"), axis=axis)
    total = g.ScatterElements(arr, index, values, axis=axis, reduction=reduction)
    if reduce != "mean":
        return total
    own = g.full_like(arr, include_self)
    count = g.Max(g.ScatterElements(own, index, g.full_like(values, 1), axis=axis, reduction="add"), 1)
    if not arr.is_float and behaviour.scattered_integer_mean_rounds_down:
        total = total - total % count
    return total / count


def _scattered_extremum(
    g: Builder, x: Value, index: Value, values: Value, axis: int, largest: bool, include_self: bool
) -> Value:
    """Opset 17 cannot scatter a maximum, so each place is compared with every index along the axis."""
    size, extremum = g.size(x, axis), g.max if largest else g.min
    index = checks.in_range(g, index, size, from_end=True) % size
    ends = [0 if each == axis else g.size(x, each) - g.size(index, each) for each in range(x.rank)]
    index, values = (g.Pad(each, g.vector([0] * x.rank + ends), -1) for each in (index, values))
    hits = g.Equal(g.unsqueeze(index, [axis]), g.along(indices(g, size), axis, x.rank + 1))
    # Where no index hits, a number stands in that cannot win.
    lowest, highest = (-math.inf, math.inf) if x.is_float else (x.dtype.min, x.dtype.max)
    best = extremum(g.Where(hits, g.unsqueeze(values, [axis]), lowest if largest else highest), [axis + 1])
    best = extremum(g.stack([x, best], 0), [0]) if include_self else best
    return g.Where(g.sum(g.cast(hits, DType.INT64), [axis + 1]) > 0, best, x)


def scatter_rows(g: Builder, x: Value, rows: Value, updates: Value, add: bool, axis: int = 0) -> Value:
    """Not ScatterND, which onnxruntime runs on several threads, so that repeated indices race."""
    index = g.Expand(g.along(_long(g, rows), axis, x.rank), g.Shape(updates))
    return g.ScatterElements(x, index, updates, axis=axis, reduction="add" if add else None)


@op("scatter", "scatter Ids=index", onnx="ScatterElements", torch="torch.index_copy, torch.index_add")
def scatter(
    g: Builder, x: Value, index: Value, updates: Value, *, overwrite: bool = True, behaviour: Behaviour
) -> Value:
    """Without overwrite, the rows that are hit are zeroed, and the updates are then summed. In Paddle 1.8,
    those rows of x get a gradient all the same."""
    if index.rank == 0:
        index, updates = g.unsqueeze(index, [0]), g.reshape(updates, [1, *g.sizes(x)[1:]])
    rows = _valid(g, _without_column(g, index), g.size(x, 0), behaviour)
    if updates.shape[0] != rows.shape[0]:
        updates = g.slice(updates, 0, 0, g.size(rows, 0))

    def forward(x: Value, rows: Value, updates: Value) -> list[Value]:
        cleared = x if overwrite else scatter_rows(g, x, rows, g.full_like(updates, 0), add=False)
        return [scatter_rows(g, cleared, rows, updates, add=not overwrite)]

    if not behaviour.scattered_rows_keep_gradient or not x.is_float:
        return forward(x, rows, updates)[0]
    return training.custom_gradient(
        g, [x, rows, updates], forward, lambda x, rows, updates, y, dy: [dy, None, g.Gather(dy, rows)]
    )[0]


@op("index_add", "index_add", onnx="ScatterElements", torch="torch.index_add")
def index_add(
    g: Builder, x: Value, index: Value, add_value: Value, *, axis: int = 0, behaviour: Behaviour
) -> Value:
    index = _valid(g, index, g.size(x, axis), behaviour)
    return scatter_rows(g, x, index, add_value, add=True, axis=g.axis(x, axis))


def _scatter_at(g: Builder, x: Value, coordinates: list[Value], updates: Value, add: bool) -> Value:
    """The coordinates index the leading axes, and broadcast together."""
    sizes, places = g.sizes(x), g.const(0)
    for size, coordinate in zip(sizes, coordinates, strict=False):
        # Once the axes are flattened, a coordinate that is too large would pass as one of the next row.
        coordinate = checks.in_range(g, coordinate, size, from_end=True)
        places = places * size + g.Where(coordinate < 0, coordinate + size, coordinate)
    rest, count = sizes[len(coordinates) :], g.count(places)
    rows = g.reshape(g.Expand(updates, g.vector([*g.sizes(places), *rest])), [count, *rest])
    table = g.reshape(x, [g.count(x, range(len(coordinates))), *rest])
    return g.reshape(scatter_rows(g, table, g.reshape(places, [count]), rows, add), g.Shape(x))


@op("scatter_nd_add", "scatter_nd_add", onnx="ScatterElements", torch="torch.index_put")
def scatter_nd_add(g: Builder, x: Value, index: Value, updates: Value, *, behaviour: Behaviour) -> Value:
    if (depth := g.static_size(index, -1)) == 0:
        return x + g.sum(updates, range(index.rank - 1))
    index = _valid(g, _long(g, index), g.slice(g.Shape(x), 0, 0, depth), behaviour)
    return _scatter_at(g, x, [g.Gather(index, i, axis=-1) for i in range(depth)], updates, add=True)


@op("index_put", "index_put", onnx="ScatterElements", torch="torch.index_put")
def index_put(g: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    coordinates = []
    for index in indices:
        if index.dtype == DType.BOOL:
            coordinates += [g.Gather(g.NonZero(index), axis) for axis in range(index.rank)]
        else:
            coordinates.append(_long(g, index))
    return _scatter_at(g, x, coordinates, g.cast(value, x.dtype), accumulate)


@op("masked_select", "masked_select", onnx="Compress", torch="torch.masked_select")
def masked_select(g: Builder, x: Value, mask: Value) -> Value:
    if x.dims != mask.dims:
        x, mask = g.Expand(x, g.Shape(mask)), g.Expand(mask, g.Shape(x))
    return g.Gather(g.reshape(x, [g.count(x)]), g.squeeze(g.NonZero(g.reshape(mask, [g.count(mask)])), [0]))


@op(
    "nonzero, restrict_nonzero",
    "where_index, restrict_nonzero",
    onnx="NonZero",
    torch="torch.nonzero",
    ignore=["total_true_num"],
)
def nonzero(g: Builder, condition: Value) -> Value:
    return g.transpose(g.NonZero(g.cast(condition, DType.BOOL)), [1, 0])


@op("multiplex", "multiplex Ids=index", onnx="GatherND", torch="torch.gather")
def multiplex(g: Builder, inputs: list[Value], index: Value) -> Value:
    choices = in_range(g, g.reshape(_long(g, index), [-1]), len(inputs))
    return g.GatherND(g.stack(inputs, 0), g.stack([choices, indices(g, g.size(choices, 0))], 1))


@op(
    "embedding",
    "lookup_table_v2 W=weight",
    onnx="Gather",
    torch="torch.nn.functional.embedding",
    ignore=_DISTRIBUTED,
)
def embedding(g: Builder, x: Value, weight: Value, *, padding_idx: int = -1) -> Value:
    """The row of padding_idx reads as zeros, whatever the table holds there."""
    ids, is_padding = x if x.dtype == DType.INT32 else _long(g, x), g.Equal(x, padding_idx)
    count = weight.shape[0]
    if padding_idx != -1 and not (isinstance(count, int) and 0 <= padding_idx < count):
        ids = g.Where(is_padding, 0, ids)
    rows = g.Gather(weight, in_range(g, ids, g.size(weight, 0), "an id"))
    return rows if padding_idx == -1 else g.Where(g.unsqueeze(is_padding, [-1]), 0, rows)


@op("lookup_table", "lookup_table", onnx="Gather", torch="torch.nn.functional.embedding", ignore=_DISTRIBUTED)
def lookup_table(g: Builder, w: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    """The ids end in an axis of size 1, which is dropped."""
    return lod.with_lengths(
        embedding(g, g.squeeze(ids, [-1]), w, padding_idx=padding_idx), lod.lengths_of(ids)
    )


@op(
    "embedding_with_scaled_gradient",
    "embedding_with_scaled_gradient",
    onnx="Gather",
    torch="torch.nn.functional.embedding",
)
def embedding_with_scaled_gradient(g: Builder, x: Value, weight: Value, *, padding_idx: int = -1) -> Value:
    """The gradient of a row is divided by how often it is read."""

    def backward(x: Value, weight: Value, y: Value, dy: Value) -> list[Value | None]:
        ids = g.reshape(x, [-1])
        zeros = g.full([g.size(weight, 0)], 0, dy.dtype)
        counts = scatter_rows(g, zeros, ids, g.full_like(ids, 1, dy.dtype), add=True)
        return [None, dy / g.unsqueeze(g.Max(counts, 1), [1])]

    [table] = training.custom_gradient(g, [x, weight], lambda x, weight: [weight], backward)
    return embedding(g, x, table, padding_idx=padding_idx)


@op("tdm_child", "tdm_child", onnx="Gather", torch="torch.index_select")
def tdm_child(
    g: Builder, x: Value, tree_info: Value, *, child_nums: int, dtype: DType = DType.INT32
) -> tuple[Value, Value]:
    """The children of each node, and which of them are items. A row is item, layer, parent, children."""
    if tree_info.rank != 2 or not 0 < child_nums <= g.static_size(tree_info, 1) - 3:
        raise Error(f"the tree {tree_info} does not hold {child_nums} children for each node")
    x = in_range(g, x, g.size(tree_info, 0), "a node")
    children = g.Gather(g.slice(tree_info, 1, 3, 3 + child_nums), x)
    is_parent = ~(g.unsqueeze(g.Equal(x, 0), [-1]) | g.Equal(g.slice(children, -1, 0, 1), 0))
    is_item = is_parent & ~g.Equal(g.Gather(g.Gather(tree_info, 0, axis=1), children), 0)
    return g.cast(g.Where(is_parent, children, 0), dtype), g.cast(is_item, dtype)


_DEPTH = "depth=num_classes depth_tensor=num_classes"


@op("one_hot", f"one_hot_v2 {_DEPTH}", onnx="Range, Equal", torch="torch.nn.functional.one_hot")
def one_hot(
    g: Builder, x: Value, *, num_classes: Count, dtype: DType = DType.FLOAT, allow_out_of_range: bool = False
) -> Value:
    """The result is float32. With allow_out_of_range, an id that is out of range gives zeros."""
    if isinstance(num_classes, int) and num_classes < 1:
        raise Error(f"the number of classes must be positive, got {num_classes}")
    ids = _long(g, x) if allow_out_of_range else checks.in_range(g, _long(g, x), num_classes, "an id")
    return g.cast(g.Equal(g.unsqueeze(ids, [-1]), indices(g, num_classes)), dtype)


@op("", f"one_hot {_DEPTH}", onnx="Range, Equal", torch="torch.nn.functional.one_hot")
def one_hot_of_column(
    g: Builder, x: Value, *, num_classes: Count, dtype: DType = DType.FLOAT, allow_out_of_range: bool = False
) -> Value:
    """The ids end in an axis of size 1, which the classes replace."""
    ids = g.squeeze(x, [-1])
    return one_hot(g, ids, num_classes=num_classes, dtype=dtype, allow_out_of_range=allow_out_of_range)


@op("shard_index", "shard_index", onnx="Div, Mod, Where", torch="torch.where")
def shard_index(
    g: Builder, input: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Value:
    if nshards < 1 or index_num < 1:
        raise Error("index_num and nshards must be positive")
    input = checks.in_range(g, input, index_num, "an id")
    width = -(-index_num // nshards)
    return g.Where(g.Equal(input // width, shard_id), input % width, ignore_value)


@op(
    "sequence_mask",
    "sequence_mask maxlen=max_len MaxLenTensor=max_len",
    onnx="Range, Less",
    torch="torch.arange",
)
def sequence_mask(g: Builder, x: Value, *, max_len: Count = -1, out_dtype: DType = DType.INT64) -> Value:
    width = g.cast(g.max(x), DType.INT64) if isinstance(max_len, int) and max_len < 0 else max_len
    if isinstance(width, Value) and is_data(max_len):
        width = g.Where(width < 0, g.cast(g.max(x), DType.INT64), width)
    return g.cast(g.cast(indices(g, width), x.dtype) < g.unsqueeze(x, [-1]), out_dtype)
