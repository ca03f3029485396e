"""Caffe2's protobuf messages, and a NetDef as plain Python values."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from opregistry import catalog
from opregistry.errors import FileError
from opregistry.io import limits
from opregistry.io.files import read_bytes, read_text
from opregistry.io.protos import Schema

Kind = TypeVar("Kind")

SCHEMA = Schema(
    "caffe2",
    {
        "NetDef": "1 name string, 2 op OperatorDef*, 7 external_input string*, 8 external_output string*",
        "OperatorDef": "1 input string*, 2 output string*, 3 name string, 4 type string, 5 arg Argument*,"
        "7 engine string, 9 is_gradient_op bool",
        "Argument": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 floats float*, 6 ints int64*,"
        "7 strings bytes*, 8 n NetDef",
        "BlobProto": "1 name string, 2 type string, 3 tensor TensorProto, 4 content bytes,"
        "5 qtensor QTensorProto",
        "TensorProto": "1 dims int64*, 2 data_type int32, 3 float_data float*, 4 int32_data int32*,"
        "5 byte_data bytes, 6 string_data bytes*, 9 double_data double*, 10 int64_data int64*,"
        "11 segment Segment, 13 raw_data bytes",
        "Segment": "1 begin int64, 2 end int64",
        "QTensorProto": "1 dims int64*, 3 scale double, 4 bias double, 6 data int32*, 8 data_type int32",
        "MetaNetDef": "1 blobs BlobsMap*, 2 nets NetsMap*",
        "BlobsMap": "1 key string, 2 value string*",
        "NetsMap": "1 key string, 2 value NetDef",
    },
)

# Under the DNNLOWP engine, each of these is another name for its Int8 twin.
_QUANTIZED_TWINS = re.compile(
    r"DNNLOWP (Add|(Average|Max)Pool|BatchMatMul|ChannelShuffle|Concat|(Conv|Sum)(Relu)?|ElementwiseLinear|FC"
    r"|Gather|GroupNorm|LSTMUnit|Mul|Relu|Sigmoid|SpatialBN|Tanh)"
    r"|DNNLOWP_ROWWISE FC|DNNLOWP_ACC16 (Conv(Relu)?|FC)"
)


@dataclass
class Op:
    type: str
    inputs: list[str]
    outputs: list[str]
    arguments: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    engine: str = ""
    is_gradient: bool = False

    @property
    def nets(self) -> list[Net]:
        return [value for value in self.arguments.values() if isinstance(value, Net)]

    def one(self, name: str, kind: builtins.type[Kind], default: Kind | None = None) -> Kind:
        """An argument that the reader itself needs. Without a default it is required."""
        if not isinstance(value := self.arguments.get(name, default), kind):
            raise self.misfit(f"needs the argument {name}, as one {kind.__name__}")
        return value

    def several(self, name: str, kind: builtins.type[Kind]) -> tuple[Kind, ...]:
        values = self.arguments.get(name, ())
        if not isinstance(values, tuple) or not all(isinstance(each, kind) for each in values):
            raise self.misfit(f"needs the argument {name} as a list of {kind.__name__}")
        return values

    def misfit(self, cause: str) -> FileError:
        return FileError(f"the {self.type} that reads {self.inputs} {cause}")


@dataclass
class Net:
    ops: list[Op]
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def all_ops(self) -> Iterator[Op]:
        """With those of its inner nets."""
        for op in self.ops:
            yield op
            for net in op.nets:
                yield from net.all_ops()


def head(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(1 << 18)
    except OSError:
        return b""


def sniff(file: Path) -> tuple[Literal["binary", "text"], str] | None:
    """A NetDef's form and the type of its first operator, or None for any other file. It has no magic."""
    start = head(file)
    if first := _first_binary_type(start):
        return "binary", first
    text = re.sub(rb"(?m)^\s*#.*", b"", start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"))
    begins_as_one = re.match(rb"\s*(name|op|type|num_workers|device_option|arg|external_\w+)\s*[:{<]", text)
    if begins_as_one and (op := re.search(rb"\bop\s*:?\s*\[?\s*[{<]", text)):
        kind = re.search(rb"\btype\s*:\s*[\"'](\w+)", text[op.end() :])
        return "text", kind[1].decode() if kind else ""
    return None


def _first_binary_type(start: bytes) -> str:
    """Steps over the net's name, into its first operator, and over that one's inputs, outputs and name."""
    position, inside = 0, False
    while prefix := re.match(
        rb"([\x0a\x12\x1a\x22])([\x80-\xff]{0,4}[\x00-\x7f])", start[position : position + 6]
    ):
        position += prefix.end()
        if not inside and prefix[1] == b"\x12":
            inside = True
            continue
        length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(prefix[2]))
        contents = start[position : position + length]
        if re.search(rb"[\x00-\x1f]", contents) or (not inside and prefix[1] != b"\x0a"):
            break
        if prefix[1] == b"\x22":
            return contents.decode() if re.fullmatch(rb"\w+", contents) else ""
        position += length
    return ""


def read_net(file: Path) -> Net:
    found = sniff(file)
    is_text = file.suffix.lower().endswith("txt") if found is None else found[0] == "text"
    if is_text:
        return net_of(SCHEMA.parse_text("NetDef", read_text(file), file), file)
    return net_of(SCHEMA.parse("NetDef", read_bytes(file), file), file)


def net_of(message: Any, file: Path) -> Net:
    limits.check_nodes(len(message.op))
    ops = [_op(each, file) for each in message.op]
    return Net(ops, list(map(text, message.external_input)), list(map(text, message.external_output)))


def text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("utf-8", "backslashreplace")


def _type_of(message: Any, arguments: dict[str, Any]) -> str:
    """A plugin may stand in for a Python operator, under its name or its token up to the first colon."""
    if message.type == "Python":
        for label in (text(message.name), arguments.get("token")):
            if isinstance(label, str) and catalog.find("caffe2", name := f"Python.{label.partition(':')[0]}"):
                return name
    is_quantized = _QUANTIZED_TWINS.fullmatch(f"{text(message.engine)} {text(message.type)}")
    return ("Int8" if is_quantized else "") + text(message.type)


def _op(message: Any, file: Path) -> Op:
    if not message.type:
        raise FileError(f"{file} is damaged, or is not a NetDef: it has an operator with no type.")
    arguments = {text(each.name): _argument(each, file) for each in message.arg}
    if isinstance(step_net := arguments.get("step_net"), str):
        arguments["step_net"] = net_of(SCHEMA.parse_text("NetDef", step_net, file), file)
    return Op(
        _type_of(message, arguments),
        list(map(text, message.input)),
        list(map(text, message.output)),
        arguments,
        text(message.name),
        text(message.engine),
        message.is_gradient_op,
    )


def _argument(message: Any, file: Path) -> Any:
    """The contents of a fill stay an array or bytes."""
    is_bulk = message.name == "values"
    if message.HasField("f"):
        return _shortest(message.f)
    if message.HasField("i"):
        return message.i
    if message.HasField("s"):
        return message.s if is_bulk else text(message.s)
    if message.HasField("n"):
        return net_of(message.n, file)
    if message.floats:
        return np.array(message.floats, np.float32) if is_bulk else tuple(map(_shortest, message.floats))
    if message.ints:
        return np.array(message.ints, np.int64) if is_bulk else tuple(message.ints)
    return tuple(message.strings if is_bulk else map(text, message.strings))


def _shortest(number: float) -> float:
    """The decimal that its author typed, which rounds to the same float32."""
    return float(str(np.float32(number)))
