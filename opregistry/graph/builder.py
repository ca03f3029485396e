"""The object that lowerings write with: the node writer, and short forms for what they all need."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opregistry import catalog
from opregistry.errors import Error, UnsupportedError
from opregistry.graph import apply
from opregistry.graph.node_writer import NodeWriter
from opregistry.graph.value import DType, Size, Value

# Slice bounds that mean "to the end", going forwards and going backwards.
END = 2**63 - 1
BEFORE_START = -(2**63)


class Builder(NodeWriter):
    def apply(self, qualified_name: str, /, *inputs: Any, **attributes: Any) -> Any:
        """Another legacy operator, as a core node or through its own lowering, whichever the target takes."""
        outer_count, self.output_count = self.output_count, None
        results = apply.apply(self, catalog.resolve(qualified_name), inputs, attributes)
        self.output_count = outer_count
        return results[0] if len(results) == 1 else results

    def Gather(self, x: Any, indices: Any, axis: int | None = None) -> Value:
        """Of a row of strings onnxruntime copies only the first, so strings are picked one by one."""
        if isinstance(x, Value) and x.dtype == DType.STRING and x.rank > 1:
            places = self.reshape(self.Range(0, self.count(x), 1), self.Shape(x))
            return self.op("Gather", self.reshape(x, [-1]), self.Gather(places, indices, axis))
        return self.op("Gather", x, indices, axis=axis)

    def axis(self, x: Value, axis: int, extra: int = 0) -> int:
        """`axis` counted from the front. `extra` is the number of axes about to be added."""
        rank = x.rank + extra
        if not -rank <= axis < rank:
            raise Error(f"axis {axis} is out of range for {x}")
        return axis % rank

    def size(self, x: Value, axis: int) -> Size:
        axis = self.axis(x, axis)
        known = x.shape[axis]
        return known if isinstance(known, int) else self.Gather(self.Shape(x), axis)

    def sizes(self, x: Value) -> list[Size]:
        shape = self.Shape(x)
        return [dim if isinstance(dim, int) else self.Gather(shape, axis) for axis, dim in enumerate(x.shape)]

    def count(self, x: Value, axes: Iterable[int] | None = None) -> Size:
        """The number of elements, or of those along `axes`."""
        sizes = self.sizes(x)
        chosen = sizes if axes is None else [sizes[self.axis(x, axis)] for axis in axes]
        product: Size = math.prod(size for size in chosen if isinstance(size, int))
        for size in chosen:
            if isinstance(size, Value):
                product = size if isinstance(product, int) and product == 1 else product * size
        return product

    def static_size(self, x: Value, axis: int) -> int:
        """The size as a number. If it is free, the input sizes behind it get pinned, so prefer `size`."""
        return self._numbers([x.shape[self.axis(x, axis)]])[0]

    def static_ints(self, x: Value) -> tuple[int, ...]:
        """The contents of an operand that stands for an attribute, such as an axis."""
        if x.items is not None:
            return self._numbers(x.items)
        return tuple(int(item) for item in self.static_value(x).reshape(-1))

    def static_value(self, x: Value) -> np.ndarray:
        """The contents of a constant or of a weight."""
        if x.inner.const_value is None:
            raise UnsupportedError(f"the operand {x.inner.name} must be a constant")
        return x.inner.const_value.numpy()

    def cast(self, x: Any, dtype: DType) -> Value:
        if not isinstance(x, Value):
            return self.const(x, dtype)
        return x if x.dtype == dtype else self.Cast(x, to=dtype)

    def widened(self, x: Value) -> Value:
        """Half types as float32, for sums and for constants that they cannot hold."""
        return self.cast(x, DType.FLOAT) if x.dtype in (DType.FLOAT16, DType.BFLOAT16) else x

    def full(self, shape: Sequence[Size] | Value, fill: Any, dtype: DType) -> Value:
        return self.Expand(self.cast(fill, dtype), shape if isinstance(shape, Value) else self.vector(shape))

    def full_like(self, x: Value, fill: Any, dtype: DType | None = None) -> Value:
        return self.full(self.Shape(x), fill, dtype or x.dtype)

    def reshape(self, x: Value, shape: Sequence[Size] | Value) -> Value:
        """NumPy's rule: 0 is a size, and -1 is inferred."""
        target = shape if isinstance(shape, Value) else self.vector(shape)
        if x.dims is not None and target.items == x.dims:
            return x
        # Few runtimes know allowzero, so it is set only where a size could be 0.
        fixed = target.const is not None and bool(target.const.all())
        return self.Reshape(x, target, allowzero=None if fixed else 1)

    def flatten(self, x: Value, axis: int = 1) -> Value:
        """A matrix whose rows span the axes before `axis`."""
        return x if (x.rank, axis) == (2, 1) else self.Flatten(x, axis=axis)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = [self.axis(x, axis) for axis in order]
        return x if order == list(range(x.rank)) else self.Transpose(x, perm=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(self.axis(x, destination), order.pop(self.axis(x, source)))
        return self.transpose(x, order)

    def unsqueeze(self, x: Value, axes: Iterable[int]) -> Value:
        return self.Unsqueeze(x, listed) if (listed := list(axes)) else x

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        return self.Squeeze(x, listed) if (listed := list(axes)) else x

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A 1-D value, shaped to broadcast along one axis of a tensor of this rank."""
        return self.unsqueeze(vector, range(1, rank - axis % rank))

    def slice(self, x: Value, axis: int, start: Size = 0, stop: Size = END, step: int = 1) -> Value:
        return self.Slice(x, [start], [stop], [self.axis(x, axis)], None if step == 1 else [step])

    def python_stop(self, size: Size, start: Size, stop: Size, step: Size) -> Size:
        """The stop with which Slice agrees with Python. Going backwards, ONNX moves a start before the first
        element onto it, and onnxruntime reads the greatest int32 as "no stop". Python finds nothing."""
        if isinstance(step, int) and step > 0:
            return stop
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            if isinstance(size, int):
                return -1 if start < -size or stop >= size else stop
            if start >= -1:
                return -1 if stop >= 2**31 - 1 else stop
        start, stop, step = (self.cast(each, DType.INT64) for each in (start, stop, step))
        return self.Where((step < 0) & ((start < -size) | (stop >= size)), -1, stop)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def split(self, x: Value, parts: int | Sequence[Size], axis: int) -> list[Value]:
        """Into a number of equal parts, or into parts of these sizes."""
        if isinstance(parts, int):
            return self.ops("Split", parts, x, axis=axis)
        return self.ops("Split", len(parts), x, list(parts), axis=axis)

    def reduce(
        self, op_type: str, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False
    ) -> Value:
        """None is every axis. No axes at all leave `x` as it is, where ONNX would reduce them all.

        The maximum or minimum of a NaN is NaN. `g.ReduceMax` is cheaper, where none can occur.
        """
        listed = list(range(x.rank)) if axes is None else [self.axis(x, axis) for axis in axes]
        if not listed:
            return x
        if x.dtype in (DType.INT8, DType.UINT8) and op_type not in ("ReduceMax", "ReduceMin"):
            # ONNX has no arithmetic reductions of bytes.
            return self.cast(self.reduce(op_type, self.cast(x, DType.INT32), listed, keepdims), x.dtype)
        if op_type == "ReduceSum":
            return self.ReduceSum(x, listed, keepdims=keepdims)
        result = self.op(op_type, x, axes=listed, keepdims=keepdims)
        may_hold_nan = x.is_float and (x.const is None or np.isnan(x.const).any())
        if op_type in ("ReduceMax", "ReduceMin") and may_hold_nan and self.target.runtime == "onnx":
            # ONNX runtimes keep a NaN only in some positions. Magnitudes sum to NaN only if there is one.
            total = self.ReduceSum(self.Abs(x), listed, keepdims=keepdims)
            return self.Where(self.IsNaN(total), total, result)
        return result

    def sum(self, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("ReduceSum", x, axes, keepdims)

    def mean(self, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("ReduceMean", x, axes, keepdims)

    def max(self, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("ReduceMax", x, axes, keepdims)

    def min(self, x: Value, axes: Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("ReduceMin", x, axes, keepdims)
