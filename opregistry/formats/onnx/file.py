"""Parses an ONNX file, and reads its tensors from it or from the files beside it."""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from opregistry.errors import FileError
from opregistry.graph.legacy import DECLARED_TYPE
from opregistry.io import archives
from opregistry.io.files import inside, read_bytes, refuse_impostor

# Marks a tensor whose contents were moved out of the message.
_HELD = "opregistry.held"
_FEWEST_HELD = 1 << 14
_PLAIN_TYPES = ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT32", "INT64")


@dataclass
class OnnxFile:
    proto: onnx.ModelProto
    # None for a model that was given as bytes.
    path: Path | None
    # Where its external data lies. None if that is not known.
    folder: Path | None
    data_files: list[Path] = field(default_factory=list)
    # For each mark: the contents, and the field that they came from.
    _held: dict[str, tuple[np.ndarray, str]] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.path or "The model")

    def hold_weights(self) -> None:
        """Moves the large weights into arrays, so that the message does not keep a second copy of them."""
        for tensor in self.proto.graph.initializer:
            source = "raw_data" if tensor.HasField("raw_data") else "float_data" if tensor.float_data else ""
            is_plain = any(tensor.data_type == getattr(tensor, name) for name in _PLAIN_TYPES)
            if source and is_plain and not tensor.external_data and math.prod(tensor.dims) >= _FEWEST_HELD:
                mark = secrets.token_hex(8)
                self._held[mark] = self.array(tensor), source
                tensor.ClearField(source)
                tensor.external_data.add(key=_HELD, value=mark)
        if self._held:
            # protobuf frees a field only with its whole message.
            self.proto = _copy(self.proto)

    def take_in_external_data(self) -> None:
        if self.external_tensors():
            self.proto = self._with_external_data()

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        if held := self._held_by(tensor):
            return held[0]
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_location == tensor.EXTERNAL:
                contents = self._external_bytes(tensor)
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=contents)
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise FileError(f"{self} is damaged at the tensor {tensor.name!r}: {error}.") from None

    def external_tensors(self) -> list[onnx.TensorProto]:
        return [tensor for tensor in _tensors(self.proto) if tensor.data_location == tensor.EXTERNAL]

    def locate(self, tensor: onnx.TensorProto) -> Path:
        """The file that holds an external tensor, which must lie inside the model's folder."""
        location = _external_entries(tensor).get("location", "")
        if (file := inside(self.folder or Path(), location, self.path)) is None:
            raise FileError(f"{self} keeps {tensor.name!r} in {location!r}, which is outside its folder.")
        return file

    def whole_proto(self) -> onnx.ModelProto:
        """A copy that holds all of its data."""
        copy = self._with_external_data()
        for tensor in copy.graph.initializer:
            if held := self._held_by(tensor):
                tensor.ClearField("external_data")
                if held[1] == "raw_data":
                    tensor.raw_data = held[0].tobytes()
                else:
                    tensor.float_data.extend(held[0].ravel().tolist())
        return copy

    def whole_model(self) -> ir.Model:
        """The same in onnx-ir, where it shares the arrays that are held."""
        proto = self._with_external_data()
        model = ir.from_proto(proto)
        for tensor in proto.graph.initializer:
            if held := self._held_by(tensor):
                model.graph.initializers[tensor.name].const_value = ir.Tensor(held[0], name=tensor.name)
        # onnxruntime takes an output whose shape the file leaves out.
        for value, declared in zip(model.graph.outputs, proto.graph.output, strict=True):
            if value.shape is None:
                value.meta[DECLARED_TYPE] = onnx.TypeProto.FromString(declared.type.SerializeToString())
        return model

    def _held_by(self, tensor: onnx.TensorProto) -> tuple[np.ndarray, str] | None:
        return self._held.get(_external_entries(tensor).get(_HELD, ""))

    def _with_external_data(self) -> onnx.ModelProto:
        copy = _copy(self.proto)
        for tensor in _tensors(copy):
            if tensor.data_location == tensor.EXTERNAL:
                tensor.CopyFrom(onnx.numpy_helper.from_array(self.array(tensor), tensor.name))
        return copy

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
        file = self.locate(tensor)
        if self.folder is None:
            raise FileError(f"{self} keeps {tensor.name!r} in {file}. Give the model's path, not its bytes.")
        if not file.is_file():
            raise FileError(f"{self} keeps {tensor.name!r} in {file}, which is missing.")
        if file not in self.data_files:
            if math.prod(tensor.dims):
                refuse_impostor(file)
            self.data_files.append(file)
        entries = _external_entries(tensor)
        item_size = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or math.prod(tensor.dims) * item_size
        if min(offset, length) < 0 or offset + length > file.stat().st_size:
            raise FileError(f"{file} is too short to hold the tensor {tensor.name!r}.")
        try:
            with file.open("rb") as stream:
                stream.seek(offset)
                return stream.read(length)
        except OSError as error:
            raise FileError(f"Cannot read {file}: {error.strerror}.") from None


