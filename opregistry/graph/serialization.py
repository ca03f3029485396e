"""From a lowered graph to the ONNX message."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph.legacy import DECLARED_TYPE
from opregistry.graph.symbols import is_derived

# Runtimes read smaller tensors while they infer shapes, so those stay in the message.
_SMALLEST_WEIGHT = 1024


def split_off_weights(model: ir.Model) -> tuple[onnx.ModelProto, dict[str, ir.TensorProtocol]]:
    """The message without its large initializers, and those by name."""
    stored = model.graph.initializers
    large = {
        name: tensor
        for name, value in stored.items()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and tensor.nbytes >= _SMALLEST_WEIGHT
    }
    detached = [stored.pop(name) for name in large]
    try:
        return to_proto(model), large
    finally:
        for value in detached:
            stored.add(value)


def stub(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """An initializer with no contents."""
    return onnx.TensorProto(name=name, data_type=int(tensor.dtype), dims=tensor.shape.numpy())


def external(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> onnx.TensorProto:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    for value, output in zip(model.graph.outputs, proto.graph.output, strict=True):
        if DECLARED_TYPE in value.meta:
            output.type.CopyFrom(value.meta[DECLARED_TYPE])
        elif not output.type.tensor_type.HasField("shape"):
            if (rank := _highest_rank(value)) is None:
                raise UnsupportedError(
                    f"The rank of the output {output.name!r} depends on the data, which ONNX cannot say."
                )
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(int(value.dtype or 0), [None] * rank))
    _tidy(proto.graph)
    return proto


def _highest_rank(value: ir.Value) -> int | None:
    """A branch that has nothing to give often leaves a dummy of low rank, which runtimes let through."""
    node = value.producer()
    if value.shape is not None or node is None:
        return None if value.shape is None else len(value.shape)
    if node.op_type == "If":
        sources = [each.as_graph().outputs[value.index() or 0] for each in node.attributes.values()]
    else:
        sources = [each for each in node.inputs if each is not None and node.op_type == "Identity"]
    return max((rank for each in sources if (rank := _highest_rank(each)) is not None), default=None)


def _tidy(graph: onnx.GraphProto) -> None:
    """Keeps the types that a runtime cannot infer, and drops the names that the builder made up."""
    custom = {name for node in graph.node if node.domain for name in node.output}
    kept = [info for info in graph.value_info if info.name in custom]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    for info in (*graph.input, *graph.output, *graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if is_derived(dim.dim_param):
                dim.ClearField("dim_param")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _tidy(attribute.g)
