"""A ProgramDesc writes an if/else as two blocks and a `select_input` for each result. This rejoins them."""

from __future__ import annotations

from opregistry.formats.paddle.program import Op


def merge_conditionals(ops: list[Op]) -> list[Op]:
    """What does not fit the pattern stays as it is, and still runs."""
    merged: list[Op] = []
    for op in ops:
        absorbed = (op.type == "conditional_block" and _join_else(merged, op)) or (
            op.type == "select_input" and _join_select(merged, op)
        )
        if not absorbed:
            merged.append(op)
    return merged


def _join_else(before: list[Op], second: Op) -> bool:
    if len(before) < 2:
        return False
    first, negation = before[-2:]
    fits = (
        (first.type, negation.type) == ("conditional_block", "logical_not")
        and (negation.inputs[:1], negation.outputs[:1]) == (first.inputs, second.inputs)
        and all(each.attributes["is_scalar_condition"] for each in (first, second))
        and not first.blocks["false_block"].ops
        and first.inputs[0] not in first.inner_writes()
        and second.inputs[0] not in second.blocks["true_block"].reads()
    )
    if fits:
        first.blocks["false_block"] = second.blocks["true_block"]
    return fits


def _join_select(before: list[Op], select: Op) -> bool:
    choices, mask = [*select.inputs, None, None][:2]
    if not isinstance(choices, list) or len(choices) != 2 or not isinstance(select.outputs[0], str):
        return False
    index = next((i for i in reversed(range(len(before))) if before[i].blocks), None)
    if index is None or before[index].type != "conditional_block":
        return False
    conditional, between = before[index], before[index + 1 :]
    written = [name for op in between for name in op.certain_writes()]
    fits = (
        conditional.attributes["is_scalar_condition"]
        and any(
            (op.type, op.inputs[:1], op.outputs[:1]) == ("cast", conditional.inputs, [mask]) for op in between
        )
        and written.count(str(mask)) == 1
        and not {*choices, *conditional.inputs, select.outputs[0]}.intersection(written)
        and conditional.inputs[0] not in conditional.inner_writes()
        and select.outputs[0] not in conditional.inner_writes()
        and not any(select.outputs[0] in op.reads() for op in between)
    )
    if fits:
        conditional.blocks["false_block"].results.append(choices[0])
        conditional.blocks["true_block"].results.append(choices[1])
        conditional.outputs[0] = [*(conditional.outputs[0] or ()), select.outputs[0]]
    return bool(fits)