def open_file(source: Path | bytes, folder: Path | None = None) -> OnnxFile:
    """`folder` holds the external data of a model that is given as bytes."""
    path = source if isinstance(source, Path) else None
    file = OnnxFile(onnx.ModelProto(), path, path.parent if path else folder)
    contents = read_bytes(source) if isinstance(source, Path) else source
    try:
        file.proto.ParseFromString(contents)
    except DecodeError:
        if archives.is_packed(contents):
            raise FileError(
                f"{file} is an archive or is compressed, and not an ONNX file. Unpack it."
            ) from None
        raise FileError(f"{file} is damaged or cut short, or is not an ONNX file.") from None
    del contents
    if not file.proto.graph.output:
        raise FileError(f"{file} is not an ONNX model: it has no graph with outputs.")
    if any(not 0 <= each.version < 2**31 for each in file.proto.opset_import):
        raise FileError(f"{file} is damaged: an opset's number is out of range.")
    _decode_names(file.proto)
    for tensor in file.external_tensors():
        file.locate(tensor)
    return file


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def _decode_names(message: Message) -> None:
    """protobuf gives bytes for text that is not UTF-8, as tools on Windows wrote it. Names stay distinct."""
    fields: Sequence[tuple[Any, Any]]
    if isinstance(message, onnx.TensorProto):
        fields = [
            (message.DESCRIPTOR.fields_by_name["name"], message.name)
        ]  # listing all would copy the data
    else:
        fields = message.ListFields()
    for descriptor, value in fields:
        if descriptor.type == descriptor.TYPE_MESSAGE:
            children: Any = [value] if isinstance(value, Message) else value
            for inner in children:
                _decode_names(inner)
        elif descriptor.type == descriptor.TYPE_STRING and isinstance(value, bytes):
            setattr(message, descriptor.name, value.decode(errors="backslashreplace"))
        elif descriptor.type == descriptor.TYPE_STRING and not isinstance(value, str):
            for index, item in enumerate(value):
                if isinstance(item, bytes):
                    value[index] = item.decode(errors="backslashreplace")


def _external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    attributes = [each for function in model.functions for each in function.attribute_proto]
    attributes += [each for function in model.functions for node in function.node for each in node.attribute]
    while graphs or attributes:
        sparse: list[onnx.SparseTensorProto] = []
        if attributes:
            attribute = attributes.pop()
            yield from (attribute.t, *attribute.tensors)
            sparse = [attribute.sparse_tensor, *attribute.sparse_tensors]
            graphs += [attribute.g] * attribute.HasField("g") + list(attribute.graphs)
        else:
            graph = graphs.pop()
            yield from graph.initializer
            sparse = list(graph.sparse_initializer)
            attributes += [each for node in graph.node for each in node.attribute]
        yield from (part for each in sparse for part in (each.values, each.indices))
