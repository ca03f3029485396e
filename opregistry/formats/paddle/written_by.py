"""Tells from a file which releases of Paddle may have written it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opregistry import catalog
from opregistry.errors import Error
from opregistry.formats.paddle.program import Block, Op, Program
from opregistry.formats.paddle.releases import RELEASES, Era
from opregistry.formats.paddle.schema import ATTRIBUTE_FIELDS

# The first version of a ProgramDesc that each release wrote. 3.0 and its betas share theirs.
_PROGRAM_DESC_VERSIONS: dict[int, Era] = {
    1: "1.8",
    2_000_000: "2.0",
    2_001_000: "2.1",
    2_002_000: "2.2",
    2_003_000: "2.3",
    2_004_000: "2.4",
    2_005_000: "2.6",
    3_000_000: "3.0",
    3_001_000: "3.1",
    3_002_000: "3.2",
    3_003_000: "3",
}
_PIR_VERSIONS: dict[int, Era] = {1: "3.0", 2: "3.1", 3: "3.2", 4: "3"}

# An operator that each release added to the table of operator versions, which `paddle.jit.save` writes.
_FIRST_LISTED: dict[Era, str] = {
    "2.1": "lookup_table",
    "2.2": "yolo_box",
    "2.3": "expand_as_v2",
    "2.4": "lstsq",
}
_LISTED_UNTIL_2_4, _LISTED_SINCE_3_0 = "arg_max", "argsort"
# Common operators that Paddle 1 lacks.
_SINCE_PADDLE_2 = frozenset(
    {"matmul_v2", "flatten_contiguous_range", "expand_v2", "top_k_v2", "pad3d", "multiclass_nms3", "rnn"}
    | {"nearest_interp_v2", "bilinear_interp_v2", "set_value"}
)
# Paddle 3.0 writes an end this low for a backward slice that has none. Its betas write -1.
_NO_END = -(2**31) + 1


def settle(program: Program, era: str | None) -> None:
    """Tells each operator its release: the one that the user names, or else those that the file allows."""
    if era is not None:
        if era not in RELEASES:
            raise Error(f"era must be one of {', '.join(RELEASES)}, got {era!r}.")
        program.eras = (era,)
    for op in program.block.walk():
        if (entry := catalog.find(op.framework, op.type)) and "era" in entry.attributes:
            op.attributes["era"] = program.eras if program.eras[1:] else program.eras[0]


def eras_of_pir(version: int, block: Block, shapes: dict[str, Any]) -> tuple[Era, ...]:
    era = _PIR_VERSIONS[min(max(version, 1), max(_PIR_VERSIONS))]
    return _beta_or_final(block, shapes) if era == "3.0" else (era,)


def eras_of_program_desc(desc: Any, block: Block, shapes: dict[str, Any]) -> tuple[Era, ...]:
    if (version := desc.version.version) <= 0:
        return _of_development_build(desc, block, shapes)
    era = _PROGRAM_DESC_VERSIONS[max(first for first in _PROGRAM_DESC_VERSIONS if first <= version)]
    return _beta_or_final(block, shapes) if era == "3.0" else (era,)


def _of_development_build(desc: Any, block: Block, shapes: dict[str, Any]) -> tuple[Era, ...]:
    """Such a build writes the version 0, as the first releases did."""
    ops = [op for each in desc.blocks for op in each.ops]
    names = {attribute.name for op in ops for attribute in op.attrs}
    listed = {pair.op_name for pair in desc.op_version_map.pair}
    is_recent = desc.HasField("op_version_map") or "with_quant_attr" in names
    if not is_recent and _SINCE_PADDLE_2.isdisjoint(op.type for op in ops):
        return ("1.8",)
    if _LISTED_SINCE_3_0 in listed:
        return _beta_or_final(block, shapes)
    has_scalars = any(each.type >= ATTRIBUTE_FIELDS.index("scalar") for op in ops for each in op.attrs)
    if has_scalars or any(map(_is_0d_constant, block.walk())) or (listed and _LISTED_UNTIL_2_4 not in listed):
        return ("2.6",)
    early: tuple[Era, ...] = ("2.0", *_FIRST_LISTED)
    if listed:  # it lies between the last release whose operator it lists and the next
        last = max((i for i, name in enumerate(_FIRST_LISTED.values(), 1) if name in listed), default=0)
        return early[last : last + 2]
    return early[early.index("2.2") :] if "with_quant_attr" in names else early


def _is_0d_constant(op: Op) -> bool:
    return op.type == "fill_constant" and op.attributes.get("shape") == () and not any(op.inputs)


def _beta_or_final(block: Block, shapes: dict[str, Any]) -> tuple[Era, ...]:
    """They write the same version, and differ in where a backward slice ends."""
    ends = list(_ends_of_backward_slices(block))
    if any(op.type == "shape64" for op in block.walk()) or any(end <= _NO_END for end, _ in ends):
        return ("3.0",)
    # In 3.0 such a slice is always empty, and declares so where the size is known.
    if results := [result for end, result in ends if end == -1]:
        return ("3.0",) if all(0 in shapes.get(result, ()) for result in results) else ("3.0b",)
    return ("3.0b", "3.0")


def _ends_of_backward_slices(block: Block) -> Iterator[tuple[int, str]]:
    """Each constant one, with the name of its operator's result."""
    constants = {
        name: op.attributes.get("value")
        for op in block.walk()
        if op.type == "full_int_array"
        for name in op.certain_writes()
    }
    for op in block.walk():
        if op.type.removesuffix("_") not in ("strided_slice", "set_value", "set_value_with_tensor"):
            continue
        if op.framework == "paddle":  # the last two operands
            ends, steps = (constants.get(str(each)) for each in [None, None, *op.inputs][-2:])
        else:
            ends, steps = op.attributes.get("ends"), op.attributes.get("strides", op.attributes.get("steps"))
            if any(op.inputs[1 + (op.type == "set_value") :]):  # the attributes may then be stand-ins of -1
                continue
        if isinstance(ends, tuple) and isinstance(steps, tuple):
            for end, step in zip(ends, steps, strict=False):
                if isinstance(end, int) and isinstance(step, int) and step < 0:
                    yield end, "".join(op.certain_writes()[:1])
