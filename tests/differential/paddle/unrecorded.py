"""What tests/paddle checks in place of a recorded call, for the lowerings that ../unrecorded.toml lists."""

from opregistry import catalog
from opregistry.graph.lowering import lowering_of


def _both(names):
    return [f"{table}::{name}" for name in names.split() for table in ("paddle", "paddle.fluid")]


def _pir(names):
    return [f"paddle::{name}" for name in names.split()]


def _fluid(names):
    return [f"paddle.fluid::{name}" for name in names.split()]


# No CPU build runs these names, but one runs another name of the same lowering, which this gives.
TWINS = {
    **dict(
        zip(
            *(
                each("as_strided index_select_strided view_dtype view_shape full_int_array")
                for each in (_fluid, _pir)
            ),
            strict=True,
        )
    ),
    **dict(
        zip(
            *(each("depend dequantize_linear lookup_table soft_relu tril_triu") for each in (_pir, _fluid)),
            strict=True,
        )
    ),
    **dict.fromkeys(_both("depthwise_conv2d_bias"), "paddle::depthwise_conv2d"),
    **dict.fromkeys(_both("depthwise_conv3d_bias"), "paddle::conv3d"),
    **dict.fromkeys(_both("restrict_nonzero"), "paddle::nonzero"),
    **dict.fromkeys(["paddle::sync_batch_norm_", "paddle.fluid::sync_batch_norm"], "paddle::batch_norm"),
    "paddle::conv2d_transpose_bias": "paddle.fluid::conv2d_transpose_bias",
    "paddle::shadow_feed": "paddle::assign",
}

# These take or give what is no tensor, such as a block or an array. By the recorded program that has them.
IN_PROGRAMS = {
    "branches_2": _fluid("conditional_block"),
    "decoder_2": _pir("undefined"),
    "branches_3": _pir("if"),
    "edited_list_3": _pir(
        "array_length array_pop array_read array_to_tensor array_write_ assign_array create_array "
        "slice_array slice_array_dense while"
    ),
    "tensor_array_1": _fluid("lod_array_length read_from_array tensor_array_to_tensor while write_to_array"),
    "dynamic_rnn_1": _fluid(
        "array_to_lod_tensor feed fetch lod_rank_table lod_tensor_to_array max_sequence_len "
        "reorder_lod_tensor_by_rank shrink_rnn_memory"
    ),
    "static_rnn_1": _fluid("recurrent"),
    "beam_search_1": _fluid("beam_search beam_search_decode"),
}
# Other names of those, which Python never writes.
RENAMED_IN_PROGRAMS = {
    "paddle.fluid::conditional_block_infer": "paddle.fluid::conditional_block",
    "paddle::lod_array_length": "paddle::array_length",
    **dict(zip(*(each("beam_search beam_search_decode") for each in (_pir, _fluid)), strict=True)),
}

BY_FORMULA = [
    *_both(
        "batch_fc correlation cudnn_lstm flash_attn fused_attention fused_feedforward fused_gemm_epilogue "
        "fused_softmax_mask_upper_triangle fusion_transpose_flatten_concat margin_cross_entropy "
        "max_with_index min_with_index skip_layernorm yolo_box_head yolo_box_post"
    ),
    *_pir("rms_norm fast_rms_norm shape_broadcast legacy_generate_proposals legacy_matmul multiclass_nms"),
    *_fluid("bilateral_slice tensor_unfold unzip"),
]


def respelled(source, target, inputs, attributes):
    """The inputs and attributes of a call, for another name of the same lowering."""
    old, new = (lowering_of(catalog.resolve(name)).function.spelling for name in (source, target))
    operands = {slot.parameter: x for slot, x in zip(old.slots, inputs, strict=False) if x is not None}
    named = {
        new.attributes[key]: attributes[name] for key, name in old.attributes.items() if name in attributes
    }
    slots = {slot.parameter: slot for slot in new.slots}
    named |= {new.attributes[key]: operands[key] for key in operands if key not in slots}
    return [
        operands.get(slot.parameter) if slots[slot.parameter] is slot else None for slot in new.slots
    ], named
