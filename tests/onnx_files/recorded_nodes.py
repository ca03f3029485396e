"""Nodes whose results were recorded from the software that defines them, in recorded_nodes.npz.

To record again, run this file with a Python that has one of them:

    python tests/onnx_files/recorded_nodes.py {openvino,qonnx,tensorflow,mmcv}

The results are of OpenVINO 2026.5, qonnx 1.0, TensorFlow 2.22 and mmcv-full 1.5.3.
"""

import sys
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".npz")
DOMAINS = {
    "openvino": "org.openvinotoolkit",
    "qonnx": "qonnx.custom_op.general",
    "tensorflow": "",
    "mmcv": "mmcv",
}


def normal(*shape):
    return np.random.RandomState(sum(shape) + len(shape)).normal(size=shape).astype(np.float32)


def stored(contents, dtype=np.float32):
    """An input in a list is stored in the file. Any other is fed."""
    return [np.array(contents, dtype)]


def ints(contents):
    return stored(contents, np.int32)


X, IMAGE, M, C = normal(2, 4, 3, 5), normal(1, 3, 24, 40), normal(3, 4) * 2, normal(4)
N, NHWC = np.int32([[7, -7, 0, 5]]), normal(2, 5, 6, 4)
CORNERS = np.abs(normal(12, 2)) * 0.2
BOXES = np.hstack([CORNERS, CORNERS + 0.3 + np.abs(normal(2, 12).T) * 0.1])
PRIORS = np.stack([BOXES.ravel(), np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), 12)])[None]
# The tenth has the index -1, which ends them.
PIXEL_ROWS = np.hstack([-np.eye(12, 1, -9), BOXES * [30, 20, 30, 20]])
PIXEL_PRIORS = np.float32([[PIXEL_ROWS.ravel(), np.linspace(0.1, 0.3, 60)]])
IN_PIXELS = {"normalized": 0, "input_width": 30, "input_height": 20}
SCORES = np.abs(np.tanh(normal(2, 36)))
ROIS = np.float32([[3, 5, 60, 70], [0, 0, 130, 150], [20, 9, 21, 90], [9, 9, 9, 30]])
SSD = {"nms_threshold": 0.45, "confidence_threshold": 0.3}
PRIOR = {"min_size": [6.0, 9.0], "aspect_ratio": [2.0, 3.0], "offset": 0.3}
TF_RESIZE = [{}, {"align_corners": 1}, {"half_pixel_centers": 1}]
WINDOW = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
WARPS = np.float32([[0.9, 0.31, -7.13, -0.2, 2.1, 0.37, 0.01, 0.02], [2.3, 0, 0.4, 0.53, 1, -12.21, 0, 0]])
WARP_MODES = [
    ("NEAREST", "CONSTANT"),
    *(("BILINEAR", mode) for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")),
]
COLOURS = np.abs(np.tanh(normal(2, 3, 4, 3)))
LIMITS = ints(2), ints(8), stored(0.4), stored(0.3)

NODES = {
    "openvino": [
        (
            "FakeQuantize",
            [X, stored(-np.abs(C).reshape(4, 1, 1)), stored([1]), stored([-2]), stored([3])],
            {"levels": 15},
        ),
        ("FakeQuantize", [M, stored([-0.5]), stored([0.5]), stored([-1]), stored([1])], {"levels": 2}),
        (
            "PriorBox",
            [X, IMAGE],
            {**PRIOR, "max_size": [12.0, 14.0], "flip": 1, "variance": [0.1, 0.1, 0.2, 0.2]},
        ),
        (
            "PriorBox",
            [X, IMAGE],
            {**PRIOR, "max_size": [12.0, 14.0], "step": 7.0, "clip": 1, "min_max_aspect_ratios_order": 0},
        ),
        ("PriorBox", [X, IMAGE], {**PRIOR, "min_size": [0.2, 0.4], "scale_all_sizes": 0, "step": -1.0}),
        (
            "PriorBox",
            [X, IMAGE],
            {"fixed_size": [9.0, 16.0], "density": [2.0, 1.0], "fixed_ratio": [2.0], "step": 8.0},
        ),
        ("PriorBox", [X, IMAGE], {"fixed_size": [9.0], "density": [2.0], "aspect_ratio": [2.0]}),
        (
            "PriorBoxClustered",
            [X, IMAGE],
            {"width": [4.0, 9.0], "height": [7.0, 3.0], "offset": 0.5, "clip": 1},
        ),
        ("PriorBoxClustered", [X, IMAGE], {"width": [4.0], "height": [7.0], "step_w": 5.0, "step_h": 6.0}),
        ("PriorBoxClustered", [X, IMAGE], {"width": [4.0], "height": [7.0], "step": 5.0}),
        (
            "DetectionOutput",
            [normal(2, 48), SCORES, PRIORS],
            {**SSD, "keep_top_k": 9, "code_type": "CENTER_SIZE"},
        ),
        (
            "DetectionOutput",
            [normal(2, 144), SCORES, PRIORS],
            {
                **SSD,
                "keep_top_k": 20,
                "top_k": 4,
                "share_location": 0,
                "background_label_id": -1,
                "clip_after_nms": 1,
            },
        ),
        (
            "DetectionOutput",
            [normal(2, 48) * 0.1, SCORES, PRIORS[:, :1].copy()],
            {**SSD, "keep_top_k": -1, "variance_encoded_in_target": 1, "clip_before_nms": 1},
        ),
        ("Normalize", [X, stored(C)], {"eps": 0.01}),
        ("Normalize", [X, stored([2])], {"eps": 0.01, "across_spatial": 1, "channel_shared": 1}),
        ("GroupNorm", [X * 0.01, stored(C), stored(C)], {"num_groups": 2}),
        ("Swish", [X, stored(1.5)], {}),
        (
            "DeformableConv2D",
            [X, normal(2, 16, 4, 3), stored(normal(6, 2, 2, 2))],
            {
                "strides": [1, 2],
                "pads": [1, 1, 1, 1],
                "dilations": [1, 1],
                "group": 2,
                "deformable_groups": 2,
            },
        ),
        *(
            (
                "ExperimentalDetectronROIFeatureExtractor",
                [ROIS, IMAGE, normal(1, 3, 12, 20)],
                {"output_size": 2, "aligned": aligned},
            )
            for aligned in (0, 1)
        ),
        ("ExperimentalDetectronPriorGridGenerator", [M, X[:1], IMAGE], {"stride_x": 4.0}),
        ("ExperimentalDetectronTopKROIs", [ROIS, C], {"max_rois": 3}),
        (
            "ExperimentalDetectronGenerateProposalsSingleImage",
            [np.float32([30, 40, 1]), BOXES * 50, normal(8, 2, 3) * 0.3, SCORES[0, :12].reshape(2, 2, 3)],
            {"min_size": 12.0, "nms_threshold": 0.4, "pre_nms_count": 9, "post_nms_count": 8},
        ),
        *(
            (
                "ExperimentalDetectronDetectionOutput",
                [BOXES * 50, normal(12, 12), SCORES[0].reshape(12, 3), np.float32([[30, 40, 1]])],
                {
                    "num_classes": 3,
                    "score_threshold": 0.3,
                    "max_detections_per_image": most,
                    "post_nms_count": 4,
                },
            )
            for most in (3, 12)
        ),
        *(
            (
                "GenerateProposals",
                [normal(2, 3, 2, 4), normal(2, 12, 2, 4) * 0.4, np.float32(info), stored(BOXES[:3] * 40)],
                {"min_size": 6.0, "nms_thresh": 0.4, "pre_nms_topN": 20, "post_nms_topN": 7, **more},
            )
            for info, more in (
                ([[30, 40, 1], [35, 20, 2]], {}),
                ([[30, 40, 1, 2], [35, 20, 2, 0.5]], {"legacy_plus_one": 0}),
            )
        ),
        *(
            ("DetectionOutput", [normal(2, 48) * 0.3, SCORES, priors], {**SSD, "keep_top_k": 9, **more})
            for priors, more in (
                (PRIORS, {"decrease_label_id": 1, "top_k": 5}),
                (PIXEL_PRIORS, IN_PIXELS),
                (PIXEL_PRIORS, {**IN_PIXELS, "decrease_label_id": 1, "code_type": "CENTER_SIZE"}),
            )
        ),
    ],
    "qonnx": [
        ("Quant", [M, stored(np.abs(C) / 3), stored(1), stored(3)], {"signed": 0, "narrow": 1}),
        ("Quant", [M, stored(0.5), stored(0), stored(1)], {"signed": 1, "narrow": 0}),
        *(
            (
                "Quant",
                [np.arange(-9, 9, dtype=np.float32) / 4, stored(1), stored(0), stored(2)],
                {"signed": 1, "narrow": 0, "rounding_mode": mode},
            )
            for mode in ("CEIL", "floor", "UP", "DOWN", "HALF_UP", "HALF_DOWN")
        ),
        ("BipolarQuant", [M, stored(0.3)], {}),
        ("Trunc", [M, stored(0.1), stored(2), stored(8), stored(6)], {"rounding_mode": "FLOOR"}),
        ("Trunc", [M, stored(0.1), stored(2), stored(8), stored(0.4), stored(3)], {"rounding_mode": "ROUND"}),
        (
            "FloatQuant",
            [M**5, stored(0.5), stored(3), stored(2), stored(3), stored(20)],
            {"has_inf": 0, "has_nan": 0, "has_subnormal": 1, "saturation": 1},
        ),
        (
            "MultiThreshold",
            [X, stored(np.sort(M.T))],
            {"out_dtype": "INT4", "out_scale": 2.0, "out_bias": -1.0},
        ),
        ("XnorPopcountMatMul", [np.float32(M > 0), stored(M.T > 1)], {}),
        (
            "QuantAvgPool2d",
            [np.round(NHWC * 3)[:, :4, :4]],
            {"kernel": 2, "stride": 2, "ibits": 4, "obits": 4, "signed": 1, "data_layout": "NHWC"},
        ),
    ],
    "tensorflow": [
        ("FusedBatchNormV3", [NHWC, *[stored(C * C)] * 4], {"is_training": 0}),
        ("FusedBatchNorm", [NHWC, stored(C), stored(C), stored([]), stored([])], {"epsilon": 0.1}),
        ("BiasAdd", [X, stored(C)], {"data_format": "NCHW"}),
        ("BatchMatMulV2", [X, X[:1]], {"adj_x": 1}),
        ("MatrixInverse", [normal(2, 3, 3)], {"adjoint": 1}),
        ("MatrixBandPart", [X, ints(-1), ints(1)], {}),
        *((name, [C > 0, normal(4, 4), -normal(4, 4)], {}) for name in ("Select", "SelectV2")),
        ("Cumsum", [M, ints(1)], {"exclusive": 1, "reverse": 1}),
        ("GatherV2", [X, ints([[2], [0]]), ints(-1)], {}),
        ("GatherNd", [X, ints([[1, 3], [0, 0]])], {}),
        ("Roll", [X, ints([1, -2]), ints([1, 3])], {}),
        *(("MirrorPad", [M, ints([[2, 0], [1, 3]])], {"mode": mode}) for mode in ("REFLECT", "SYMMETRIC")),
        ("SpaceToBatchND", [NHWC, ints([2, 3]), ints([[1, 0], [1, 2]])], {}),
        ("BatchToSpaceND", [normal(12, 2, 3, 2), ints([2, 3]), ints([[1, 0], [0, 2]])], {}),
        (
            "ExtractImagePatches",
            [NHWC],
            {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": "SAME"},
        ),
        *(
            (name, [NHWC[:1], ints([9, 4])], how)
            for name in ("ResizeBilinear", "ResizeNearestNeighbor")
            for how in TF_RESIZE
        ),
        (
            "CropAndResize",
            [NHWC, BOXES[:3] * 3 - 0.2, ints([1, 0, 1]), ints([3, 1])],
            {"extrapolation_value": 2.0},
        ),
        ("CropAndResize", [NHWC, BOXES[:3], ints([1, 0, 1]), ints([2, 3])], {"method": "nearest"}),
        ("NonMaxSuppressionV3", [BOXES, SCORES[0, :12], ints(5), stored(0.4), stored(0.2)], {}),
        ("FakeQuantWithMinMaxArgs", [M], {"min": -1.1, "max": 2.3, "num_bits": 4, "narrow_range": 1}),
        ("FakeQuantWithMinMaxVarsPerChannel", [M, stored(-np.abs(C)), stored([1, 2, 3, 4])], {}),
        *(
            (name, [M * 3], {})
            for name in (
                "Relu6",
                "Square",
                "Expm1",
                "Rint",
                "ZerosLike",
                "OnesLike",
                "StopGradient",
                "Snapshot",
            )
        ),
        *((name, [np.abs(M)], {}) for name in ("Rsqrt", "Log1p")),
        *((name, [np.float32([np.nan, np.inf, 1])], {}) for name in ("IsNan", "IsFinite")),
        ("LogicalNot", [M > 0], {}),
        *((name, [M > 0, C > 0], {}) for name in ("LogicalAnd", "LogicalOr")),
        *(
            (name, [M, C], {})
            for name in (
                "AddV2",
                "RealDiv",
                "FloorDiv",
                "FloorMod",
                "SquaredDifference",
                "Maximum",
                "Minimum",
                "Atan2",
            )
        ),
        *(
            (name, [N, ints([2, 2, 3, -3])], {})
            for name in ("FloorDiv", "FloorMod", "NotEqual", "GreaterEqual", "LessEqual")
        ),
        ("DivNoNan", [M, C.round()], {}),
        ("Fill", [ints([2, 3]), np.array(1.5, np.float32)], {}),
        ("BroadcastTo", [C, ints([2, 4])], {}),
        ("ReverseV2", [X, ints([0, -1])], {}),
        *((name, [np.abs(np.tanh(M))], {}) for name in ("Inv", "Erfc", "Erfinv", "Lgamma", "Digamma")),
        *((name, [M], {}) for name in ("Rank", "L2Loss", "MatrixDiag")),
        *((name, [np.round(M), np.abs(C)], {}) for name in ("MulNoNan", "Xdivy", "Xlogy")),
        *((name, [N, ints([2, 2, -3, -3])], {}) for name in ("TruncateDiv", "TruncateMod")),
        *((name, [M, M[::-1].copy()], {}) for name in ("ReluGrad", "SigmoidGrad", "TanhGrad")),
        ("CheckNumerics", [M], {"message": "M"}),
        ("EnsureShape", [M], {"shape": [3, 4]}),
        ("ClipByValue", [M, stored(-1), stored(0.5)], {}),
        ("LinSpace", [np.array(1, np.float32), stored(-2), ints(5)], {}),
        ("TensorScatterUpdate", [M, np.int32([[2, 1], [0, 3]]), C[:2]], {}),
        *((f"TensorScatter{kind}", [M, np.int32([[2], [0], [2]]), M], {}) for kind in ("Add", "Sub")),
        ("ScatterNd", [np.int32([[1], [4], [1]]), M, ints([5, 4])], {}),
        ("UnsortedSegmentSum", [X, np.int32([[0, 2, -1, 2], [3, 0, 0, 2]]), ints(5)], {}),
        *((name, [M, np.int32([0, 2, 2])], {}) for name in ("SegmentSum", "SegmentMean")),
        *(("Bincount", [np.int32([1, 7, 1, 3]), ints(4), weights], {}) for weights in (C, ints([]))),
        ("UnravelIndex", [np.int32([0, 7, 23]), ints([2, 3, 4])], {}),
        ("InvertPermutation", [np.int32([2, 0, 3, 1])], {}),
        ("Bucketize", [np.round(M)], {"boundaries": [-1.0, 0.0, 1.5]}),
        ("Cumprod", [M, ints(-1)], {"exclusive": 1, "reverse": 1}),
        ("MatrixSolve", [normal(2, 3, 3), normal(2, 3, 2)], {"adjoint": 1}),
        ("MatrixTriangularSolve", [M[:, :3].copy(), M], {"adjoint": 1}),
        *((name, [M @ M.T], {}) for name in ("Cholesky", "MatrixDeterminant")),
        ("Cross", [M.T.copy(), normal(4, 3) ** 2], {}),
        ("MatrixDiagV3", [M, ints(0), ints(-1), ints(-1), stored(2)], {"align": "RIGHT_LEFT"}),
        ("MatrixSetDiagV3", [M.T.copy(), C[:3], ints(0)], {}),
        *(
            ("Dilation2D", [NHWC, stored(X[:, :3, 0, :4])], {**WINDOW, "padding": padding})
            for padding in ("SAME", "VALID")
        ),
        *(
            (
                "ImageProjectiveTransformV3",
                [NHWC, WARPS, ints([7, 8]), stored(0.5)],
                {"interpolation": interpolation, "fill_mode": mode},
            )
            for interpolation, mode in WARP_MODES
        ),
        ("ResizeArea", [NHWC, ints([3, 8])], {}),
        *((name, [COLOURS], {}) for name in ("RGBToHSV", "HSVToRGB")),
        *((name, [COLOURS, stored(1.4)], {}) for name in ("AdjustContrastv2", "AdjustSaturation")),
        ("AdjustHue", [COLOURS * 2 - 1, stored(-0.3)], {}),
        (
            "NonMaxSuppressionV4",
            [BOXES, SCORES[0, :12], ints(9), stored(0.4), stored(0.3)],
            {"pad_to_max_output_size": 1},
        ),
        *(
            (
                "CombinedNonMaxSuppression",
                [
                    np.stack([BOXES * 2, BOXES[:, [2, 1, 0, 3]]])[:, :, None],
                    SCORES.reshape(2, 12, 3),
                    *LIMITS,
                ],
                attributes,
            )
            for attributes in ({}, {"pad_per_class": 1, "clip_boxes": 0})
        ),
        ("GatherNd", [X, ints([[1, 3]])], {"bad_indices_policy": ""}),
        ("TensorScatterAdd", [M, np.int32([[2, 1]]), C[:1]], {"bad_indices_policy": ""}),
        ("ScatterNd", [np.int32([[1]]), M[:1], ints([2, 4])], {"bad_indices_policy": "ERROR"}),
        (
            "Dilation2D",
            [np.uint8(NHWC > 1), stored(np.abs(X[:, :3, 0, :4]) * 40, np.uint8)],
            {**WINDOW, "padding": "SAME"},
        ),
        (
            "ImageProjectiveTransformV3",
            [np.uint8(np.abs(NHWC) * 40), WARPS, ints([7, 8]), stored(9.5)],
            {"interpolation": "NEAREST"},
        ),
    ],
    "mmcv": [
        *(("MMCVPSAMask", [normal(2, 12, 3, 5)], {"psa_type": kind, "mask_size": [3, 4]}) for kind in (0, 1)),
        *(
            (
                "MMCVRotatedFeatureAlign",
                [X, np.abs(normal(2, 3, 5, 5)) * 4],
                {"spatial_scale": 0.5, "points": points},
            )
            for points in (1, 5)
        ),
    ],
}


# The nodes with several outputs.
OUTPUTS = {"ExperimentalDetectronGenerateProposalsSingleImage": 2, "ExperimentalDetectronDetectionOutput": 3}
OUTPUTS |= {"GenerateProposals": 3, "NonMaxSuppressionV4": 2, "CombinedNonMaxSuppression": 4}


def arrays(inputs):
    return [each[0] if isinstance(each, list) else each for each in inputs]


def in_openvino(op_type, inputs, attributes):
    import openvino

    from support.onnx_files import one_node

    model, feeds = one_node(op_type, 11, inputs, OUTPUTS.get(op_type, 1), DOMAINS["openvino"], **attributes)
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return compiled(feeds).to_tuple()


def in_qonnx(op_type, inputs, attributes):
    import onnx
    from qonnx.custom_op.registry import getCustomOp

    context = {str(index): each for index, each in enumerate(arrays(inputs))}
    node = onnx.helper.make_node(op_type, list(context), ["y"], domain=DOMAINS["qonnx"], **attributes)
    if op_type == "QuantAvgPool2d":
        context["y"] = context["0"][:, :: attributes["stride"], :: attributes["stride"]]  # it reads the shape
    getCustomOp(node, onnx_opset_version=2 if (op_type, len(inputs)) == ("Trunc", 6) else 1).execute_node(
        context, None
    )
    return np.float32(context["y"])


def in_tensorflow(op_type, inputs, attributes):
    import inspect

    import tensorflow as tf

    function = getattr(tf.raw_ops, op_type)
    formals = inspect.signature(function).parameters
    flags = {
        name: bool(value) for name, value in attributes.items() if isinstance(formals[name].default, bool)
    }
    result = function(**dict(zip(formals, arrays(inputs))), **{**attributes, **flags})  # noqa: B905
    results = result if isinstance(result, tuple) else [result]
    return tuple(each.numpy() for each in results[: OUTPUTS.get(op_type, 1)])


def in_mmcv(op_type, inputs, attributes):
    import torch
    from mmcv.ops import psa_mask, rotated_feature_align

    tensors = [torch.tensor(each) for each in inputs]
    if op_type == "MMCVPSAMask":
        return psa_mask.psa_mask(*tensors, attributes["psa_type"], tuple(attributes["mask_size"])).numpy()
    return rotated_feature_align(*tensors, **attributes).numpy()


if __name__ == "__main__":
    source = sys.argv[1]
    kept = {
        key: each
        for key, each in (np.load(FILE) if FILE.exists() else {}).items()
        if not key.startswith(source)
    }
    run = globals()[f"in_{source}"]
    for index, node in enumerate(NODES[source]):
        results = run(*node)
        for place, each in enumerate(results if isinstance(results, tuple) else [results]):
            kept[f"{source}{index}" + "'" * place] = each
    np.savez_compressed(FILE, **kept)
