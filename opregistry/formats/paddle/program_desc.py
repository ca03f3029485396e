"""Parses a ProgramDesc: the `__model__` of Paddle 1, and the `.pdmodel` of later versions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opregistry import catalog
from opregistry.errors import FileError
from opregistry.formats.paddle.conditionals import merge_conditionals
from opregistry.formats.paddle.operands import Era, dtype_of
from opregistry.formats.paddle.program import Block, Declared, Op, Operand, Program
from opregistry.formats.paddle.schema import ATTRIBUTE_FIELDS, DENSE_TENSOR, SCHEMA, TENSOR_ARRAY
from opregistry.io import limits
from opregistry.io.files import read_bytes

FLUID = "paddle.fluid"
_PADDLE_3_0 = 3_000_000

# Operators that need their input's LoD, and the slots that they read it from.
_LOD_READERS = (
    *("sequence_", "lstm", "gru", "row_conv", "crf_decoding", "ctc_align", "lod_reset", "box_clip"),
    *("lod_rank_table", "beam_search", "fusion_gru", "fusion_lstm", "fusion_seq", "fused_embedding_seq"),
    *("warpctc", "linear_chain_crf", "edit_distance", "chunk_eval", "detection_map", "filter_by_instag"),
    *(
        "match_matrix",
        "var_conv",
        "attention_lstm",
        "fused_embedding_fc",
        "target_assign",
        "retinanet_target",
    ),
)
_COUNT_SLOTS = ("RoisNum", "Length", "InputLength", "LogitsLength", "HypsLength", "SeqLength")
_ROI_SLOTS = ("ROIs", "FpnRois", "MultiLevelRois")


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
        self._era = self._find_era()
        self._entered: set[int] = set()

    def program(self) -> Program:
        ops = self._desc.blocks[0].ops
        inputs = _by_column([op for op in ops if op.type == "feed"], "outputs")
        outputs = _by_column([op for op in ops if op.type in ("fetch", "fetch_v2")], "inputs")
        if not outputs:
            raise FileError(
                f"{self._file} has no fetch operators, so it is not an inference model. "
                "Export one with save_inference_model or paddle.jit.save."
            )
        block = self._block(0, 0)
        block.results = outputs
        stored = [
            name for name, var in self._variables.items() if var.persistable and var.type.type == DENSE_TENSOR
        ]
        version = self._desc.version.version
        written_by = f" of Paddle {version // 10**6}.{version // 1000 % 1000}" if version > 10**6 else ""
        program = Program(
            block,
            {name: self._declared(name) for name in inputs},
            {name: self._declared(name) for name in stored},
            "Paddle ProgramDesc" + written_by,
        )
        for name in inputs:
            if self._variables[name].type.dense.lod_level and self._lod_is_read(name):
                self._add_lengths_input(program, name)
        return program

    def _find_era(self) -> Era:
        version = self._desc.version.version
        if version >= 2_005_000:
            return "3" if version > _PADDLE_3_0 else "2.6"
        if version < 2_000_000 and not self._desc.HasField("op_version_map"):
            return "1.8"
        # Development builds write the version 0.
        has_scalars = any(
            attribute.type >= ATTRIBUTE_FIELDS.index("scalar")
            or (
                op.type == "fill_constant"
                and attribute.name == "shape"
                and not attribute.longs
                and not op.inputs
            )
            for block in self._desc.blocks
            for op in block.ops
            for attribute in op.attrs
        )
        return "2.6" if version == 0 and has_scalars else "2.4"

    def _era_of(self, op_type: str, attributes: dict[str, Any]) -> Era:
        """Paddle 3.0 has the numbers of 2.6, but Python's slices. Its betas write the same version, and show
        themselves by ending a backward slice with -1."""
        if self._desc.version.version != _PADDLE_3_0 or op_type not in ("strided_slice", "set_value"):
            return self._era
        ends, steps = attributes.get("ends"), attributes.get("strides", attributes.get("steps"))
        if not isinstance(ends, Sequence) or not isinstance(steps, Sequence):
            return self._era
        pairs = zip(ends, steps, strict=False)
        return "2.6" if any(end == -1 and isinstance(step, int) and step < 0 for end, step in pairs) else "3"

    def _declared(self, name: str) -> Declared:
        if name not in self._variables or not isinstance(name, str):
            raise FileError(f"{self._file} does not declare the variable {name!r}.")
        tensor = self._variables[name].type.dense.tensor
        return Declared(dtype_of(tensor.data_type), tuple(None if dim < 0 else dim for dim in tensor.dims))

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
        if not all(isinstance(name, str) for name in (desc.type, *attributes, *inputs, *outputs)):
            raise FileError(f"{self._file} is damaged: a name in it is not text.")
        if desc.type in ("while", "conditional_block", "conditional_block_infer", "recurrent"):
            return self._control(desc.type, inputs, outputs, attributes, depth)
        if desc.type == "write_to_array":
            inputs["Array"] = outputs.get("Out", [])
        for each in desc.attrs:
            if ATTRIBUTE_FIELDS[each.type].startswith("var") and (names := attributes.pop(each.name, None)):
                inputs[each.name] = [names] if isinstance(names, str) else list(names)
        entry = catalog.find(FLUID, desc.type)
        if entry is None or not entry.supported:
            return Op(FLUID, desc.type, list(inputs.values()), list(outputs.values()))

        operands = _in_order(inputs, entry.inputs)
        # What remains is refused by name when the graph is checked.
        attributes |= {f"{slot} (an input)": names for slot, names in inputs.items()}
        if "era" in entry.attributes:
            attributes["era"] = self._era_of(desc.type, attributes)
        results = _in_order(outputs, entry.outputs)
        return Op(FLUID, desc.type, operands, [*results, *outputs.values()], attributes)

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
            body.arguments = [*sequences, *attributes.get("ex_states", ())]
            body.results = [*attributes.get("states", ()), *results]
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

    def _lod_is_read(self, name: str) -> bool:
        reached = {name}
        for op in (op for block in self._desc.blocks for op in block.ops):
            slots = _slots(op.inputs)
            fed = [slot for slot, names in slots.items() if reached.intersection(names)]
            has_counts = any(slot in slots for slot in _COUNT_SLOTS)
            reads_lod = op.type.startswith(_LOD_READERS) and op.type != "sequence_mask"
            if fed and not has_counts and (reads_lod or set(fed).intersection(_ROI_SLOTS)):
                return True
            if fed and not op.type.startswith("conv"):
                reached.update(name for names in _slots(op.outputs).values() for name in names)
        return False

    def _add_lengths_input(self, program: Program, name: str) -> None:
        levels = self._variables[name].type.dense.lod_level
        if levels > 2:
            raise FileError(
                f"The input {name!r} of {self._file} has {levels} levels of LoD; two are supported."
            )
        names = [f"{name}.lengths", f"{name}.outer_lengths"][:levels]
        program.inputs |= dict.fromkeys(names, Declared(dtype_of("int64"), (None,)))
        program.block.ops.insert(0, Op(FLUID, "feed", [name, *names], [name]))
        program.notes.append(
            f"The input {name!r} has a LoD. Feed the length of each sequence as {names[0]!r}"
            + "".join(f", and the number of sequences in each group as {each!r}" for each in names[1:])
            + "."
        )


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
