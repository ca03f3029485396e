"""Conditionals, loops and tensor arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import appending, arrays, block_variables, lod
from opregistry.formats.paddle.appending import Appended
from opregistry.formats.paddle.arrays import TensorArray
from opregistry.formats.paddle.common import flipped
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.operands import Count
from opregistry.graph import Builder, DType, Ints, Value, checks, control_flow
from opregistry.graph.builder import END
from opregistry.graph.legacy import Body
from opregistry.recipes import segments

Path = Callable[[], Sequence[Any]]


def _either(g: Builder, condition: Value, then: Path, otherwise: Path) -> list[Any]:
    condition = control_flow.truth(g, condition)
    if condition.const is not None:
        return list(then() if condition.const else otherwise())
    others = control_flow.traced(g, otherwise)
    forms: list[block_variables.Form] = []

    def first() -> list[Value]:
        results = then()
        forms.extend(block_variables.common_form(g, *pair) for pair in zip(results, others, strict=False))
        return block_variables.tensors_of(g, forms, results)

    tensors = control_flow.branch(
        g, condition, first, lambda: block_variables.tensors_of(g, forms, otherwise())
    )
    return block_variables.variables_of(forms, tensors)


@op("if", onnx="If", torch="if")
def if_(g: Builder, cond: Value, *, true_block: Body, false_block: Body) -> list[Any]:
    return _either(g, cond, true_block, false_block)


@op("", "conditional_block, conditional_block_infer", onnx="If", torch="if")
def conditional_block(
    g: Builder, cond: Value, *, true_block: Body, false_block: Body, is_scalar_condition: bool = False
) -> list[Any]:
    """Unless is_scalar_condition is set, the block runs when the condition has any elements at all."""
    condition = cond if is_scalar_condition else g.cast(g.count(cond), DType.INT64) > 0
    return _either(g, condition, true_block, false_block)


@op("", "select_input", onnx="If", torch="if")
def select_input(g: Builder, x: list[Value], mask: Value) -> Any:
    """Gives X[Mask], so the result of the false branch comes first."""
    if len(x) == 1:
        return x[0]
    rest = x[1:]
    return _either(
        g, mask, lambda: [select_input(g, rest, mask - 1) if rest[1:] else rest[0]], lambda: x[:1]
    )[0]


@op("while", "while Condition=cond X=loop_values", onnx="Loop", torch="while")
def while_(
    g: Builder, loop_values: list[Value] | None, cond: Value, *, body: Body, stacked: Ints = ()
) -> list[Any]:
    initial = loop_values or []
    if cond.const is not None and not cond.const.any():
        return initial
    if len(body.graph.inputs) != len(initial) or len(body.graph.outputs) != len(initial) + 1:
        raise Error(f"its body does not take and give its {len(initial)} loop values")
    appended = {
        position: as_array(each)
        for position, each in enumerate(initial)
        if isinstance(each, TensorArray) and appending.only_appends(body.graph, position)
    }
    while True:
        finals, unfit = _loop(g, initial, cond, body, appended, stacked)
        if not unfit:
            return finals
        appended = {position: each for position, each in appended.items() if position not in unfit}


def _loop(
    g: Builder, initial: list[Any], cond: Value, body: Body, appended: dict[int, TensorArray], stacked: Ints
) -> tuple[list[Any], set[int]]:
    """The last loop values, or else the `appended` arrays whose elements cannot be collected.

    What a loop collects must have one size in every turn, as it has where the array is then `stacked`.
    """
    # Only its length is carried for an array that is appended to.
    start = [
        g.cast(arrays.length(g, appended[position]), DType.INT64) if position in appended else each
        for position, each in enumerate(initial)
    ]
    latest: dict[int, Appended] = {}

    def turn(variables: Sequence[Any]) -> list[Any]:
        going, *results = body(*(Appended(x) if i in appended else x for i, x in enumerate(variables)))
        latest.update({position: results[position] for position in appended})
        return [going, *(x.length if i in appended else x for i, x in enumerate(results))]

    after = control_flow.traced(g, lambda: turn([_unknown(g, each) for each in start]))[1:]
    if unfit := {position for position, each in latest.items() if not each.can_be_collected}:
        return [], unfit
    # Each trace names the sizes made inside the loop anew, so a name that recurs is constant in the loop.
    outer = {size for each in latest.values() for item in each.items for size in item.shape}
    forms = [block_variables.common_form(g, new, old) for new, old in zip(after, start, strict=True)]

    def step(index: Value, *tensors: Value) -> list[Value]:
        going, *results = turn(block_variables.variables_of(forms, tensors))
        collected = [tensor for each in latest.values() for tensor in each.collected(g)]
        return [going, *block_variables.tensors_of(g, forms, results), *collected]

    carried = block_variables.tensors_of(g, forms, start)
    tensors = control_flow.loop(g, step, carried, condition=cond)
    finals, collected = block_variables.variables_of(forms, tensors), iter(tensors[len(carried) :])
    for position, each in latest.items():
        is_uniform = position in stacked or all(outer.issuperset(item.shape) for item in each.items)
        if not (is_uniform and each.can_be_collected):
            unfit.add(position)
        finals[position] = arrays.extended(
            g, appended[position], each.items, next(collected), next(collected)
        )
    return finals, unfit


def _unknown(g: Builder, variable: Any) -> Any:
    """Without its contents, so that a trace of the first turn takes every path."""
    return dataclasses.replace(variable, const=None, items=None) if isinstance(variable, Value) else variable


@op("", "recurrent", onnx="Loop", torch="for")
def recurrent(
    g: Builder,
    inputs: list[Value],
    initial_states: list[Value] | None,
    *,
    sub_block: Body,
    reverse: bool = False,
) -> list[Value]:
    """It steps along the first axis of its inputs."""
    states, steps = initial_states or [], g.size(inputs[0], 0)

    def step(index: Value, *current: Value) -> list[Value]:
        return sub_block(
            *(g.Gather(each, steps - 1 - index if reverse else index) for each in inputs), *current
        )

    outputs = control_flow.loop(g, step, states, count=steps)[len(states) :]
    return [flipped(g, each, [0]) for each in outputs] if reverse else outputs


@op("assert", "assert Carried=carried", onnx="Reshape", torch="torch._assert", ignore=["summarize"])
def assert_(
    g: Builder, cond: Value, data: list[Value] | None, carried: Value | None, *, is_chained: bool = False
) -> Value:
    """It stops the run unless the condition holds, and gives `carried`, or else the condition.

    In a model, assertions are chained: each hands on a flag, and the flag is checked with the first output.
    """
    holds, result = control_flow.truth(g, cond), cond if carried is None else carried
    if is_chained and holds.const is not None:
        return result & holds  # its branch may never run
    checked = checks.require(g, result, holds, "an assertion failed")
    return dataclasses.replace(result, inner=checked.inner, const=checked.const, items=checked.items)


@op("undefined", onnx="", torch="")
def undefined(g: Builder) -> Any:
    """Stands for a variable before the block that first writes it."""
    return block_variables.Undefined()


@op("", "feed Lengths=lengths OuterLengths=outer_lengths", onnx="", torch="", ignore=["col"])
def feed(g: Builder, x: Value, lengths: Value | None, outer_lengths: Value | None) -> Value:
    """An input of a model, with the lengths of its sequences if it has a LoD."""
    return lod.with_checked_levels(g, x, [each for each in (lengths, outer_lengths) if each is not None])


@op("", "fetch -> Out Lengths OuterLengths", onnx="", torch="", ignore=["col"], reads_lod="x")
def fetch(g: Builder, x: Value) -> tuple[Value, ...]:
    """An output of a model, with the lengths of each level of its LoD. A level that it lacks is empty."""
    if not isinstance(x, Value):
        raise UnsupportedError("an output must be a tensor")
    levels = [*lod.levels_of(x), *[g.vector([])] * 2][:2]
    return x, *(g.cast(each, DType.INT64) for each in levels)


def as_array(operand: Any) -> TensorArray:
    if operand is None or isinstance(operand, block_variables.Undefined):
        return arrays.Listed()
    if not isinstance(operand, TensorArray):
        raise Error(f"it needs a tensor array, got {operand}")
    return operand


@op("create_array", onnx="", torch="[]", ignore=["dtype"])
def create_array(g: Builder) -> TensorArray:
    return arrays.Listed()


@op("array_write_", "write_to_array Array=array", onnx="Concat", torch="list.append")
def array_write(g: Builder, array: Value | None, x: Value, *, i: Count) -> TensorArray | Appended:
    if isinstance(array, Appended):
        return array.with_item(x)
    return arrays.write(g, as_array(array), i, x)


@op("array_read", "read_from_array", onnx="Slice, Reshape", torch="list[i]")
def array_read(g: Builder, array: Value, *, i: Count) -> Value:
    return arrays.read(g, as_array(array), i)


@op("array_length, lod_array_length", "lod_array_length", onnx="Shape", torch="len")
def array_length(g: Builder, x: Value) -> Value:
    return g.vector([x.length if isinstance(x, Appended) else arrays.length(g, as_array(x))])


@op("array_pop", onnx="Slice", torch="list.pop")
def array_pop(g: Builder, input: Value, *, index: int = -1) -> tuple[TensorArray, Value]:
    array = as_array(input)
    if isinstance(array, arrays.Listed):
        popped, items = arrays.read(g, array, index), list(array.items)
        del items[index]
        return arrays.Listed(tuple(items)), popped
    head, tail = arrays.sliced(g, array, 0, index), arrays.sliced(g, array, index + 1 or END, END)
    assert isinstance(head, arrays.Packed) and isinstance(tail, arrays.Packed)
    rest = arrays.Packed(
        g.concat([head.data, tail.data], 0), g.concat([head.table, tail.table], 0), array.prototype
    )
    return rest, arrays.read(g, array, index)


@op("array_to_tensor", "tensor_array_to_tensor", onnx="Concat", torch="torch.cat, torch.stack")
def array_to_tensor(g: Builder, x: Value, *, axis: int = 0, use_stack: bool = False) -> tuple[Value, Value]:
    return arrays.joined(g, as_array(x), axis, use_stack)


@op("slice_array_dense Starts=start", onnx="Slice, Reshape", torch="list[i]")
def slice_array_dense(g: Builder, input: Value, *, start: Count) -> Value:
    return arrays.read(g, as_array(input), start)


@op("slice_array Starts=start Ends=end", onnx="Slice", torch="list[a:b]")
def slice_array(g: Builder, input: Value, *, start: Count, end: Count) -> TensorArray:
    return arrays.sliced(g, as_array(input), start, end)


@op("", "select_output", onnx="Identity", torch="if")
def select_output(g: Builder, x: Value, mask: Value) -> list[Value]:
    """Paddle writes only Out[Mask]. Here each of the two results is the input."""
    return [x, x]


def _rows_where(g: Builder, mask: Value) -> list[Value]:
    flags = g.reshape(g.cast(mask, DType.BOOL), [-1])
    return [segments.true_positions(g, each) for each in (flags, ~flags)]


@op("", "split_lod_tensor", onnx="NonZero, Gather", torch="x[mask], x[~mask]")
def split_lod_tensor(g: Builder, x: Value, mask: Value, *, level: Literal[0] = 0) -> tuple[Value, ...]:
    """The rows for which the mask holds, and then the others."""
    if lod.lengths_of(x) is not None:
        raise UnsupportedError("an input with a LoD is not supported")
    return tuple(g.Gather(x, rows) for rows in _rows_where(g, mask))


@op("", "merge_lod_tensor, merge_lod_tensor_infer", onnx="Concat, Gather", torch="torch.index_copy")
def merge_lod_tensor(
    g: Builder, x: Value, mask: Value, in_true: Value, in_false: Value, *, level: Literal[0] = 0
) -> Value:
    """The reverse of split_lod_tensor."""
    rows = g.concat(_rows_where(g, mask), 0)
    return g.Gather(g.concat([in_true, in_false], 0), g.ops("TopK", 2, rows, g.Shape(rows), largest=0)[1])
