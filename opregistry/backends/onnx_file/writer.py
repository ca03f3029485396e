"""Writes an ONNX file one weight at a time, so that no second copy of them all is ever in memory."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import onnx
import onnx_ir as ir

from opregistry.graph.serialization import external, split_off_weights, stub
from opregistry.io.files import refuse_overwrite, replacing

# Protobuf cannot parse a longer message.
LARGEST_MESSAGE = 2**31 - 1
# A runtime can map a tensor into memory only from a multiple of the page size.
_ALIGNMENT = 4096


def data_file(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def write_onnx(model: ir.Model, path: Path, inputs: Iterable[Path] = ()) -> list[Path]:
    """Returns the files written: two if the message cannot hold the weights. No input is replaced."""
    inputs = list(inputs)
    proto, weights = split_off_weights(model)
    headers = [stub(name, tensor).SerializeToString() for name, tensor in weights.items()]
    tensors = list(weights.values())
    # Each weight also needs two field numbers and two lengths.
    total = proto.ByteSize() + sum(map(len, headers)) + sum(tensor.nbytes + 16 for tensor in tensors)
    written = [path] if total <= LARGEST_MESSAGE else [path, data_file(path)]
    for file in written:
        refuse_overwrite(file, inputs)
    with ExitStack() as stack:
        temporaries = [stack.enter_context(replacing(file)) for file in written]
        with temporaries[0].open("wb") as stream:
            if len(written) == 1:
                _write_with_weights(stream, proto, headers, tensors)
            else:
                proto.graph.initializer.extend(_write_data(temporaries[1], written[1].name, weights))
                stream.write(proto.SerializeToString())
    return written


def _write_with_weights(
    stream: IO[bytes], proto: onnx.ModelProto, headers: list[bytes], tensors: list[ir.TensorProtocol]
) -> None:
    prefixes = []
    for header, tensor in zip(headers, tensors, strict=True):
        header += _field_start(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
        prefixes.append(
            _field_start(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + tensor.nbytes) + header
        )
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    length = len(graph) + sum(map(len, prefixes)) + sum(tensor.nbytes for tensor in tensors)
    stream.write(proto.SerializeToString() + _field_start(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
    for prefix, tensor in zip(prefixes, tensors, strict=True):
        stream.write(prefix)
        stream.write(tensor.tobytes())


def _write_data(file: Path, location: str, weights: dict[str, ir.TensorProtocol]) -> list[onnx.TensorProto]:
    references = []
    with file.open("wb") as stream:
        for name, tensor in weights.items():
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            references.append(external(stub(name, tensor), location, stream.tell(), tensor.nbytes))
            stream.write(tensor.tobytes())
    return references


def _field_start(number: int, length: int) -> bytes:
    """What protobuf writes before a field of this many bytes: its number and length, as varints."""
    encoded = bytearray()
    for value in (number << 3 | 2, length):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
