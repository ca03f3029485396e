"""If, Loop and Scan as Python's own statements, and sequences as lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.backends.torch.generator.operand import Operand, dims_of
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
    unless,
)
from opregistry.graph import Ints


def _assign(s: Scope, names: Sequence[str], values: Sequence[Any]) -> None:
    """All at once where one value is another of the variables."""
    pairs = [(name, text) for name, value in zip(names, values, strict=True) if (text := f"{value}") != name]
    if any(text in names for _, text in pairs):
        s.write(" = ".join(", ".join(side) for side in zip(*pairs, strict=True)))
    else:
        for name, text in pairs:
            s.write(f"{name} = {text}")


def _truth(condition: Operand) -> str:
    return f"{condition.scalar() if condition.numbers is not None else condition}"


@emits("If")
def branch(s: Scope, condition: Operand, *, then_branch: ir.Graph, else_branch: ir.Graph) -> list[Any]:
    if fixed := condition.fixed():
        return s.run(then_branch if fixed[0] else else_branch, [])
    results = [s.variable() for _ in s.node.outputs]
    for header, graph in ((f"if {_truth(condition)}:", then_branch), ("else:", else_branch)):
        with s.block(header):
            _assign(s, results, s.run(graph, []))
    return results


def _start(s: Scope, initial: Sequence[Operand], collected: int) -> tuple[list[str], list[str]]:
    """The variables that a loop carries, and the lists that it fills."""
    carried, lists = [s.variable() for _ in initial], [s.variable() for _ in range(collected)]
    _assign(s, [*carried, *lists], [*initial, *["[]"] * collected])
    return carried, lists


def _finish_round(s: Scope, carried: list[str], lists: list[str], results: Sequence[Any]) -> None:
    for name, result in zip(lists, results[len(carried) :], strict=True):
        s.write(f"{name}.append({result})")
    _assign(s, carried, results[: len(carried)])


def _stacked(s: Scope, steps: str, value: ir.Value) -> str:
    """A loop may make no round at all."""
    assert value.dtype is not None
    sizes = [dim if isinstance(dim, int) else 0 for dim in dims_of(value) or ()]
    return call("stack_steps", steps, tuple(sizes), s.dtype(value.dtype), "device")


@emits("Loop")
def loop(
    s: Scope,
    trips: Operand | None = None,
    condition: Operand | None = None,
    *initial: Operand,
    body: ir.Graph,
) -> list[str]:
    carried, lists = _start(s, initial, len(body.outputs) - 1 - len(initial))
    step, going = s.variable("n"), s.variable("n")
    s.naturals.add(step)
    s.write(f"{going} = {'True' if condition is None else condition.scalar()}")
    if trips is None:
        s.write(f"{step} = 0")
    with s.block(f"while {going}:" if trips is None else f"for {step} in range({trips.scalar()}):"):
        if trips is not None:
            with s.block(f"if not {going}:"):
                s.write("break")
        again, *results = s.run(body, [np.array(step, object), np.array(True, object), *carried])
        # What is read from the old variables is read before any of them changes.
        verdict = s.variable("n")
        s.write(f"{verdict} = {again.scalar()}")
        _finish_round(s, carried, lists, [s.let(f"{result}") for result in results])
        s.write(f"{going} = {verdict}")
        if trips is None:
            s.write(f"{step} = {step} + 1")
    return [
        *carried,
        *(_stacked(s, *each) for each in zip(lists, body.outputs[1 + len(carried) :], strict=True)),
    ]


@emits("Scan")
def scan(
    s: Scope,
    *inputs: Operand,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[str]:
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    carried, lists = _start(s, initial, len(body.outputs) - len(initial))
    axes, step = scan_input_axes or (0,) * len(scanned), s.variable("n")
    with s.block(f"for {step} in range({scanned[0].size(axes[0])}):"):
        slices = [
            f"{x}.select({axis}, {'-1 - ' * backwards}{step})"
            for x, axis, backwards in zip(
                scanned, axes, scan_input_directions or (0,) * len(scanned), strict=True
            )
        ]
        _finish_round(s, carried, lists, [s.let(f"{result}") for result in s.run(body, [*carried, *slices])])
    results = []
    for index, steps in enumerate(lists):
        result = _stacked(s, steps, body.outputs[len(carried) + index])
        result += ".flip(0)" if scan_output_directions and scan_output_directions[index] else ""
        results.append(result + (f".movedim(0, {scan_output_axes[index]})" if scan_output_axes else ""))
    return [*carried, *results]


@emits("SequenceMap")
def sequence_map(s: Scope, *inputs: Operand, body: ir.Graph) -> list[str]:
    _, lists = _start(s, [], len(body.outputs))
    step = s.variable("n")
    with s.block(f"for {step} in range(len({inputs[0]})):"):
        items = [f"{x}[{step}]" if isinstance(x.value.type, ir.SequenceType) else x for x in inputs]
        _finish_round(s, [], lists, s.run(body, items))
    return lists


@emits("SequenceEmpty", "SequenceConstruct")
def sequence(s: Scope, *items: Operand, dtype: int = 1) -> str:
    return code(list(items))


@emits("SequenceAt")
def sequence_at(s: Scope, items: Operand, position: Operand) -> str:
    return f"{items}[{position.scalar()}]"


@emits("SequenceLength")
def sequence_length(s: Scope, items: Operand) -> np.ndarray:
    return np.array(s.number(f"len({items})", natural=True), object)


@emits("SequenceInsert")
def sequence_insert(s: Scope, items: Operand, item: Operand, position: Operand | None = None) -> str:
    if position is None:
        return f"[*{items}, {item}]"
    index = s.number(code(position.scalar()))
    return f"[*{items}[:{index}], {item}, *{items}[{index}:]]"


@emits("SequenceErase")
def sequence_erase(s: Scope, items: Operand, position: Operand | None = None) -> str:
    if position is None:
        return f"{items}[:-1]"
    index = s.number(code(position.scalar()))
    return f"{items}[:{index}] + {items}[{index}:][1:]"


@emits("ConcatFromSequence")
def concat_from_sequence(s: Scope, items: Operand, *, axis: int, new_axis: int = 0) -> str:
    return call("torch.stack" if new_axis else "torch.cat", items, dim=unless(0, axis))


@emits("SplitToSequence")
def split_to_sequence(
    s: Scope, x: Operand, sizes: Operand | None = None, *, axis: int = 0, keepdims: int = 1
) -> str:
    if sizes is None and not keepdims:
        return f"list({x}.unbind({axis}))"
    lengths = 1 if sizes is None else sizes.scalar() if sizes.dims == () else sizes.listed()
    return f"list({call(f'{x}.split', lengths, axis)})"


@emits("Optional", "OptionalGetElement")
def optional(s: Scope, x: Operand | None = None, *, type: Any = None) -> Operand | str:
    return "None" if x is None else x


@emits("OptionalHasElement")
def optional_has_element(s: Scope, x: Operand | None = None) -> np.ndarray:
    return np.array(x is not None and s.number(f"{x} is not None"), object)
