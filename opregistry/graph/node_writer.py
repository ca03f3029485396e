"""Appends nodes to a graph, and infers their outputs as it goes."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import bounds, inference
from opregistry.graph.symbols import SizeNeeded, Symbols
from opregistry.graph.target import OPSET, Target
from opregistry.graph.value import Dim, DType, Value, dtype_name
from opregistry.io import limits


class NodeWriter:
    """`g.Relu(x)` adds the standard ONNX node of that name, with attributes as keywords.

    An input may be a number, a list or an array, which takes the type that the operator calls for.
    A list may mix numbers with 0-d values.
    """

    def __init__(self, target: Target, reserved_names: Iterable[str] = ()) -> None:
        self.target = target
        self.symbols = Symbols()
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []
        # The legacy node being lowered: new nodes are named after it.
        self.prefix = "node"
        # How many outputs that node has in its graph. None in a direct call.
        self.output_count: int | None = None
        # Those of subgraphs that were traced and dropped count too.
        self._nodes_made = 0
        # How many loops enclose what is being written.
        self.loop_depth = 0
        self._taken = set(reserved_names)
        self._next_suffix: Counter[str] = Counter()
        self._small_constants: dict[tuple[Any, ...], Value] = {}
        # For the result of a cast that loses nothing, the same numbers in the types that they had before.
        self._uncast: dict[ir.Value, dict[DType, Value]] = {}

    @property
    def differentiable(self) -> bool:
        """Whether the graph will be trained, and so must keep what only gradients need."""
        return self.target.runtime == "torch" and not self.target.serves

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def op(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(self, op_type: str, outputs: int, /, *inputs: Any, **attributes: Any) -> list[Value]:
        """A standard node with several outputs. An attribute of None is left out."""
        return self.at_opset(OPSET, op_type, outputs, inputs, attributes)

    def at_opset(
        self, opset: int, op_type: str, outputs: int, inputs: Sequence[Any], attributes: dict[str, Any]
    ) -> list[Value]:
        """Another opset than the builder's is for the nodes of a newer ONNX file, which keeps its own."""
        limits.check_parts(outputs, "outputs")
        schema = onnx.defs.get_schema(op_type, opset)
        values = self._operands(schema, inputs)
        attributes = {name: value for name, value in attributes.items() if value is not None}
        typed = [standard_attribute(schema, name, value) for name, value in attributes.items()]
        proto = inference.node_proto(op_type, values, typed, outputs)
        types = inference.output_types(schema, proto, values, self.symbols)
        if (folded := inference.fold(proto, values, types, opset)) is not None:
            return [self._folded(array, op_type, values[0]) for array in folded]

        dtype, sizes = types[0]
        source = values[0] if op_type == "Cast" else None
        earlier = {} if source is None else self._uncast.get(source.inner, {})
        if dtype in earlier:
            # onnxruntime removes such a round trip itself, and forgets the subgraphs that read its result.
            return [earlier[dtype]]
        items = None
        if dtype in (DType.INT64, DType.INT32) and sizes is not None and len(sizes) <= 1:
            items = inference.size_items(op_type, values, attributes, self.symbols)
        if items is not None and all(isinstance(item, int) for item in items):
            return [self.const(items if sizes else items[0], dtype)]
        results = self.node("", op_type, values, typed, types)
        results[0].items = items
        if source is not None and _is_wider(dtype, source.dtype):
            self._uncast[results[0].inner] = earlier | {source.dtype: source}
        return results

    def node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        attributes: Sequence[ir.Attr],
        types: Sequence[tuple[DType, Sequence[Dim | None] | None]],
    ) -> list[Value]:
        """Any node, with the output types that the caller declares. A size of None is a new one."""
        self._nodes_made += 1
        limits.check_nodes(self._nodes_made)
        name = self.unique(f"{self.prefix}/{op_type}")
        sources = {
            dim
            for value in inputs
            if value is not None
            for dim in (*(value.dims or ()), *(value.items or ()))
        }
        outputs = []
        for index, (dtype, sizes) in enumerate(types):
            bounds.check_output(op_type, inputs, attributes, sizes)
            # A size that comes out unchanged, like the batch, is taken to have no part in the others.
            changed = [dim for dim in sources.difference(sizes or ()) if isinstance(dim, str)] or sources
            dims = (
                None
                if sizes is None
                else [self.symbols.derived(changed) if size is None else size for size in sizes]
            )
            outputs.append(self.placeholder(self.unique(f"{name}:{index}"), dtype, dims))
        inner = [None if value is None else value.inner for value in inputs]
        self.nodes.append(
            ir.Node(domain, op_type, inner, attributes, outputs=[out.inner for out in outputs], name=name)
        )
        return outputs

    def placeholder(self, name: str, dtype: DType, dims: Sequence[Dim] | None) -> Value:
        kind = None if dtype == DType.UNDEFINED else ir.TensorType(dtype)
        inner = ir.Value(name=name, type=kind, shape=None if dims is None else ir.Shape(dims))
        return Value(self, inner, dtype, None if dims is None else tuple(dims))

    def const(self, contents: Any, dtype: DType | None = None) -> Value:
        """Without `dtype`, Python floats become float32 and Python ints int64."""
        if dtype in (DType.STRING, DType.UNDEFINED):
            raise Error(f"it needs a tensor of numbers, not of the type {dtype_name(dtype)}")
        array = np.asarray(contents)
        if array.dtype.hasobject and any(isinstance(each, int) for each in array.flat):
            raise Error("it is too large: it computes an integer past the limit of 64 bits")
        if dtype is None and array.dtype == np.float64 and not isinstance(contents, np.ndarray | np.generic):
            dtype = DType.FLOAT if array.size else DType.INT64
        with np.errstate(all="ignore"):
            array = array if dtype is None else array.astype(dtype.numpy(), copy=False)
        if array.size > inference.SMALL or array.dtype.hasobject:
            return self.stored(self.unique(f"{self.prefix}/constant"), array, foldable=True)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._small_constants:
            self._small_constants[key] = self.stored(self.unique("constant"), array, foldable=True)
        return self._small_constants[key]

    def stored(self, name: str, array: np.ndarray, foldable: bool) -> Value:
        value = self.placeholder(name, DType.from_numpy(array.dtype), array.shape)
        value.inner.const_value = tensor_of(array, name)
        self.constants.append(value.inner)
        if foldable:
            value.const = array
            if (
                value.dtype in (DType.INT64, DType.INT32)
                and array.ndim <= 1
                and array.size <= inference.SMALL
            ):
                value.items = tuple(array.reshape(-1).tolist())
        return value

    def vector(self, entries: Iterable[Any], dtype: DType = DType.INT64) -> Value:
        """A 1-D tensor made of numbers, 0-d values and 1-D values."""
        parts: list[Any] = []
        for entry in entries:
            if isinstance(entry, Value):
                entry = entry if entry.dtype == dtype else self.Cast(entry, to=dtype)
                parts.append(entry if entry.rank else self.Unsqueeze(entry, [0]))
            elif parts and isinstance(parts[-1], list):
                parts[-1].append(entry)
            else:
                parts.append([entry])
        values = [part if isinstance(part, Value) else self.const(part, dtype) for part in parts or [[]]]
        return values[0] if len(values) == 1 else self.Concat(*values, axis=0)

    def subgraph(
        self, body: Callable[..., Sequence[Value]], inputs: Sequence[tuple[DType, Sequence[Dim] | None]] = ()
    ) -> tuple[ir.Graph, list[Value]]:
        """Records what `body` builds from new inputs of these types. Returns the graph and its outputs."""
        arguments = [self.placeholder(self.unique(f"{self.prefix}/argument"), *each) for each in inputs]
        outer, self.nodes = self.nodes, []
        try:
            outputs = self.distinct(body(*arguments))
            name = self.unique(f"{self.prefix}/body")
            return ir.Graph(
                [a.inner for a in arguments], [o.inner for o in outputs], nodes=self.nodes, name=name
            ), outputs
        finally:
            self.nodes = outer

    def distinct(self, values: Iterable[Value]) -> list[Value]:
        """ONNX wants each output of a graph to be made by a node of that graph, and listed once."""
        own = {id(node) for node in self.nodes}
        results: list[Value] = []
        for value in values:
            if id(value.inner.producer()) not in own or any(value.inner is other.inner for other in results):
                [value] = self.node("", "Identity", [value], [], [(value.dtype, value.dims)])
            results.append(value)
        return results

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._next_suffix[stem] += 1
            name = f"{stem}_{self._next_suffix[stem]}"
        self._taken.add(name)
        return name

    def static_shape(self, x: Value) -> tuple[int, ...]:
        return self._numbers(x.shape)

    def _numbers(self, dims: Sequence[Dim]) -> tuple[int, ...]:
        if all(isinstance(dim, int) for dim in dims):
            return cast(tuple[int, ...], tuple(dims))
        if axes := self.symbols.origins(dims):
            raise SizeNeeded(axes)
        raise UnsupportedError("it needs a size that depends on the data")

    def _folded(self, array: np.ndarray, op_type: str, operand: Value | None) -> Value:
        """What is folded from a weight is named after it: `w/Transpose`, or `w/` for the same numbers."""
        if operand is None or not operand.stands_for or not operand.is_float:
            return self.const(array)
        same = op_type in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
        stem = operand.stands_for if same else f"{operand.stands_for}/{op_type}"
        value = self.stored(self.unique(stem + "/" * same), array, foldable=True)
        value.stands_for = stem
        return value

    def _operands(self, schema: onnx.defs.OpSchema, inputs: Sequence[Any]) -> list[Value | None]:
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(inputs))]
        pairs = list(zip(formals, inputs, strict=True))
        bound = {formal.type_str: value.dtype for formal, value in pairs if isinstance(value, Value)}
        return [
            self._operand(value, bound.get(formal.type_str) or _FIXED_TYPES.get(formal.type_str))
            for formal, value in pairs
        ]

    def _operand(self, value: Any, dtype: DType | None) -> Value | None:
        if value is None or isinstance(value, Value):
            return value
        if isinstance(value, list | tuple) and any(isinstance(entry, Value) for entry in value):
            return self.vector(value, dtype or DType.INT64)
        if dtype is not None and dtype.is_integer() and isinstance(value, float) and not value.is_integer():
            raise Error(f"{value} cannot be combined with a tensor of {dtype_name(dtype)}")
        return self.const(value, dtype)


