"""Nodes that make tensors, or move their elements about."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.backends.torch.emitters.convolution import torch_pads
from opregistry.backends.torch.generator.operand import Number, Operand
from opregistry.backends.torch.generator.scope import Scope, emits, one_of
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    code,
    python_numbers,
    unless,
)
from opregistry.errors import UnsupportedError
from opregistry.graph import Ints


@emits("Identity")
def identity(s: Scope, x: Operand) -> Operand:
    return x


@emits("Constant")
def constant(s: Scope, **attributes: Any) -> Operand:
    [contents] = attributes.values()
    tensor = ir.Tensor(np.asarray(contents, s.result.dtype.numpy()))
    value = s.node.outputs[0]
    return s.operand(ir.Value(name=value.name, type=value.type, shape=tensor.shape, const_value=tensor))


def _sized(x: Operand, method: str, sizes: list[Number] | str) -> str:
    """Under torch.fx, a buffer takes a computed first size only within a tuple."""
    if isinstance(sizes, str):
        return call(f"{x}.{method}", sizes)
    bare = sizes and (not isinstance(sizes[0], str) or sizes[0].startswith(f"{x}.shape"))
    return call(f"{x}.{method}", *(sizes if bare else [tuple(sizes)]))


@emits("Reshape")
def reshape(s: Scope, x: Operand, shape: Operand, *, allowzero: int = 0) -> str:
    if allowzero:
        return _sized(x, "reshape", shape.listed())
    if shape.numbers is None or x.dims is None:
        return call("reshape_keeping_zeros", x, shape.listed())

    def resolved(axis: int, size: Number) -> Number:
        if axis >= x.rank or size == x.size(axis) or (isinstance(size, int) and size):
            return size
        return x.size(axis) if size == 0 else f"choose({size} != 0, {size}, {x.size(axis)})"

    return _sized(x, "reshape", [resolved(*each) for each in enumerate(shape.items())])


@emits("Flatten")
def flatten(s: Scope, x: Operand, *, axis: int = 1) -> str:
    axis += x.rank if axis < 0 else 0
    if axis == 0 or axis == x.rank:
        return f"{x}.flatten().unsqueeze({int(axis > 0)})"
    rows = f"{x}.flatten({axis})" if axis < x.rank - 1 else f"{x}"
    return rows if axis == 1 else f"{rows}.flatten(0, {axis - 1})"


@emits("Squeeze")
def squeeze(s: Scope, x: Operand, axes: Operand | None = None) -> str:
    listed = [] if axes is None else axes.items()
    return call(f"{x}.squeeze", *([tuple(listed)] if len(listed) > 1 else listed))


@emits("Unsqueeze")
def unsqueeze(s: Scope, x: Operand, axes: Operand) -> str:
    if axes.length == 1:
        return call(f"{x}.unsqueeze", axes.scalar())
    if (fixed := axes.fixed()) is None or x.dims is None:
        return call("unsqueeze_all", x, axes.listed())
    new = {axis % (x.rank + len(fixed)) for axis in fixed}
    return (
        f"{x}[{', '.join('None' if axis in new else ':' for axis in range(max(new) + 1))}]" if new else f"{x}"
    )


@emits("Transpose")
def transpose(s: Scope, x: Operand, *, perm: Ints = ()) -> str:
    order = perm or tuple(reversed(range(x.rank)))
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if len(moved) == 2:
        return f"{x}.T" if len(order) == 2 else call(f"{x}.transpose", *moved)
    return call(f"{x}.permute", *order) if moved else f"{x}"


@emits("Concat")
def concat(s: Scope, *parts: Operand, axis: int) -> str:
    return call("torch.cat", list(parts), dim=unless(0, axis))


@emits("Split")
def split(
    s: Scope, x: Operand, sizes: Operand | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[str]:
    count = len(s.node.outputs)
    if num_outputs:
        return s.unpack(call(f"{x}.chunk", count, dim=axis), count)
    if sizes is None:
        return s.unpack(
            call("split_evenly", x, count, axis)
            if isinstance(x.size(axis), str)
            else call(f"{x}.chunk", count, dim=axis),
            count,
        )
    return s.unpack(call(f"{x}.split", sizes.listed(), dim=axis), count)


def _filled(s: Scope, shape: Operand, fill: Number) -> Operand | str:
    listed = shape.listed()
    sizes = listed if isinstance(listed, str) else tuple(listed)
    dtype = s.result.dtype
    named = {0: "torch.zeros", 1: "torch.ones"}.get(fill)
    text = s.create(named, sizes, dtype=dtype) if named else s.create("torch.full", sizes, fill, dtype=dtype)
    if isinstance(fill, str) or (fixed := shape.fixed()) is None or min(fixed, default=0) < 0:
        return text
    # Knowing the contents, a layer can hold it as a frozen weight.
    name = s.let(text)
    return Operand(s.node.outputs[0], lambda: name, np.broadcast_to(np.asarray(fill, dtype.numpy()), fixed))


@emits("ConstantOfShape")
def constant_of_shape(s: Scope, shape: Operand, *, value: np.ndarray | None = None) -> Operand | str:
    return _filled(s, shape, 0 if value is None else python_numbers(value).item())


@emits("Expand")
def expand(s: Scope, x: Operand, shape: Operand) -> Operand | str:
    if x.numbers is not None and x.length == 1 and x.numbers.ndim <= (shape.length or 0):
        return _filled(s, shape, x.scalar())
    if shape.numbers is not None and x.dims is not None and x.rank <= len(sizes := shape.items()):
        own = (1,) * (len(sizes) - x.rank) + x.dims
        # ONNX broadcasts both ways, so a size of 1 keeps the tensor's own.
        pairs = list(zip(own, sizes, strict=True))
        if all(dim == 1 or isinstance(dim, int) or isinstance(size, int) for dim, size in pairs):
            kept = [
                size if dim == 1 else dim if isinstance(dim, int) else -1 if size == 1 else size
                for dim, size in pairs
            ]
            return _sized(x, "expand", kept)
    return call("broadcast_with", x, shape.listed())


@emits("Tile")
def tile(s: Scope, x: Operand, repeats: Operand) -> str:
    return _sized(x, "repeat", repeats.listed())


@emits("Range")
def range_(s: Scope, start: Operand, limit: Operand, delta: Operand) -> str:
    first, stop, step = start.scalar(), limit.scalar(), delta.scalar()
    if first == 0 and step == 1 and not start.is_float:
        return s.create(
            "torch.arange", stop if s.is_natural(stop) else f"max({code(stop)}, 0)", dtype=start.dtype
        )
    return s.create("arange", first, stop, step, dtype=start.dtype)


@emits("EyeLike")
def eye_like(s: Scope, x: Operand, *, dtype: int | None = None, k: int = 0) -> str:
    return f"torch.ones_like({x}, dtype={s.dtype(s.result.dtype)}).triu({k}).tril({k})"


@emits("Trilu")
def triangle(s: Scope, x: Operand, k: Operand | None = None, *, upper: int = 1) -> str:
    return call(f"{x}.{'triu' if upper else 'tril'}", *([] if k is None else [k.scalar()]))


@emits("Pad")
def pad(
    s: Scope,
    x: Operand,
    pads: Operand,
    value: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> str:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    listed = pads.items() if pads.length is not None else [f"{pads}[{i}].item()" for i in range(2 * x.rank)]
    if axes is not None:
        if (chosen := axes.fixed()) is None:
            raise UnsupportedError("its axes must be a constant")
        slots = [axis % x.rank + side for side in (0, x.rank) for axis in chosen]
        by_slot = dict(zip(slots, listed, strict=True))
        listed = [by_slot.get(slot, 0) for slot in range(2 * x.rank)]
    pairs = torch_pads(listed) if listed else ()
    if mode == "constant":
        fill = 0 if value is None or value.length == 0 else value.scalar_for(x)
        return call("F.pad", x, pairs, value=unless(0, fill))
    fixed, padded = pads.fixed(), len(pairs) // 2
    if (
        fixed is not None
        and min(fixed) >= 0
        and x.is_float
        and x.rank - 2 in (1, 2, 3)
        and padded <= x.rank - 2
        and mode != "wrap"
    ):
        spatial = pairs + (0, 0) * (x.rank - 2 - padded)
        return call("F.pad", x, spatial, mode=Quoted("replicate" if mode == "edge" else mode))
    return call("pad_from_inside", x, pairs, Quoted(mode))


@emits("DepthToSpace")
def depth_to_space(s: Scope, x: Operand, *, blocksize: int, mode: str = "DCR") -> str:
    if mode == "CRD":
        return f"F.pixel_shuffle({x}, {blocksize})"
    reordered = s.let(f"{x}.unflatten(1, ({blocksize**2}, -1)).transpose(1, 2).flatten(1, 2)")
    return f"F.pixel_shuffle({reordered}, {blocksize})"


@emits("SpaceToDepth")
def space_to_depth(s: Scope, x: Operand, *, blocksize: int) -> str:
    blocks = s.let(f"F.pixel_unshuffle({x}, {blocksize})")
    return f"{blocks}.unflatten(1, (-1, {blocksize**2})).transpose(1, 2).flatten(1, 2)"
