"""Gives a model inputs and outputs for its LoDs: `NAME.lengths`, and for a second level `NAME.outer_lengths`.

A model's names are needed before it is lowered, so this follows the LoD through the program itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opregistry import catalog
from opregistry.catalog.lists import flat
from opregistry.errors import FileError
from opregistry.formats.paddle.program import FLUID, Block, Declared, Op, Program
from opregistry.formats.paddle.releases import RELEASES
from opregistry.graph import DType

_SUFFIXES = (".lengths", ".outer_lengths")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Operators that read the LoD of an input, unless one of `_COUNT_SLOTS` is given in its place.
_READERS = _words(
    """attention_lstm beam_search beam_search_decode bipartite_match box_clip chunk_eval crf_decoding
    ctc_align detection_map edit_distance filter_by_instag fused_embedding_fc_lstm fused_embedding_seq_pool
    fusion_gru fusion_lstm fusion_seqconv_eltadd_relu fusion_seqexpand_concat_fc fusion_seqpool_concat
    fusion_seqpool_cvm_concat gru linear_chain_crf lod_rank_table lod_reset lstm lstmp match_matrix_tensor
    retinanet_target_assign row_conv sequence_concat sequence_conv sequence_enumerate sequence_erase
    sequence_expand sequence_expand_as sequence_pad sequence_pool sequence_reshape sequence_reverse
    sequence_scatter sequence_slice sequence_softmax sequence_topk_avg_pooling target_assign var_conv_2d
    warpctc add_position_encoding"""
)
_COUNT_SLOTS = _words("RoisNum Length InputLength LogitsLength HypsLength SeqLength")
# Any operator reads the LoD of regions.
_REGION_SLOTS = _words("ROIs FpnRois MultiLevelRois MultiLevelScores")

# For an operator that makes a LoD of one level, the outputs that have it.
_MAKERS = {
    "array_to_lod_tensor": "Out",
    "collect_fpn_proposals": "FpnRois",
    "distribute_fpn_proposals": "MultiFpnRois",
    "filter_by_instag": "Out",
    "generate_proposals": "RpnRois RpnRoiProbs",
    "generate_proposals_v2": "RpnRois RpnRoiProbs",
    "im2sequence": "Out",
    "locality_aware_nms": "Out",
    "matrix_nms": "Out Index",
    "mine_hard_examples": "NegIndices",
    "multiclass_nms": "Out",
    "multiclass_nms2": "Out Index",
    "multiclass_nms3": "Out Index",
    "retinanet_detection_output": "Out",
    "roi_perspective_transform": "Out",
    "sequence_expand_as": "Out",
    "sequence_unpad": "Out",
}
# These count each image's rows in an output of their own, and later releases set no LoD beside it.
_COUNTING_MAKERS = _words("matrix_nms multiclass_nms3")
# Operators whose results have no LoD, as their rows are not their input's.
_DROPPERS = _words(
    """bipartite_match chunk_eval detection_map edit_distance fill_constant_batch_size_like
    fused_embedding_seq_pool fusion_seqpool_concat fusion_seqpool_cvm_concat gather gather_nd index_select
    is_empty linear_chain_crf lod_array_length masked_select max_sequence_len mean sequence_mask sequence_pad
    shape size stack target_assign tensor_array_to_tensor unique warpctc where_index"""
)
# The input that lends its LoD, where that is not the first.
_LENDERS = {"lookup_table": "Ids", "box_coder": "PriorBox TargetBox"}


def add_inputs(program: Program, file: Path) -> None:
    """For each input whose LoD some operator reads."""
    for name, declared in list(program.inputs.items()):
        if declared.lod_levels < 1 or not _is_read(program, name):
            continue
        if declared.lod_levels > len(_SUFFIXES):
            raise FileError(
                f"The input {name!r} of {file} has {declared.lod_levels} levels of LoD; two are supported."
            )
        names = [name + suffix for suffix in _SUFFIXES[: declared.lod_levels]]
        program.inputs |= dict.fromkeys(names, Declared(DType.INT64, (None,)))
        program.block.ops.insert(0, Op(FLUID, "feed", [name, *names], [name]))
        program.notes.append(f"The input {name!r} has a LoD. Feed {_meaning(names)}.")


def add_outputs(program: Program, wanted: Sequence[str] | None) -> None:
    """After the graph's own outputs. Where other tensors are wanted, only the lengths that are named."""
    levels = _follow(program, program.block, {})
    bases = [name.removesuffix(each) for name in wanted or () for each in _SUFFIXES if name.endswith(each)]
    for name in dict.fromkeys(bases if wanted else program.block.results):
        names = [name + suffix for suffix in _SUFFIXES[: levels.get(name, 0)]]
        if names and names[0] not in program.inputs:
            program.block.ops.append(Op(FLUID, "fetch", [name], [None, *names]))
            program.block.results = [*program.block.results, *names]
            program.notes.append(f"The output {name!r} has a LoD. The model gives {_meaning(names)}.")