_FIXED_TYPES = {"tensor(int64)": DType.INT64, "tensor(int32)": DType.INT32, "tensor(float)": DType.FLOAT}


def _is_wider(new: DType, old: DType) -> bool:
    wide, narrow = new.numpy(), old.numpy()
    is_larger = narrow.kind == "b" or wide.itemsize > narrow.itemsize
    return wide.kind in "iuf" and narrow.kind in "biuf" and is_larger and np.can_cast(narrow, wide)


def tensor_of(array: np.ndarray, name: str) -> ir.TensorProtocol:
    """An array of objects holds strings."""
    if not array.dtype.hasobject:
        return ir.Tensor(array, name=name)
    return _Strings(onnx.numpy_helper.from_array(array, name))


class _Strings(ir.serde.TensorProtoTensor):
    def numpy(self) -> np.ndarray:
        return onnx.numpy_helper.to_array(self.raw)


def standard_attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> ir.Attr:
    kind = ir.AttributeType(int(cast(Any, schema.attributes[name].type)))
    if kind == ir.AttributeType.TYPE_PROTO:
        return ir.serde.deserialize_attribute(onnx.helper.make_attribute(name, value))
    if kind == ir.AttributeType.TENSOR:
        array = np.asarray(value)
        strings = array.dtype.kind in "OSU"
        return ir.AttrTensor(
            name, ir.from_proto(onnx.numpy_helper.from_array(array)) if strings else ir.Tensor(array)
        )
    convert = _CONVERTERS.get(kind.name.removesuffix("S"), lambda same: same)
    return ir.Attr(name, kind, tuple(map(convert, value)) if kind.name.endswith("S") else convert(value))


_CONVERTERS: dict[str, Callable[[Any], Any]] = {"INT": int, "FLOAT": float, "STRING": str}


def attribute(name: str, value: Any) -> ir.Attr:
    """An attribute of a node that has no ONNX schema, typed by its Python value."""
    if isinstance(value, np.ndarray):
        return ir.AttrTensor(name, ir.Tensor(value))
    if isinstance(value, list | tuple) and any(isinstance(item, float) for item in value):
        return ir.AttrFloat32s(name, [float(item) for item in value])
    if isinstance(value, list | tuple) and not value:
        return ir.AttrInt64s(name, [])
    return ir.convenience.convert_attribute(
        name, int(value) if isinstance(value, numbers.Integral) else value
    )
