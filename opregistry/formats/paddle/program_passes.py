"""Edits of a parsed program that depend on the program as a whole, and not on one operator."""

from __future__ import annotations

from dataclasses import replace

from opregistry.catalog.lists import flat
from opregistry.formats.paddle.complexes import COMPLEX_TYPES
from opregistry.formats.paddle.program import FLUID, Block, Declared, Op, Program
from opregistry.formats.paddle.releases import RELEASES

_ANY_SIZE = frozenset(
    {"conv2d", "depthwise_conv2d", "batch_norm", "pool2d", "elementwise_add", "scale", "softmax"}
    | {"relu", "relu6", "prelu", "leaky_relu", "sigmoid", "transpose2", "squeeze2"}
)
_ANY_RANK = frozenset(
    {"scale", "assign", "cast", "clip", "abs", "exp", "log", "sqrt", "square"}
    | {"relu", "relu6", "leaky_relu", "sigmoid", "tanh", "softplus"}
)
# A variable of our own, which says that every assertion so far has held.
_ASSERTED = "@asserted"


def unfreeze_batch_norms(block: Block) -> None:
    """Lets batch norms train where all of them set use_global_stats, as any export in evaluation mode does.

    Where only some set it, their author froze those, and they stay so.
    """
    norms = [
        op.attributes
        for op in block.walk()
        if op.type in ("batch_norm", "sync_batch_norm", "sync_batch_norm_")
    ]
    if all(each.get("use_global_stats") and each.get("is_test") for each in norms):
        for attributes in norms:
            attributes.update(use_global_stats=False, trainable_statistics=False)


def mark_last_squeezes(block: Block) -> None:
    """Marks each squeeze whose result leaves the model through operators that take any rank.

    Its rank may then vary from run to run, so it need not know beforehand which free sizes are 1.
    """
    rank_matters: set[str] = set()
    for op in reversed(block.ops):
        is_last = rank_matters.isdisjoint(op.certain_writes())
        is_squeeze = op.type in ("squeeze", "squeeze2")
        if is_squeeze and is_last:
            op.attributes["is_last"] = True
        on_last_axis = op.type == "softmax" and op.attributes.get("axis", -1) == -1
        # A squeeze that lists no axes takes any rank too.
        squeezes_all = is_squeeze and not op.attributes.get("axes") and not any(op.inputs[1:])
        if is_last and (squeezes_all or on_last_axis or op.type in _ANY_RANK):
            rank_matters.update(name for name in flat(op.inputs[1:]) if name)
        else:
            rank_matters |= op.reads()


def free_image_sizes(program: Program) -> None:
    """Paddle 1 made a fully convolutional network declare one image size, and then took any."""
    ops = list(program.block.walk())
    is_unchecked = not any(RELEASES[era].checks_fed_sizes for era in program.eras)
    if is_unchecked and all(op.type in _ANY_SIZE for op in ops):
        for name, declared in program.inputs.items():
            if len(declared.shape) == 4 and all(op.attributes.get("data_format") != "NHWC" for op in ops):
                program.inputs[name] = replace(declared, shape=(*declared.shape[:2], None, None))


def take_complex_as_pairs(program: Program) -> None:
    """A complex input or weight comes as floats with a last axis of two parts, and is marked as complex."""
    for name, declared in (program.weights | program.inputs).items():
        if declared.dtype in COMPLEX_TYPES:
            program.block.ops.insert(0, Op("paddle", "as_complex", [name], [name]))
            if name in program.inputs:
                real = COMPLEX_TYPES[declared.dtype]
                program.inputs[name] = Declared(real, (*declared.shape, 2), declared.lod_levels)
                program.notes.append(f"The input {name!r} is complex. Feed its two parts along a last axis.")


def chain_assertions(block: Block) -> None:
    """An assert writes nothing, and would be dropped. So each hands on a flag that the first result needs."""
    assertions = [op for op in block.walk() if op.type == "assert"]
    for op in assertions:
        op.inputs, op.outputs = [*op.inputs[:1], None, _ASSERTED], [_ASSERTED]
        op.framework, op.attributes = FLUID, {"is_chained": True}
    if assertions:
        # A failure is laid to the first node that writes its variable, which should be an assert.
        start = Op("paddle", "full", [], ["@true"], {"shape": (), "value": 1, "dtype": "bool"})
        block.ops[:0] = [start, Op(FLUID, "assert", ["@true"], [_ASSERTED])]
        block.ops.append(Op(FLUID, "assert", [_ASSERTED, None, block.results[0]], ["@checked"]))
        block.ops.append(Op("paddle", "assign", ["@checked"], [block.results[0]]))
