"""Parses a ProgramDesc: the `__model__` of Paddle 1, and the `.pdmodel` of later versions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from opregistry import catalog
from opregistry.catalog.lists import flat
from opregistry.errors import FileError
from opregistry.formats.paddle import written_by
from opregistry.formats.paddle.conditionals import merge_conditionals
from opregistry.formats.paddle.operands import dtype_of
from opregistry.formats.paddle.program import FLUID, Block, Declared, Op, Operand, Program
from opregistry.formats.paddle.schema import ATTRIBUTE_FIELDS, DENSE_TENSOR, SCHEMA, TENSOR_ARRAY
from opregistry.io import limits
from opregistry.io.files import read_bytes


def read_program_desc(file: Path) -> Program:
    desc = SCHEMA.parse("ProgramDesc", read_bytes(file), file)
    if not desc.blocks or not desc.blocks[0].ops:
        raise FileError(f"{file} holds no Paddle program.")
    limits.check_nodes(sum(len(block.ops) for block in desc.blocks))
    return _Parser(desc, file).program()


class _Parser:
    def __init__(self, desc: Any, file: Path) -> None:
        self._desc, self._file = desc, file
        self._variables = {var.name: var for block in reversed(desc.blocks) for var in block.vars}
        self._entered: set[int] = set()

    def program(self) -> Program:
        self._check_text(*self._variables)
        ops = self._desc.blocks[0].ops
        inputs = _by_column([op for op in ops if op.type == "feed"], "outputs")
        outputs = _by_column([op for op in ops if op.type in ("fetch", "fetch_v2")], "inputs")
        if not outputs:
            raise FileError(
                f"{self._file} has no fetch operators, so it is not an inference model. "
                "Export one with save_inference_model or paddle.jit.save."
            )
        self._check_text(*inputs, *outputs)
        block = self._block(0, 0)
        block.results = outputs
        stored = [
            name for name, var in self._variables.items() if var.persistable and var.type.type == DENSE_TENSOR
        ]
        version = self._desc.version.version
        release = f" of Paddle {version // 10**6}.{version // 1000 % 1000}" if version > 10**6 else ""
        shapes = {name: var.type.dense.tensor.dims for name, var in self._variables.items()}
        return Program(
            block,
            {name: self._declared(name) for name in inputs},
            {name: self._declared(name) for name in stored},
            "Paddle ProgramDesc" + release,
            written_by.eras_of_program_desc(self._desc, block, shapes),
            shapes,
        )

    def _declared(self, name: str) -> Declared:
        if name not in self._variables:
            raise FileError(f"{self._file} does not declare the variable {name!r}.")
        dense = self._variables[name].type.dense
        shape = tuple(None if dim < 0 else dim for dim in dense.tensor.dims)
        return Declared(dtype_of(dense.tensor.data_type), shape, dense.lod_level)

    def _block(self, index: int, depth: int) -> Block:
        if not 0 <= index < len(self._desc.blocks) or index in self._entered:
            raise FileError(f"{self._file} is damaged: its block {index} is missing, or is used twice.")
        limits.check_nesting(depth)
        self._entered.add(index)
        desc = self._desc.blocks[index]
        ops = [
            Op("paddle", "create_array", [], [var.name], {"dtype": var.type.tensor_array.tensor.data_type})
            for var in desc.vars
            if var.type.type == TENSOR_ARRAY
        ]
        ops += [self._op(op, depth) for op in desc.ops if op.type not in ("feed", "fetch", "fetch_v2")]
        # Some exporters declare an outer variable again in a block that writes it.
        outer = {var.name for block in self._desc.blocks[:index] for var in block.vars}
        ops = [op for op in ops if op.type != "create_array" or op.outputs[0] not in outer]
        return Block(merge_conditionals(ops), own={var.name for var in desc.vars} - outer)

    def _op(self, desc: Any, depth: int) -> Op:
        inputs, outputs = _slots(desc.inputs), _slots(desc.outputs)
        attributes = {each.name: self._attribute(each) for each in desc.attrs}
        self._check_text(
            desc.type, *attributes, *inputs, *outputs, *flat([*inputs.values(), *outputs.values()])
        )
        if desc.type in ("while", "conditional_block", "conditional_block_infer", "recurrent"):
            return self._control(desc.type, inputs, outputs, attributes, depth)
        if desc.type == "write_to_array":
            inputs["Array"] = outputs.get("Out", [])
        for each in desc.attrs:
            if ATTRIBUTE_FIELDS[each.type].startswith("var") and (names := attributes.pop(each.name, None)):
                inputs[each.name] = _listed(names)
                self._check_text(*inputs[each.name])
        entry = catalog.find(FLUID, desc.type)
        if entry is None or not entry.supported:
            return Op(FLUID, desc.type, list(inputs.values()), list(outputs.values()))

        operands = _in_order(inputs, entry.inputs)
        # What remains is refused by name when the graph is checked.
        attributes |= {f"{slot} (an input)": names for slot, names in inputs.items()}
        results = _in_order(outputs, entry.outputs)
        return Op(FLUID, desc.type, operands, [*results, *outputs.values()], attributes)

    def _check_text(self, *names: Any) -> None:
        """protobuf gives bytes for a string that is not UTF-8."""
        if not all(isinstance(name, str) for name in names):
            raise FileError(f"{self._file} is damaged: a name in it is not text.")

    def _control(
        self,
        kind: str,
        inputs: dict[str, list[str]],
        outputs: dict[str, list[str]],
        attributes: dict[str, Any],
        depth: int,
    ) -> Op:
        index = attributes.get("sub_block")
        body = self._block(index if isinstance(index, int) else -1, depth + 1)
        if kind == "recurrent":
            sequences, results = inputs.get("inputs", []), outputs.get("outputs", [])
            before, after = (_listed(attributes.get(name, ())) for name in ("ex_states", "states"))
            self._check_text(*before, *after)
            body.arguments, body.results = [*sequences, *before], [*after, *results]
            body.own.update(body.arguments, results)
            operands: list[Operand] = [sequences, inputs.get("initial_states", [])]
            return Op(
                FLUID, kind, operands, [results], {"reverse": attributes.get("reverse")}, {"sub_block": body}
            )
        conditions = inputs.get("Condition" if kind == "while" else "Cond", [])
        if len(conditions) != 1:
            raise FileError(f"A {kind} in {self._file} has {len(conditions)} conditions, and not one.")
        if kind == "while":
            body.results = conditions
            return Op(FLUID, kind, [[], conditions[0]], [[]], {}, {"body": body})
        scalar = {"is_scalar_condition": attributes.get("is_scalar_condition", False)}
        blocks = {"true_block": body, "false_block": Block()}
        return Op(FLUID, "conditional_block", [conditions[0]], [[]], scalar, blocks)

    def _attribute(self, attribute: Any) -> Any:
        if not 0 <= attribute.type < len(ATTRIBUTE_FIELDS):
            raise FileError(f"{self._file} gives the attribute {attribute.name!r} an unknown type.")
        field = ATTRIBUTE_FIELDS[attribute.type]
        value = getattr(attribute, field)
        if field.startswith("scalar"):
            return _scalar(value) if field == "scalar" else tuple(map(_scalar, value))
        return value if isinstance(value, int | float | str | bytes) else tuple(value)


def _listed(attribute: Any) -> list[Any]:
    return list(attribute) if isinstance(attribute, tuple) else [attribute]


def _slots(slots: Any) -> dict[str, list[str]]:
    return {slot.parameter: list(slot.arguments) for slot in slots if slot.arguments}


def _in_order(slots: dict[str, list[str]], declared: tuple[str, ...]) -> list[Operand]:
    """Takes the declared slots out of `slots`."""
    found = [(slots.pop(name.rstrip("*?"), None), "*" in name) for name in declared]
    return [names[0] if names and len(names) == 1 and not is_list else names for names, is_list in found]


def _by_column(ops: list[Any], side: str) -> list[str]:
    ordered = sorted(ops, key=lambda op: next((each.i for each in op.attrs if each.name == "col"), 0))
    return [name for op in ordered for slot in getattr(op, side) for name in slot.arguments]


def _scalar(scalar: Any) -> Any:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r}.get(scalar.type, complex(scalar.c.r, scalar.c.i))
