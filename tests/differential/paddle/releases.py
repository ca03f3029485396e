"""A call that shows each named behaviour. Running this module asks every release, and records the answers:

PYTHONPATH=tests python -m differential.paddle.releases
"""

from copy import deepcopy

import numpy as np

import opregistry
from differential import protocol, recordings
from differential.draw import Call, Draw, call
from differential.oracle import Oracle
from differential.paddle import ERAS, INTERPRETERS
from differential.paddle.spellings import in_release
from differential.routes import ROUTES
from opregistry.formats.paddle.releases import RELEASES

RECORDINGS = recordings.path_of("paddle", "releases.jsonl.gz")


def floats(*values):
    return np.float32(values)


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape) / 2


def backwards(start, end, step):
    return "strided_slice", call(
        ramp(6), axes=[0], starts=[start], ends=[end], strides=[step], infer_flags=[1]
    )


def resize(name, x, **attributes):
    method = name.partition("_")[0]
    return name, call(
        x, interp_method=method, align_corners=False, align_mode=0, **attributes
    ).differentiating()


def yolo():
    inputs = ramp(1, 6, 1, 2) / 4, np.int32([[20, 40]])
    return call(*inputs, anchors=[3, 5], class_num=1, conf_thresh=0.01, downsample_ratio=8).differentiating()


def proposals():
    """No box fits the second image."""
    anchors, sizes = floats(2, 2, 12, 12).reshape(1, 1, 1, 4), floats([30, 30, 1], [2, 2, 1])
    limits = {"pre_nms_top_n": 5, "post_nms_top_n": 5, "nms_thresh": 0.5, "min_size": 4.0, "eta": 1.0}
    return call(ramp(2, 1, 1, 1), 0 * ramp(2, 4, 1, 1), sizes, anchors, 0 * anchors + 1, **limits)


def average():
    window = {"kernel_size": [2, 2], "strides": [2, 2], "paddings": [0, 0], "ceil_mode": True}
    return call(ramp(1, 1, 3, 3), pooling_type="avg", exclusive=False, **window)


def scattered_mean():
    inputs = np.int32([[-3, 1]]), np.int64([[0]]), np.int32([[0]])
    return call(*inputs, axis=1, reduce="mean", include_self=True)


def quantised():
    limits = {"bit_length": 4, "quant_axis": -1, "round_type": 0, "is_test": True}
    return call(ramp(4), floats(2), floats(0), **limits).differentiating()


