"""What a whole program says of its operators, beyond their own attributes."""

from __future__ import annotations

from opregistry.formats.paddle.program import Block, Declared, Program

_ANY_SIZE = frozenset(
    {"conv2d", "depthwise_conv2d", "batch_norm", "pool2d", "elementwise_add", "scale", "softmax"}
    | {"relu", "relu6", "prelu", "leaky_relu", "sigmoid", "transpose2", "squeeze2"}
)


def thaw_batch_norms(block: Block) -> None:
    """An export in evaluation mode sets use_global_stats everywhere. Only a mixture was a choice."""
    norms = [
        op.attributes
        for op in block.walk()
        if op.type in ("batch_norm", "sync_batch_norm", "sync_batch_norm_")
    ]
    if all(each.get("use_global_stats") and each.get("is_test") for each in norms):
        for attributes in norms:
            attributes.update(use_global_stats=False, trainable_statistics=False)


def mark_last_squeezes(block: Block) -> None:
    """One whose result only leaves the model, whatever its rank, need not know which free sizes are 1."""
    read: set[str] = set()
    for op in reversed(block.ops):
        is_read = not read.isdisjoint(op.certain_writes())
        squeezes_all = (
            op.type in ("squeeze", "squeeze2") and not op.attributes.get("axes") and not any(op.inputs[1:])
        )
        if squeezes_all and not is_read:
            op.attributes["is_last"] = True
        on_last_axis = op.type == "softmax" and op.attributes.get("axis", -1) == -1
        if is_read or not (squeezes_all or on_last_axis or op.type == "scale"):
            read |= op.reads()


def free_image_sizes(program: Program) -> None:
    """Paddle 1 made a fully convolutional network declare one image size, and then took any."""
    ops = list(program.block.walk())
    if all(op.type in _ANY_SIZE and op.attributes.get("era") == "1.8" for op in ops):
        for name, declared in program.inputs.items():
            if len(declared.shape) == 4 and all(op.attributes.get("data_format") != "NHWC" for op in ops):
                program.inputs[name] = Declared(declared.dtype, (*declared.shape[:2], None, None))
