"""Operators that cut a tensor, or write into a cut of it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import at_least_1d, raveled
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value, training
from opregistry.graph.builder import BEFORE_START, END
from opregistry.io import limits

Bounds = tuple[int | None, ...]


@mxnet.op("slice", onnx="Slice", torch="indexing")
def slice_(g: Builder, data: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    """The bounds are Python's, for the leading axes."""
    steps = [1 if each is None else each for each in step or (1,) * len(begin)]
    if not len(begin) == len(end) == len(steps) <= data.rank or 0 in steps:
        raise Error(f"begin {begin}, end {end} and step {step} do not fit {data}")
    cuts = [
        (
            (0 if by > 0 else -1) if start is None else start,
            (END if by > 0 else BEFORE_START) if stop is None else stop,
            axis,
            by,
        )
        for axis, (start, stop, by) in enumerate(zip(begin, end, steps, strict=True))
        if start or stop is not None or by != 1
    ]
    if not cuts:
        return data
    starts, _, axes, strides = map(list, zip(*cuts, strict=True))
    stops = [g.python_stop(g.size(data, axis), start, stop, by) for start, stop, axis, by in cuts]
    return g.Slice(data, starts, g.vector(stops), axes, None if set(strides) == {1} else strides)


@mxnet.op("slice_axis", onnx="Slice", torch="torch.narrow")
def slice_axis(g: Builder, data: Value, *, axis: int, begin: int, end: int | None) -> Value:
    size = data.shape[g.axis(data, axis)]
    if isinstance(size, int) and not all(-size <= bound <= size for bound in (begin, end or 0)):
        raise Error(f"begin={begin} and end={end} do not fit axis {axis} of {data}")
    return g.slice(data, axis, begin, END if end is None else end)


@mxnet.op("slice_like", onnx="Shape, Slice", torch="indexing")
def slice_like(g: Builder, data: Value, shape_like: Value, *, axes: Ints = ()) -> Value:
    """A negative axis counts from the end of the first input, in both."""
    listed = [g.axis(data, axis) for axis in axes or range(data.rank)]
    sizes = [g.size(shape_like, axis) for axis in listed]
    cut = g.Slice(data, [0] * len(listed), sizes, listed)
    # Slice would give less where the data is too small. This fails, as MXNet does.
    wanted = dict(zip(listed, sizes, strict=True))
    return g.reshape(cut, [wanted.get(axis, size) for axis, size in enumerate(g.sizes(data))])


@mxnet.op("reverse", onnx="Slice", torch="torch.flip")
def reverse(g: Builder, data: Value, *, axis: Ints) -> Value:
    axes = [g.axis(data, each) for each in axis]
    count = len(axes)
    return g.Slice(data, [-1] * count, [BEFORE_START] * count, axes, [-1] * count) if axes else data


@mxnet.op("_npi_flip", onnx="Slice", torch="torch.flip")
def flip(g: Builder, data: Value, *, axis: Ints | None) -> Value:
    return reverse(g, data, axis=tuple(range(data.rank)) if axis is None else axis)


@mxnet.op("_npi_rot90", onnx="Slice, Transpose", torch="torch.rot90")
def rot90(g: Builder, data: Value, *, k: int = 1, axes: Ints | None = None) -> Value:
    """MXNet turns the gradient the same way, not back."""
    plane = [g.axis(data, axis) for axis in axes or (0, 1)]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise Error(f"axes must be two different axes, got {axes}")
    first, second = plane
    swap = {first: second, second: first} if k % 2 else {}

    def turned(x: Value) -> list[Value]:
        flipped = reverse(g, x, axis=[(), (second,), (first, second), (first,)][k % 4])
        return [g.transpose(flipped, [swap.get(axis, axis) for axis in range(x.rank)])]

    return training.custom_gradient(g, [data], turned, lambda x, y, dy: turned(dy))[0]


@mxnet.op("_np_roll", "_npi_roll", onnx="Gather", torch="torch.roll")
def roll(g: Builder, data: Value, *, shift: Ints, axis: Ints | None = None) -> Value:
    if axis is None:
        return g.reshape(roll(g, raveled(g, data), shift=shift[:1], axis=(0,)), g.Shape(data))
    if len(shift) not in (1, len(axis)):
        raise Error(f"shift {shift} does not fit axis {axis}")
    for by, along in zip(itertools.cycle(shift), axis):
        size = g.size(data, along)
        data = g.Gather(data, (g.Range(0, size, 1) - by) % g.Max(g.cast(size, DType.INT64), 1), axis=along)
    return data