# By behaviour: an operator of a ProgramDesc, and its call.
PROBES = {
    "has_0d_tensors": [
        ("reduce_mean", call(ramp(2, 2), axis=[0, 1], reduce_all=True)),
        ("dot", call(ramp(2, 2), ramp(2, 2))),
        ("slogdeterminant", call(floats([2, 1], [1, 3])).differentiating()),
    ],
    "operators_giving_0d": [
        ("arg_max", call(ramp(3), axis=0).differentiating()),
        ("squeeze2", call(ramp(1), axis=[0]).differentiating()),
        ("gather_nd", call(ramp(3), np.int64([1])).differentiating()),
        ("kthvalue", call(ramp(3), k=2, axis=0).differentiating()),
    ],
    "flat_argmax_keeps_rank": [("arg_max", call(ramp(2, 2), axis=0, flatten=True, keepdims=True))],
    "lu_status_may_be_0d": [
        ("lu", call(floats([2, 1], [1, 3]), pivot=True).differentiating().using(outputs=[2]))
    ],
    "takes_negative_indices": [("gather_nd", call(ramp(2, 2), np.int64([[-1]])).differentiating())],
    "promotes_dtypes": [("elementwise_add", call(floats(0.5), np.float64([2])).differentiating())],
    "mod_swaps_operands": [("elementwise_mod", call(np.int32([3]), np.int32([[5, 7]])))],
    "pow_swaps_operands": [("elementwise_pow", call(floats(2), floats([3, 5])).differentiating())],
    "comparison_swaps_operands": [
        ("less_than", call(floats(1, 4), floats([2, 3], [0, 5])).differentiating())
    ],
    "integer_mod_has_sign_of_divisor": [("elementwise_mod", call(np.int32([-7, 7]), np.int32([3, -3])))],
    "floor_division_rounds_down": [("elementwise_floordiv", call(np.int32([-7, 7]), np.int32([2, -2])))],
    "sum_widens_int32": [("reduce_sum", call(np.int32([[1, 2]]), axis=[1]))],
    "scattered_integer_mean_rounds_down": [("put_along_axis", scattered_mean())],
    "round_ties": [("round", call(ramp(16)).differentiating())],
    "matrix_rank_is_int64": [("matrix_rank", call(ramp(1, 2, 2), use_default_tol=True).differentiating())],
    "trace_calls_its_axes_dim": [("trace", call(ramp(2, 2, 2)))],
    "trace_heeds_order_of_axes": [("trace", call(ramp(2, 3, 2), offset=1, axis1=1, axis2=0))],
    "backward_slice_has_python_bounds": [backwards(4, -1, -1)],
    "backward_slice_can_miss_first_element": [backwards(4, -7, -1)],
    "backward_slice_counts_from_end": [backwards(4, 0, -2)],
    "leaky_relu_takes_larger_line": [("leaky_relu", call(floats(-1, 1), negative_slope=2.0))],
    "mish_has_lower_threshold": [("mish", call(floats(-2.5, 1), threshold=2.0))],
    "hardshrink_keeps_threshold": [("hard_shrink", call(floats(-1, 1, 2), threshold=1.0))],
    "inclusive_average_divides_by_kernel": [("pool2d", average())],
    "resize_multiplies_in_float64": [
        resize("nearest_interp_v2", ramp(1, 1, 10, 1), scale=[0.7, 1.0]),
        resize("bilinear_interp_v2", ramp(1, 1, 10, 2), scale=[0.7, 1.5]),
    ],
    "resize_centres_lone_pixel_outside_images": [resize("linear_interp_v2", ramp(1, 1, 4), out_w=1)],
    "nearest_voxel_is_rounded_before_bounds": [
        ("grid_sampler", call(ramp(1, 1, 2, 2, 2), 0 * ramp(1, 1, 1, 1, 3) + 1.1, mode="nearest"))
    ],
    "pos_weight_applies_to_signed_logit": [
        (
            "sigmoid_cross_entropy_with_logits",
            call(floats([-1, 2]), floats([1, 0]), floats([2, 3])).differentiating(0),
        )
    ],
    "quantisation_always_reads_qmax": [("quantize_linear", quantised())],
    "yolo_map_is_square": [("yolo_box", yolo())],
    "proposals_fill_empty_images": [("generate_proposals", proposals().differentiating())],
    "nms_pads_result": [("nms", call(floats([0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]), iou_threshold=0.5))],
    "leaky_relu_gradient_at_0_is_1": [("leaky_relu", call(floats(0, 1), negative_slope=0.5))],
    "ties_share_gradient": [
        ("elementwise_max", call(floats(1, 2), floats(1, 3))),
        ("reduce_max", call(floats([1, 1], [2, 3]), axis=[1])),
    ],
    "clip_bounds_get_gradient": [("clip", call(floats(0, 1, 2), min=0.0, max=2.0))],
    "gather_overwrites_gradient": [("gather", call(ramp(2), np.int64([1, 1])))],
    "scattered_rows_keep_gradient": [
        ("scatter", call(ramp(2, 1), np.int64([1]), ramp(1, 1), overwrite=True))
    ],
    "ignored_label_has_gradient": [
        (
            "softmax_with_cross_entropy",
            call(ramp(2, 2), np.int64([[0], [1]]), ignore_index=1).using(outputs=[1]),
        )
    ],
}


def answers(name, probe, oracles):
    """Of each release that has the operator."""
    for era, oracle in oracles.items():
        asked = in_release(lambda d: deepcopy(probe), era, Draw(name, 0))
        asked.op, options = f"paddle.fluid::{name}", asked.options
        asked = Call(**protocol.loads(protocol.dumps(vars(asked))))
        asked.options = {key: value for key, value in options.items() if key != "interpreter"}
        is_stray = RELEASES[era].slice_before_start_reads_stray_memory and asked.attributes.get("ends") == [
            -7
        ]
        if not is_stray and "refusal" not in (answer := oracle.ask(asked)):
            yield asked, answer


def main():
    """The first release is kept, and those on either side of a change."""
    oracles = {era: Oracle(INTERPRETERS[ERAS.index(era)], "differential.paddle.worker") for era in RELEASES}
    kept = []
    for behaviour, probes in PROBES.items():
        for name, probe in probes:
            pairs = list(answers(name, probe, oracles))
            texts = [rounded(answer) for _, answer in pairs]
            kept += [pair for i, pair in enumerate(pairs) if not i or len(set(texts[i - 1 : i + 2])) > 1]
            changes = [
                pairs[i][0].attributes["era"] for i in range(1, len(pairs)) if texts[i] != texts[i - 1]
            ]
            print(f"{behaviour}, {name}: {len(pairs)} releases answer, and it changes in {changes}")
            for asked, answer in pairs:
                try:
                    ROUTES["torch"](asked, answer)
                except (AssertionError, opregistry.Error) as error:
                    print(f"    MISMATCH in {asked.attributes['era']}: {str(error)[:200]}", flush=True)
    recordings.write(RECORDINGS, kept)
    for oracle in oracles.values():
        oracle.close()


def rounded(answer):
    arrays = [x for x in (*answer["outputs"], *(answer["gradients"] or ())) if x is not None]
    return protocol.dumps([np.asarray(x.round(3) + 0) if x.dtype.kind == "f" else x for x in arrays])


if __name__ == "__main__":
    main()
