"""Parses the JSON form of PIR, which Paddle 3 writes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from opregistry import catalog
from opregistry.catalog.lists import flat
from opregistry.errors import FileError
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


def read_pir(file: Path) -> Program:
    try:
        document = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise FileError(f"{file} is not valid JSON: {error.msg}, at line {error.lineno}.") from None
    except (RecursionError, ValueError):
        raise FileError(f"{file} is damaged: it is not a PIR program.") from None
    try:
        return _Parser(file).program(document)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        lack = f": {error} is missing" if isinstance(error, KeyError) else ""
        raise FileError(f"{file} is damaged, or is not a PIR program{lack}.") from None


class _Parser:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._values: dict[int, Operand] = {0: None}
        self._fetch_names: dict[int, str] = {}
        self._inputs: dict[str, Declared] = {}
        self._weights: dict[str, Declared] = {}
        self._outputs: list[tuple[int, str]] = []
        self._depth = 0

    def program(self, document: Any) -> Program:
        version = int(document["base_code"]["version"])
        main = document["program"]["regions"][0]["blocks"][0]
        self._fetch_names = {
            op["I"][0]["%"]: str(_attributes(op)["name"])
            for op in reversed(main["ops"])
            if op["#"] == "1.fetch"
        }
        block = self._block(main)
        block.results = [name for _, name in sorted(self._outputs, key=lambda each: each[0])]
        if not block.results:
            raise FileError(f"{self._file} has no fetch operators, so it is not an inference model.")
        program = Program(block, self._inputs, self._weights, f"Paddle PIR, version {version}")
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
        limits.check_nesting(self._depth)
        limits.check_nodes(len(desc["ops"] or ()))
        self._depth += 1
        block = Block(
            arguments=flat(self._define(each["#"], "argument", each) for each in desc.get("args") or ())
        )
        for op in desc["ops"] or ():
            dialect, _, name = op["#"].rpartition(".")
            self._add(block, _DIALECTS.get(dialect, dialect and dialect + ".") + name, op)
        block.own = {*block.arguments, *(name for op in block.ops for name in flat(op.outputs) if name)}
        self._depth -= 1
        return block

    def _add(self, block: Block, kind: str, op: Any) -> None:
        if kind == "p":
            self._parameter(block, str(op["A"][3]), op["O"], stored=bool(op.get("OA", [1])[0]))
            return
        attributes, results = _attributes(op), op.get("O") or []
        inputs = [self._read(each["%"]) for each in op.get("I") or ()]
        if kind in ("data", "feed"):
            self._values[results[0]["%"]] = name = str(attributes["name"])
            self._inputs[name] = _declared(results[0]["TT"])
        elif kind == "builtin.parameter":
            self._parameter(block, str(attributes["parameter_name"]), results[0], stored=True)
        elif kind == "fetch":
            if inputs != [name := str(attributes["name"])]:
                block.ops.append(Op("paddle", "assign", inputs, [name]))
            self._outputs.append((int(attributes["col"]), name))
        elif kind == "builtin.combine":
            self._values[results[0]["%"]] = flat(inputs)
        elif kind in ("builtin.split", "builtin.slice"):
            items = flat(inputs)[attributes.get("index", 0) :]
            self._values |= {result["%"]: items[index] for index, result in enumerate(results)}
        elif kind == "cf.yield":
            block.results = flat(inputs)
        elif kind != "builtin.shadow_output":
            outputs = [self._define(each["%"], kind.rstrip("_"), each) for each in results]
            block.ops.append(self._operator(kind, op, inputs, outputs, attributes))

    def _operator(
        self, kind: str, op: Any, inputs: list[Operand], outputs: list[Operand], attributes: dict[str, Any]
    ) -> Op:
        if kind in _BLOCK_NAMES:
            bodies = [
                self._block(each["blocks"][0]) if each.get("blocks") else Block() for each in op["regions"]
            ]
            blocks = dict(zip(_BLOCK_NAMES[kind], bodies, strict=True))
            operands = [flat(inputs[1:]), inputs[0]] if kind == "while" else [inputs[0]]
            return Op("paddle", kind, operands, [flat(outputs)], {}, blocks)
        if kind == "multiclass_nms3" and _declared(op["O"][0]["TT"]).shape[-1] not in (6, None):
            # The core's operator takes no polygons.
            return Op("paddle.fluid", kind, inputs, outputs, attributes)
        entry = catalog.find("paddle", kind)
        name = entry.name if entry else kind
        attributes = {_RENAMED.get(name, {}).get(key, key): value for key, value in attributes.items()}
        index = _CHANGED_OPERAND.get(kind, 0 if kind.endswith("_") and inputs else None)
        changed = None if index is None else inputs[index]
        return Op(
            "paddle", name, inputs, outputs, attributes, {}, changed if isinstance(changed, str) else None
        )

    def _parameter(self, block: Block, name: str, result: Any, stored: bool) -> None:
        self._values[result["%"]] = name
        if stored:
            self._weights[name] = _declared(result["TT"])
        else:  # scratch space, such as the dropout state of an RNN
            block.ops.append(Op("paddle", "full", [], [name], {"shape": (0,), "value": 0}))

    def _define(self, number: int, stem: str, result: Any) -> Operand:
        if not number:
            return None
        name = self._fetch_names.get(number) or f"{stem}_{abs(number)}"
        kind = result.get("TT") or {}
        is_list = kind.get("#") == "0.t_vec"
        self._values[number] = [f"{name}.{i}" for i in range(len(kind["D"] or ()))] if is_list else name
        return self._values[number]

    def _read(self, number: int) -> Operand:
        if number not in self._values:
            raise FileError(f"{self._file} is damaged: it reads the value {number!r} before making it.")
        return self._values[number]


def _declared(kind: Any) -> Declared:
    element, dims = kind["D"][:2]
    name = element["#"].partition("t_")[2]
    return Declared(
        dtype_of(_DTYPES.get(name, name)), tuple(None if dim < 0 else int(dim) for dim in dims or ())
    )


def _attributes(op: Any) -> dict[str, Any]:
    return {str(each["N"]): _value(each["AT"]) for each in op.get("A") or ()}


def _value(attribute: Any) -> Any:
    if "VD" in attribute:
        return float(attribute["VD"])
    value = attribute.get("D")
    if attribute["#"] == "0.a_array":
        return tuple(map(_value, value or ()))
    if attribute["#"] == "1.a_scalar":
        return value[1] if len(value) == 2 else complex(*value[1:])
    return tuple(value) if isinstance(value, list) else value
