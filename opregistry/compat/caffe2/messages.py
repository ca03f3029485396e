"""`caffe2.proto.caffe2_pb2`, and the arguments of operators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, json_format
from google.protobuf.internal import builder
from google.protobuf.message import Message

from opregistry.compat.serving import table


def _module() -> dict[str, Any]:
    file = json_format.ParseDict(table("caffe2_messages"), descriptor_pb2.FileDescriptorProto())
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    members: dict[str, Any] = {"DESCRIPTOR": descriptor}
    builder.BuildTopDescriptorsAndMessages(descriptor, "caffe2.proto.caffe2_pb2", members)
    # The package gave each PROTO_CUDA a second name, CUDA.
    return members | {name.removeprefix("PROTO_"): each for name, each in members.items()}


PB2 = _module()
NetDef, OperatorDef, DeviceOptionDef = PB2["NetDef"], PB2["OperatorDef"], PB2["DeviceOption"]


def MakeArgument(key: str, value: Any) -> Any:
    argument = PB2["Argument"](name=key)
    if isinstance(value, np.ndarray | np.generic):
        value = value.reshape(-1).tolist() if isinstance(value, np.ndarray) else value.item()
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = [
        each.item() if isinstance(each, np.generic) else each for each in (value if is_list else [value])
    ]
    if all(isinstance(each, int) for each in items):
        single, repeated, items = "i", "ints", list(map(int, items))
    elif all(isinstance(each, int | float) for each in items):
        single, repeated = "f", "floats"
    elif all(isinstance(each, NetDef) for each in items):
        (argument.nets.extend if is_list else lambda nets: argument.n.CopyFrom(nets[0]))(items)
        return argument
    elif all(isinstance(each, str | bytes | Message) for each in items):
        single, repeated, items = "s", "strings", list(map(serialized, items))
    else:
        raise ValueError(f"Unknown argument type: key={key} value={value!r}")
    if is_list:
        getattr(argument, repeated).extend(items)
    else:
        setattr(argument, single, items[0])
    return argument


def serialized(value: Any) -> bytes:
    """Text, a message, or a Net."""
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return bytes((value.Proto() if hasattr(value, "Proto") else value).SerializeToString())


def arguments_of(op: Any) -> dict[str, Any]:
    return {argument.name: _value(argument) for argument in op.arg}


def _value(argument: Any) -> Any:
    return next((value for field, value in argument.ListFields() if field.name != "name"), ())
