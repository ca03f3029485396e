"""Operators that join, repeat, broadcast or pad tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import along_or_raveled, raveled, require_some
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.binary import promoted
from opregistry.formats.mxnet.lowerings.reshaping import at_least
from opregistry.graph import Builder, Ints, Size, Value
from opregistry.io import limits


@mxnet.op("Concat", "_rnn_param_concat", onnx="Concat", torch="torch.cat")
def concat(g: Builder, *data: Value, dim: int | None = 1, num_args: int | None = None) -> Value:
    """The axis defaults to 1. In MXNet 2, None joins the flattened inputs."""
    return concatenate(g, *data, axis=dim, num_args=num_args)


@mxnet.op("_npi_concatenate", onnx="Concat", torch="torch.cat")
def concatenate(
    g: Builder,
    *data: Value,
    axis: int | None = 0,
    dim: int | Literal["axis"] | None = "axis",
    num_args: int | None = None,
) -> Value:
    """The axis is called dim in some versions. None joins the flattened inputs."""
    require_some(data, num_args)
    parts = [along_or_raveled(g, each, axis if dim == "axis" else dim) for each in promoted(g, *data)]
    return g.concat([part for part, _ in parts], parts[0][1])


@mxnet.op("stack", "_npi_stack", onnx="Unsqueeze, Concat", torch="torch.stack")
def stack(g: Builder, *data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    require_some(data, num_args)
    return g.stack(data, g.axis(data[0], axis, extra=1))


def _declare_stack(name: str, rank: int, axis: int) -> None:
    @mxnet.op(f"_npi_{name}", onnx="Concat", torch=f"torch.{name}", ignore=["dim"])
    def lowering(g: Builder, *data: Value, num_args: int | None = None) -> Value:
        require_some(data, num_args)
        if name == "column_stack":
            data = tuple(g.reshape(each, [-1, 1]) if each.rank < 2 else each for each in data)
        parts = [at_least(g, each, rank) for each in data]
        return g.concat(parts, min(axis, parts[0].rank - 1))


_declare_stack("vstack", 2, 0)
_declare_stack("hstack", 1, 1)
_declare_stack("column_stack", 2, 1)
_declare_stack("dstack", 3, 2)


@mxnet.op("tile", onnx="Tile", torch="torch.tile")
def tile(g: Builder, data: Value, *, reps: Ints) -> Value:
    if min(reps, default=0) < 0:
        raise Error(f"reps must not be negative, got {reps}")
    x = g.unsqueeze(data, range(len(reps) - data.rank))
    return x if set(reps) <= {1} else g.Tile(x, [1] * (x.rank - len(reps)) + list(reps))


@mxnet.op("repeat", onnx="Unsqueeze, Tile, Reshape", torch="torch.repeat_interleave")
def repeat(g: Builder, data: Value, *, repeats: int, axis: int | None = None) -> Value:
    """Each element is repeated in place. With no axis the result is flat."""
    if repeats < 0:
        raise Error(f"repeats must not be negative, got {repeats}")
    x, axis = along_or_raveled(g, data, axis)
    if repeats == 1:
        return x
    copies = g.Tile(g.unsqueeze(x, [axis + 1]), [repeats if i == axis + 1 else 1 for i in range(x.rank + 1)])
    return g.reshape(copies, [size * repeats if i == axis else size for i, size in enumerate(g.sizes(x))])


@mxnet.op("_npi_repeats", onnx="Gather", torch="torch.repeat_interleave")
def repeat_each(g: Builder, data: Value, *, repeats: Ints, axis: int | None = None) -> Value:
    """An operator of MXNet 2, with a count for each element."""
    if len(repeats) == 1:
        return repeat(g, data, repeats=repeats[0], axis=axis)
    x, axis = along_or_raveled(g, data, axis)
    if axis:
        raise UnsupportedError(
            "MXNet misplaces the elements unless axis is 0, as its Python function made it"
        )
    if len(repeats) != g.static_size(x, axis) or min(repeats, default=0) < 0 or sum(repeats) > 1 << 24:
        raise Error(f"repeats {repeats} does not fit {x}")
    return g.Gather(x, [index for index, count in enumerate(repeats) for _ in range(count)], axis=axis)


def _expanded(g: Builder, x: Value, sizes: Mapping[int, Size]) -> Value:
    return g.Expand(x, g.vector(sizes.get(axis, 1) for axis in range(x.rank))) if sizes else x


@mxnet.op("broadcast_to", onnx="Expand", torch="torch.broadcast_to")
def broadcast_to(g: Builder, data: Value, *, shape: Ints = ()) -> Value:
    """A size of 0 keeps the input's."""
    if len(shape) != data.rank or min(shape, default=0) < 0:
        raise Error(f"the shape {shape} does not fit {data}")
    return _expanded(g, data, {axis: size for axis, size in enumerate(shape) if size})