def _squeezed(g: Builder, parts: Sequence[Value], axis: int, squeeze: bool, numpy_mode: bool) -> list[Value]:
    return [at_least_1d(g, g.squeeze(part, [axis]), numpy_mode) if squeeze else part for part in parts]


@mxnet.op("SliceChannel", onnx="Split", torch="torch.chunk")
def split(
    g: Builder,
    data: Value,
    *,
    num_outputs: int,
    axis: int = 1,
    squeeze_axis: bool = False,
    numpy_mode: bool = False,
) -> list[Value]:
    """The axis defaults to 1."""
    axis = g.axis(data, axis)
    size = data.shape[axis]
    if not 0 < num_outputs <= limits.MOST_PARTS or (isinstance(size, int) and size % num_outputs):
        raise Error(f"axis {axis} of {data} does not split into {num_outputs} equal parts")
    return _squeezed(
        g, [data] if num_outputs == 1 else g.split(data, num_outputs, axis), axis, squeeze_axis, numpy_mode
    )


@mxnet.op("_split_v2", onnx="Split, Slice", torch="torch.tensor_split")
def split_at(
    g: Builder,
    data: Value,
    *,
    indices: Ints = (),
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
    numpy_mode: bool = False,
) -> list[Value]:
    """indices are where the parts start, so they begin with 0. Of sections, the first may be longer."""
    axis = g.axis(data, axis)
    starts: list[Size] = list(indices)
    if sections > 0:
        limits.check_parts(sections, "parts")
        size = g.size(data, axis)
        each, extra = size // sections, size % sections
        starts = [
            each * index + (min(extra, index) if isinstance(extra, int) else g.Min(extra, index))
            for index in range(sections)
        ]
    if not starts:
        raise Error("it needs indices, or a number of sections")
    parts = [g.slice(data, axis, start, stop) for start, stop in itertools.pairwise([*starts, END])]
    return _squeezed(g, parts, axis, squeeze_axis, numpy_mode)


def _declare_split(name: str, usual_axis: int) -> None:
    @mxnet.op(f"_npi_{name}", onnx="Slice", torch=f"torch.{name}", ignore=["axis"])
    def lowering(
        g: Builder, data: Value, *, indices: Ints = (), squeeze_axis: bool = False, sections: int = 0
    ) -> list[Value]:
        axis = 0 if name == "hsplit" and data.rank == 1 else usual_axis
        return split_at(g, data, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections)


_declare_split("hsplit", 1)
_declare_split("dsplit", 2)


@mxnet.op("_slice_assign", onnx="Slice, ScatterElements", torch="indexing")
def slice_assign(
    g: Builder, lhs: Value, rhs: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Value:
    offsets = g.reshape(g.Range(0, g.count(lhs), 1), g.Shape(lhs))
    written = slice_(g, offsets, begin=begin, end=end, step=step)
    values = g.Expand(rhs, g.Shape(written))
    return g.reshape(g.ScatterElements(*(raveled(g, x) for x in (lhs, written, values))), g.Shape(lhs))


@mxnet.op("_slice_assign_scalar", onnx="Slice, ScatterElements", torch="indexing")
def slice_fill(
    g: Builder, data: Value, *, begin: Bounds, end: Bounds, step: Bounds = (), scalar: float = 0.0
) -> Value:
    return slice_assign(g, data, g.const(scalar, data.dtype), begin=begin, end=end, step=step)


@mxnet.op("_npi_diff", onnx="Slice, Sub", torch="torch.diff")
def diff(g: Builder, a: Value, *, n: int = 1, axis: int = -1) -> Value:
    if not 0 <= n <= 1024:
        raise Error(f"n must lie between 0 and 1024, got {n}")
    for _ in range(n):
        a = g.slice(a, axis, 1) - g.slice(a, axis, 0, -1)
    return a


@mxnet.op("_npi_ediff1d", onnx="Slice, Sub, Concat", torch="torch.diff")
def ediff1d(
    g: Builder,
    input1: Value,
    *edges: Value,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Value:
    if len(edges) != to_begin_arr_given + to_end_arr_given:
        raise Error(f"it needs {1 + to_begin_arr_given + to_end_arr_given} inputs")

    def edge(index: int, given: bool, scalar: float | None) -> list[Value]:
        if given:
            return [raveled(g, edges[index])]
        return [] if scalar is None else [g.cast(g.const([scalar], DType.DOUBLE), input1.dtype)]

    before, after = edge(0, to_begin_arr_given, to_begin_scalar), edge(-1, to_end_arr_given, to_end_scalar)
    return g.concat([*before, diff(g, raveled(g, input1)), *after], 0)
