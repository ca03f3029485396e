"""What a whole program says of its operators, beyond their own attributes."""

from __future__ import annotations

from opregistry.formats.paddle.program import Block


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
    """One whose result only leaves the model need not know which free sizes are 1."""
    read: set[str] = set()
    for op in reversed(block.ops):
        is_read = not read.isdisjoint(op.certain_writes())
        if op.type in ("squeeze", "squeeze2") and not is_read:
            op.attributes["is_last"] = True
        if op.type != "scale" or is_read:
            read |= op.reads()