@mxnet.op("_npi_broadcast_to", onnx="Expand", torch="torch.broadcast_to")
def numpy_broadcast_to(g: Builder, array: Value, *, shape: Ints = ()) -> Value:
    """A size of -2 keeps the input's."""
    if len(shape) < array.rank or any(size < 0 and size != -2 for size in shape):
        raise Error(f"the shape {shape} does not fit {array}")
    return g.Expand(array, g.vector(1 if size == -2 else size for size in shape))


@mxnet.op("broadcast_axis", onnx="Expand", torch="torch.Tensor.expand")
def broadcast_axis(g: Builder, data: Value, *, axis: Ints = (), size: Ints = ()) -> Value:
    if len(axis) != len(size) or min(size, default=0) < 0:
        raise Error(f"axis {axis} and size {size} do not pair up")
    return _expanded(g, data, {g.axis(data, each): count for each, count in zip(axis, size, strict=True)})


@mxnet.op("broadcast_like", onnx="Shape, Expand", torch="torch.Tensor.expand_as")
def broadcast_like(
    g: Builder, lhs: Value, rhs: Value, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Value:
    if lhs_axes is None and rhs_axes is None:
        return g.Expand(lhs, g.Shape(rhs))
    if not lhs_axes or not rhs_axes or len(lhs_axes) != len(rhs_axes):
        raise Error(f"lhs_axes {lhs_axes} and rhs_axes {rhs_axes} do not pair up")
    return _expanded(
        g, lhs, {g.axis(lhs, a): g.size(rhs, b) for a, b in zip(lhs_axes, rhs_axes, strict=True)}
    )


@mxnet.op("Pad", onnx="Pad", torch="torch.nn.functional.pad")
def pad(
    g: Builder,
    data: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Value:
    """pad_width holds the amounts before and after each axis in turn, from the first axis on."""
    if len(pad_width) != 2 * data.rank or min(pad_width, default=0) < 0:
        raise Error(f"pad_width {pad_width} does not fit {data}")
    # onnxruntime merges a Pad of +0.0 into a MaxPool after it, whose own padding is not zeros.
    fill = g.const(constant_value or -0.0, data.dtype) if mode == "constant" else None
    return g.Pad(data, [*pad_width[::2], *pad_width[1::2]], fill, mode=mode) if any(pad_width) else data


@mxnet.op("_npi_pad", onnx="Pad", torch="torch.nn.functional.pad")
def numpy_pad(
    g: Builder,
    data: Value,
    *,
    pad_width: tuple[Ints, ...],
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant",
    constant_value: float = 0.0,
    constant_values: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Value:
    """MXNet 2 spells the fill constant_values."""
    amounts = tuple(amount for pair in pad_width for amount in pair)
    if mode == "constant" or mode == "edge":
        return pad(g, data, mode=mode, pad_width=amounts, constant_value=constant_value or constant_values)
    if len(amounts) != 2 * data.rank or min(amounts, default=0) < 0:
        raise Error(f"pad_width {pad_width} does not fit {data}")
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if not (before or after):
            continue
        if mode in ("maximum", "minimum"):
            extreme = g.reduce(f"Reduce{mode[:3].title()}", data, [axis], keepdims=True)
            first, last = ([_expanded(g, extreme, {axis: n})] if n else [] for n in (before, after))
            data = g.concat([*first, data, *last], axis)
        else:
            size = g.size(data, axis)
            period = g.Max(size * 2 - (2 if mode == "reflect" else 0), 1)
            phase = g.Range(-before, size + after, 1) % period
            data = g.Gather(data, g.Min(phase, period - phase - int(mode == "symmetric")), axis=axis)
    return data


@mxnet.op("khatri_rao", onnx="Mul, Reshape", torch="torch.einsum")
def khatri_rao(g: Builder, *args: Value, num_args: int | None = None) -> Value:
    """The Kronecker product of each column."""
    require_some(args, num_args)
    result = args[0]
    for each in args[1:]:
        result = g.flatten(g.unsqueeze(result, [1]) * each, 2)
    return result


@mxnet.op("_npi_polyval", onnx="Mul, Add", torch="torch.addcmul")
def polyval(g: Builder, p: Value, x: Value) -> Value:
    """The highest power's coefficient comes first."""
    total = g.full_like(x, 0)
    for index in limits.steps(g.static_size(raveled(g, p), 0)):
        total = total * x + g.Gather(p, index)
    return total