def _meaning(names: list[str]) -> str:
    outer = "".join(f", and the number of sequences in each group as {name!r}" for name in names[1:])
    return f"the number of rows of each sequence or image as {names[0]!r}{outer}"


def _by_slot(op: Op, side: str) -> dict[str, list[str]]:
    entry = catalog.find(op.framework, op.type)
    slots = getattr(entry, side) if entry else ()
    return {
        slot.rstrip("*?"): flat([operand])
        for slot, operand in zip(slots, getattr(op, side), strict=False)
        if operand
    }


def _is_read(program: Program, name: str) -> bool:
    reached = {name}
    for op in program.block.walk():
        if reached.isdisjoint(flat(op.inputs)):
            continue
        slots = _by_slot(op, "inputs")
        has_regions = any(reached.intersection(slots.get(slot, ())) for slot in _REGION_SLOTS)
        # Scores without an axis for the images belong to regions.
        has_regions |= op.type in _MAKERS and _rank(program, slots.get("Scores")) == 2
        is_counted = op.type != "sequence_slice" and not _COUNT_SLOTS.isdisjoint(slots)
        if (op.type in _READERS or has_regions) and not is_counted:
            return True
        if op.type not in ("conv2d", "conv3d", "conv2d_transpose", "depthwise_conv2d"):
            reached.update(op.certain_writes())
    return False


def _rank(program: Program, names: list[str] | None) -> int | None:
    return len(program.shapes.get(names[0], ())) if names else None


def _follow(program: Program, block: Block, levels: dict[str, int]) -> dict[str, int]:
    """Updates the number of levels of each variable's LoD, to what it is after the block."""
    nms_sets_lod = any(RELEASES[era].counting_nms_sets_lod for era in program.eras)
    for op in block.ops:
        if op.type in _MAKERS and op.framework == FLUID:
            made = int(nms_sets_lod or op.type not in _COUNTING_MAKERS)
            slots = _by_slot(op, "outputs")
            levels |= {name: made for slot in _MAKERS[op.type].split() for name in slots.get(slot, ())}
        elif op.type in ("feed", "beam_search", "beam_search_decode"):
            levels |= dict.fromkeys(op.certain_writes()[:2], len(op.inputs) - 1 if op.type == "feed" else 2)
        elif op.blocks:
            for inner in op.blocks.values():
                _follow(program, inner, levels)
                pairs = zip(flat(op.outputs), inner.results, strict=False)
                levels |= {name: max(levels.get(name, 0), levels.get(result, 0)) for name, result in pairs}
        elif levels or op.type == "lod_reset":
            levels |= _passed_on(program, op, levels)
    return levels


def _passed_on(program: Program, op: Op, levels: dict[str, int]) -> dict[str, int]:
    slots = _by_slot(op, "inputs")
    lenders = [name for slot in _LENDERS.get(op.type, "").split() for name in slots.get(slot, ())]
    lenders = lenders or flat(op.inputs[:1])
    level = max((levels.get(name, 0) for name in lenders), default=0)
    if op.type == "lod_reset":
        of_y = max((levels.get(name, 0) for name in slots.get("Y", ())), default=0)
        level = of_y or (level + 1 if op.attributes.get("append") else 1)
    elif op.type == "sequence_pool":
        level = max(level - 1, 0)
    elif op.type in _DROPPERS or (lenders and _fixes_rows(program, lenders[0], op)):
        level = 0
    return dict.fromkeys(op.certain_writes(), level)


def _fixes_rows(program: Program, source: str, op: Op) -> bool:
    """Whether a free number of rows becomes a fixed one, as in a reduction or a transposition."""
    before, after = (program.shapes.get(name, ()) for name in [source, *op.certain_writes(), ""][:2])
    return bool(before) and before[0] < 0 and bool(after) and after[0] > 0
