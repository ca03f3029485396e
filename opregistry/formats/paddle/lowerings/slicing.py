"""Reading and writing slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opregistry.errors import Error
from opregistry.formats.paddle import arrays
from opregistry.formats.paddle.common import indices, is_number
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.creation import Numbers, constant
from opregistry.formats.paddle.lowerings.indexing import scatter_rows
from opregistry.formats.paddle.operands import Sizes
from opregistry.formats.paddle.releases import Behaviour, Undecided
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value, checks
from opregistry.graph.builder import BEFORE_START, END

_BOUNDS = "StartsTensorList=starts StartsTensor=starts EndsTensorList=ends EndsTensor=ends"
# Paddle's Python side writes this, or a larger number, for an end that was left out.
_OPEN = 2**31 - 1


def _sliced(g: Builder, x: Value, bounds: Sequence[tuple[int, Size, Size, Size]]) -> Value:
    """`bounds` holds an axis, a start, an end and a step for each sliced axis."""
    kept = [
        (axis, start, END if isinstance(end, int) and end >= _OPEN else end, step)
        for axis, start, end, step in bounds
        if not (is_number(start, 0) and is_number(step, 1) and isinstance(end, int) and end >= _OPEN)
    ]
    if not kept:
        return x
    axes, starts, ends, steps = map(list, zip(*kept, strict=True))
    unit = all(is_number(step, 1) for step in steps)
    return g.Slice(x, g.vector(starts), g.vector(ends), axes, None if unit else g.vector(steps))


def _bounds(g: Builder, x: Value, axes: Ints, *columns: Sizes) -> list[Any]:
    if any(len(column) != len(axes) for column in columns):
        raise Error(f"the axes {list(axes)} do not each have one start, one end and one step")
    return list(zip((g.axis(x, axis) for axis in axes), *columns, strict=True))


def _read(g: Builder, x: Value, bounds: list[Any], decrease_axis: Ints) -> Value:
    dropped = {g.axis(x, axis) for axis in decrease_axis}
    picked = {axis: start for axis, start, _, _ in bounds if axis in dropped}
    x = _sliced(g, x, [each for each in bounds if each[0] not in dropped])
    for axis in sorted(dropped, reverse=True):
        x = g.Gather(x, picked[axis], axis=axis) if axis in picked else g.squeeze(x, [axis])
    return x


@op("slice", f"slice {_BOUNDS}", onnx="Slice, Gather", torch="x[a:b]", ignore=["infer_flags"])
def slice_(
    g: Builder, input: Value, *, axes: Ints, starts: Sizes = (), ends: Sizes = (), decrease_axis: Ints = ()
) -> Any:
    """The bounds are clamped, and the axes in decrease_axis are dropped."""
    if isinstance(array := input, arrays.TensorArray):
        if len(starts) != 1 or len(ends) != 1:
            raise Error("a tensor array has one axis")
        return (
            arrays.read(g, array, starts[0]) if decrease_axis else arrays.sliced(g, array, starts[0], ends[0])
        )
    if input.rank == 0:
        input = g.unsqueeze(input, [0])
    return _read(g, input, _bounds(g, input, axes, starts, ends, (1,) * len(axes)), decrease_axis)


@op(
    "strided_slice",
    f"strided_slice {_BOUNDS} StridesTensorList=strides StridesTensor=strides",
    onnx="Slice",
    torch="x[a:b:c]",
    ignore=["infer_flags"],
)
def strided_slice(
    g: Builder,
    x: Value,
    *,
    axes: Ints,
    starts: Sizes = (),
    ends: Sizes = (),
    strides: Sizes = (),
    decrease_axis: Ints = (),
    behaviour: Behaviour,
) -> Value:
    """Before Paddle 3, going backwards, an end of -1 means "through the first element", which Paddle 2
    reaches with no other end. Paddle 1.8 counts backward strides from the end, and not from the start.
    Dropping every axis leaves the shape [1]."""
    if any(is_number(stride, 0) for stride in strides):
        raise Error("a stride must not be 0")
    bounds = _bounds(g, x, axes, starts, ends, strides)
    x, bounds = _in_onnx_terms(
        g, _without_stray_memory(g, x, bounds, behaviour), bounds, behaviour, reads=True
    )
    for index, (axis, start, end, step) in enumerate(bounds):
        may_skip = (isinstance(step, Value) or step < -1) and axis not in decrease_axis
        if may_skip and behaviour.backward_slice_counts_from_end:
            step = g.cast(step, DType.INT64)
            x = _sliced(g, x, [(axis, start, end, g.Sign(step))])
            skipped = g.Where(step < 0, (g.size(x, axis) - 1) % g.Abs(step), 0)
            bounds[index] = axis, skipped, END, g.Abs(step)
    result = _read(g, x, bounds, decrease_axis)
    return g.unsqueeze(result, [0]) if decrease_axis and result.rank == 0 else result


def _without_stray_memory(g: Builder, x: Value, bounds: list[Any], behaviour: Behaviour) -> Value:
    """Paddle 2.2 does not clamp a bound that lies before the first element, so that is an error."""
    for axis, start, end, _ in bounds:
        if all(isinstance(each, int) and each >= -1 for each in (start, end)):
            continue
        try:
            if not behaviour.slice_before_start_reads_stray_memory:
                return x
            message = "Paddle 2.2 reads stray memory for this bound; give 2.1 or 2.3 as era= or --era"
        except Undecided as undecided:
            message = str(undecided)
        x = checks.require(g, x, g.Min(g.cast(start, DType.INT64), end) >= -g.size(x, axis), message)
    return x


def _in_onnx_terms(
    g: Builder, x: Value, bounds: list[Any], behaviour: Behaviour, reads: bool
) -> tuple[Value, list[Any]]:
    """`x`, and the bounds with which Slice covers what this release does."""
    result = []
    for axis, start, end, step in bounds:
        size = g.size(x, axis)
        if isinstance(step, Value) or step < 0:
            try:
                is_python = behaviour.backward_slice_has_python_bounds
                may_be_clamped = reads and (isinstance(end, Value) or end < -1)
                can_miss_first = may_be_clamped and behaviour.backward_slice_can_miss_first_element
            except Undecided as undecided:
                # All releases agree on bounds that lie inside the axis.
                first, last, stride = (g.cast(each, DType.INT64) for each in (start, end, step))
                agreed = (stride > 0) | ((first >= -size) & (last >= -size) & ~g.Equal(last, -1))
                x, is_python, can_miss_first = checks.require(g, x, agreed, str(undecided)), True, False
            if not is_python:
                end = _backward_end(g, end, step, size if can_miss_first else None)
            # Like ONNX, the older releases move a start before the first element onto it.
            end = g.python_stop(size, start if is_python else 0, end, step)
        result.append((axis, start, end, step))
    return x, result


def _backward_end(g: Builder, end: Size, step: Size, size: Size | None) -> Size:
    """With a `size`, an end before the first element becomes that element."""
    if isinstance(step, int) and step > 0:
        return end
    if isinstance(step, int) and isinstance(end, int) and (end >= -1 or not isinstance(size, Value)):
        return BEFORE_START if end == -1 else max(end, -size) if isinstance(size, int) else end
    end, step = g.cast(end, DType.INT64), g.cast(step, DType.INT64)
    clamped = end if size is None else g.Max(end, -size)
    return g.Where(g.Equal(end, -1) & (step < 0), BEFORE_START, clamped)


@op(
    "set_value, set_value_with_tensor values=tensor",
    "set_value ValueTensor=tensor",
    onnx="ScatterElements",
    torch="x[a:b:c] = value",
    ignore=["dtype"],
)
def set_value(
    g: Builder,
    x: Value,
    tensor: Value | None,
    *,
    axes: Ints,
    starts: Sizes = (),
    ends: Sizes = (),
    steps: Sizes = (),
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
    values: Numbers = (),
    bool_values: Ints = (),
    fp16_values: Floats = (),
    fp32_values: Floats = (),
    fp64_values: Floats = (),
    int32_values: Ints = (),
    int64_values: Ints = (),
    behaviour: Behaviour,
) -> Value:
    """Before Paddle 3, going backwards, an end of -1 means "through the first element"."""
    if tensor is None:
        spellings = (values, bool_values, fp16_values, fp32_values, fp64_values, int32_values, int64_values)
        tensor = constant(g, shape, x.dtype, *spellings)
    listed = _bounds(g, x, axes, starts, ends, steps or (1,) * len(axes))
    x, listed = _in_onnx_terms(g, x, listed, behaviour, reads=False)
    by_axis = {axis: rest for axis, *rest in listed}
    tensor = g.cast(tensor, x.dtype)
    if len(by_axis) == 1 and not none_axes:
        [(axis, bounds)] = by_axis.items()
        line = _positions(g, g.size(x, axis), bounds, dropped=bool(decrease_axes))
        sizes = g.sizes(x)
        sizes[axis : axis + 1] = g.sizes(line)
        filled = g.unsqueeze(g.Expand(tensor, g.vector(sizes)), [] if line.rank else [axis])
        return scatter_rows(g, x, g.reshape(line, [g.count(line)]), filled, add=False, axis=axis)
    places = g.const(0)
    for axis, size in enumerate(g.sizes(x)):
        line = _positions(g, size, by_axis.get(axis, (0, END, 1)), dropped=axis in decrease_axes)
        places = g.unsqueeze(places, [-1] * line.rank) * size + line
    # The position of a new axis counts the dropped axes before it.
    places = g.unsqueeze(places, _new_axes([min(axis, x.rank) for axis in none_axes], decrease_axes))
    filled = g.Expand(tensor, g.Shape(places))
    flat = [g.count(places)]
    written = g.ScatterElements(g.reshape(x, [g.count(x)]), g.reshape(places, flat), g.reshape(filled, flat))
    return g.reshape(written, g.Shape(x))


def _positions(g: Builder, size: Size, bounds: Sequence[Size], dropped: bool) -> Value:
    """Those that a slice covers along one axis: 0-d if the axis is dropped."""
    start, end, step = bounds
    line = indices(g, size)
    return g.Gather(line, start) if dropped else _sliced(g, line, [(0, start, end, step)])


def _new_axes(none_axes: Sequence[int], decrease_axes: Ints) -> list[int]:
    return [
        axis + earlier - sum(dropped < axis for dropped in decrease_axes)
        for earlier, axis in enumerate(sorted(none_axes))
    ]
