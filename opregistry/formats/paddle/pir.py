"""Parses the JSON form of PIR, which Paddle 3 writes."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from opregistry import catalog
from opregistry.catalog.lists import flat
from opregistry.errors import FileError
from opregistry.formats.paddle import written_by
from opregistry.formats.paddle.operands import dtype_of
from opregistry.formats.paddle.program import Block, Declared, Op, Operand, Program
from opregistry.io import limits
from opregistry.io.files import read_text

NEWEST_VERSION = 4

_DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
_NOT_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op."}
_BLOCK_NAMES = {"if": ("true_block", "false_block"), "while": ("body",)}
# Which operand an in-place operator changes, if not the first. None is for one that gives a new tensor.
_CHANGED_OPERAND = {
    "assign_out_": 1,
    "array_pop": 0,
    "batch_norm_": None,
    "sync_batch_norm_": None,
    "rnn_": None,
}
# Attributes that earlier versions of Paddle 3 spelled otherwise.
_RENAMED = {
    "prod": {"keep_dim": "keepdim"},
    "batch_norm": {"data_layout": "data_format"},
    "sync_batch_norm_": {"data_layout": "data_format"},
}


_REQUIRED: Any = object()


class _Malformed(Exception):
    """The JSON is not laid out as PIR is."""


def read_pir(file: Path) -> Program:
    try:
        document = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise FileError(f"{file} is not valid JSON: {error.msg}, at line {error.lineno}.") from None
    except (RecursionError, ValueError):  # nesting or an integer that is too long for Python
        raise FileError(f"{file} is damaged: it is not a PIR program.") from None
    try:
        return _Parser(file).program(document)
    except _Malformed as error:
        raise FileError(f"{file} is damaged, or is not a PIR program: {error}.") from None


def _field(owner: Any, key: str | int, kind: Any, default: Any = _REQUIRED) -> Any:
    """A member of a JSON object or array, which must be of this type. Paddle writes null for an empty one."""
    found = None
    if isinstance(owner, dict):
        found = owner.get(key)
    elif isinstance(owner, list) and isinstance(key, int) and key < len(owner):
        found = owner[key]
    if found is None and default is not _REQUIRED:
        return default
    if not isinstance(found, kind):
        what = f"item {key} of a list" if isinstance(key, int) else repr(key)
        raise _Malformed(f"{what} is {'missing' if found is None else 'of the wrong type'}")
    return found


class _Parser:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._values: dict[int, Operand] = {0: None}
        self._fetch_names: dict[int, str] = {}
        self._inputs: dict[str, Declared] = {}
        self._weights: dict[str, Declared] = {}
        self._outputs: list[tuple[int, str]] = []
        self._slice_shapes: dict[str, tuple[int | None, ...]] = {}
        self._depth = 0

    def program(self, document: Any) -> Program:
        version = _field(_field(document, "base_code", dict), "version", int)
        region = _field(_field(_field(document, "program", dict), "regions", list), 0, dict)
        main = _field(_field(region, "blocks", list), 0, dict)
        self._fetch_names = {
            _number(_field(_field(op, "I", list), 0, dict)): _field(_attributes(op), "name", str)
            for op in reversed(_field(main, "ops", list))
            if _field(op, "#", str) == "1.fetch"
        }
        block = self._block(main)
        block.results = [name for _, name in sorted(self._outputs, key=lambda each: each[0])]
        if not block.results:
            raise FileError(f"{self._file} has no fetch operators, so it is not an inference model.")
        eras = written_by.eras_of_pir(version, block, self._slice_shapes)
        program = Program(block, self._inputs, self._weights, f"Paddle PIR, version {version}", eras)
        if any(op.type == "dequantize_linear" for op in block.walk()):
            program.notes.append(
                "Paddle 3.3's executor quantises a second time where this file says dequantize_linear. "
                "The results here are those of the layer before it was exported."
            )
        if version > NEWEST_VERSION:
            program.notes.append(
                f"The file is of PIR version {version}. The newest known is {NEWEST_VERSION}."
            )
        return program

    def _block(self, desc: Any) -> Block:
        ops = _field(desc, "ops", list, [])
        limits.check_nesting(self._depth)
        limits.check_nodes(len(ops))
        self._depth += 1
        arguments = [
            self._define(_field(each, "#", int), "argument", each) for each in _field(desc, "args", list, [])
        ]
        block = Block(arguments=_names(arguments))
        for op in ops:
            dialect, _, name = _field(op, "#", str).rpartition(".")
            self._add(block, _DIALECTS.get(dialect, dialect and dialect + ".") + name, op)
        block.own = {*block.arguments, *(name for op in block.ops for name in flat(op.outputs) if name)}
        self._depth -= 1
        return block

    def _add(self, block: Block, kind: str, op: Any) -> None:
        if kind == "p":
            stored = bool(_field(_field(op, "OA", list, [1]), 0, int))
            self._parameter(block, _field(_field(op, "A", list), 3, str), _field(op, "O", dict), stored)
            return
        attributes, results = _attributes(op), _field(op, "O", list, [])
        inputs = [self._read(_number(each)) for each in _field(op, "I", list, [])]
        if kind in ("data", "feed"):
            result = _field(results, 0, dict)
            self._values[_number(result)] = name = _field(attributes, "name", str)
            self._inputs[name] = _declared(result)
        elif kind == "builtin.parameter":
            name = _field(attributes, "parameter_name", str)
            self._parameter(block, name, _field(results, 0, dict), stored=True)
        elif kind == "fetch":
            if inputs != [name := _field(attributes, "name", str)]:
                block.ops.append(Op("paddle", "assign", inputs, [name]))
            self._outputs.append((_field(attributes, "col", int), name))
        elif kind == "builtin.combine":
            self._values[_number(_field(results, 0, dict))] = _names(inputs)
        elif kind in ("builtin.split", "builtin.slice"):
            items = _names(inputs)[_field(attributes, "index", int, 0) :]
            self._values |= {_number(each): _field(items, index, str) for index, each in enumerate(results)}
        elif kind == "cf.yield":
            block.results = _names(inputs)
        elif kind != "builtin.shadow_output":
            outputs = [self._define(_number(each), kind.rstrip("_"), each) for each in results]
            block.ops.append(self._operator(kind, op, inputs, outputs, attributes))

    def _operator(
        self, kind: str, op: Any, inputs: list[Operand], outputs: list[Operand], attributes: dict[str, Any]
    ) -> Op:
        if kind in _BLOCK_NAMES:
            return self._control(kind, op, inputs, outputs)
        if kind == "multiclass_nms3" and outputs and _declared(op["O"][0]).shape[-1:] not in ((6,), (None,)):
            # Rows that are wider hold polygons, which only the ProgramDesc spelling takes.
            return Op("paddle.fluid", kind, inputs, outputs, attributes)
        if kind == "strided_slice" and outputs:
            self._slice_shapes[str(outputs[0])] = _declared(op["O"][0]).shape
        entry = catalog.find("paddle", kind)
        name = entry.name if entry else kind
        attributes = {_RENAMED.get(name, {}).get(key, key): value for key, value in attributes.items()}
        index = _CHANGED_OPERAND.get(kind, 0 if kind.endswith("_") else None)
        changed = None if index is None or index >= len(inputs) else inputs[index]
        return Op(
            "paddle", name, inputs, outputs, attributes, {}, changed if isinstance(changed, str) else None
        )

    def _control(self, kind: str, op: Any, inputs: list[Operand], outputs: list[Operand]) -> Op:
        condition, regions = _field(inputs, 0, str), _field(op, "regions", list)
        blocks = {}
        for index, name in enumerate(_BLOCK_NAMES[kind]):
            listed = _field(_field(regions, index, dict), "blocks", list, [])
            blocks[name] = self._block(_field(listed, 0, dict)) if listed else Block()
        operands: list[Operand] = [_names(inputs[1:]), condition] if kind == "while" else [condition]
        return Op("paddle", kind, operands, [_names(outputs)], {}, blocks)

    def _parameter(self, block: Block, name: str, result: Any, stored: bool) -> None:
        self._values[_number(result)] = name
        if stored:
            self._weights[name] = _declared(result)
        else:  # scratch space, such as the dropout state of an RNN
            block.ops.append(Op("paddle", "full", [], [name], {"shape": (0,), "value": 0}))

    def _define(self, number: int, stem: str, result: Any) -> Operand:
        if not number:
            return None
        name = self._fetch_names.get(number) or f"{stem}_{abs(number)}"
        kind = _field(result, "TT", dict, {})
        is_list = kind.get("#") == "0.t_vec"
        self._values[number] = (
            [f"{name}.{i}" for i in range(len(_field(kind, "D", list, [])))] if is_list else name
        )
        return self._values[number]

    def _read(self, number: int) -> Operand:
        if number not in self._values:
            raise FileError(f"{self._file} is damaged: it reads the value {number!r} before making it.")
        return self._values[number]


def _number(value: Any) -> int:
    """The id by which operators refer to a value."""
    return int(_field(value, "%", int))


def _names(operands: list[Operand]) -> list[str]:
    names = flat(operands)
    if None in names:
        raise _Malformed("a list of values has an absent one")
    return names


def _declared(value: Any) -> Declared:
    described = _field(_field(value, "TT", dict), "D", list)
    name = _field(_field(described, 0, dict), "#", str).partition("t_")[2]
    dims = _field(described, 1, list, [])
    if not all(isinstance(dim, int) and dim < 2**63 for dim in dims):
        raise _Malformed("a shape holds what is not a size")
    return Declared(dtype_of(_DTYPES.get(name, name)), tuple(None if dim < 0 else dim for dim in dims))


def _attributes(op: Any) -> dict[str, Any]:
    return {_field(each, "N", str): _value(_field(each, "AT", dict)) for each in _field(op, "A", list, [])}


def _value(attribute: Any) -> Any:
    kind = _field(attribute, "#", str)
    if "VD" in attribute:
        return _field(_NOT_FINITE, _field(attribute, "VD", str).lower(), float)
    if kind == "0.a_array":
        items = _field(attribute, "D", list, [])
        if any(_field(each, "#", str) == kind for each in items):
            raise _Malformed("an attribute nests its lists")
        return tuple(map(_value, items))
    value = attribute.get("D")
    if kind == "1.a_scalar":
        # Its dtype, and then one number or the two parts of a complex one.
        real, imaginary = _field(value, 1, int | float), _field(value, 2, float, None)
        return real if imaginary is None else complex(real, imaginary)
    if kind in ("0.a_c64", "0.a_c128"):
        return complex(_field(value, 0, int | float), _field(value, 1, int | float))
    return tuple(value) if isinstance(value, list) else value
