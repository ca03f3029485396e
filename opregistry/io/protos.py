"""Protobuf message classes made at run time from a compact table, so that no generated code is needed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from opregistry.errors import FileError

_Field = descriptor_pb2.FieldDescriptorProto


class Schema:
    """A proto2 package. A message is written as "1 name string, 2 op OperatorDef*".

    A type is a protobuf scalar type, a message or an enum. `*` marks a repeated field, which is read whether
    or not it is packed. Fields that are left out are skipped, in binary and in text.
    """

    def __init__(
        self, package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]] | None = None
    ) -> None:
        file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
        for name, members in (enums or {}).items():
            enum = file.enum_type.add(name=name)
            for member, number in members.items():
                enum.value.add(name=member, number=number)
        for name, fields in messages.items():
            file.message_type.add(name=name).field.extend(
                _field(package, each) for each in fields.split(",") if each.strip()
            )
        # A pool of its own cannot clash with the legacy framework's, should that be imported too.
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.AddSerializedFile(file.SerializeToString())
        self._package = package

    def new(self, name: str, /, **fields: Any) -> Any:
        descriptor = self._pool.FindMessageTypeByName(f"{self._package}.{name}")
        return message_factory.GetMessageClass(descriptor)(**fields)

    def parse(self, name: str, contents: bytes | memoryview, file: Path) -> Any:
        """From the binary form. `file` is for the error."""
        parsed = self.new(name)
        try:
            parsed.ParseFromString(contents)
        except (message.DecodeError, UnicodeDecodeError):
            raise FileError(f"{file} is damaged or cut short: it holds no valid {name}.") from None
        return parsed

    def parse_text(self, name: str, text: str, file: Path) -> Any:
        parsed = self.new(name)
        try:
            text_format.Parse(text, parsed, allow_unknown_field=True)
        except RecursionError:
            raise FileError(f"{file} is nested too deeply to be a {name}.") from None
        except (text_format.ParseError, ValueError) as error:
            # The message quotes the whole line, which may hold a model's weights.
            reason = re.sub(r"(?s)^(\d+):\d+ : (?:'.*': )?", r"line \1: ", str(error))[:200]
            raise FileError(f"{file} is not a valid text {name}: {reason}") from None
        return parsed


def _field(package: str, spelling: str) -> descriptor_pb2.FieldDescriptorProto:
    number, name, kind = spelling.split()
    repeated, kind = kind.endswith("*"), kind.removesuffix("*")
    field = _Field(
        name=name, number=int(number), label=_Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    )
    if kind[0].isupper():
        field.type_name = f".{package}.{kind}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    return field
