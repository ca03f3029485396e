"""The custom ops, driven through onnxruntime's function table by a stand-in host."""

import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import opregistry
from opregistry.core import _core, arrays
from support import ort_host
from support.onnx_files import normal


def unit(*shape):
    return 1 / (1 + np.exp(normal(*shape)))


def f32(*rows):
    return np.array(rows, np.float32)


MAPS = normal(2, 8, 9, 10)
ROIS = f32([0, 1, 1, 6, 7], [1, 0.5, 2, 9, 5.5], [1, 3, 3, 4, 4])
ROTATED = f32([0, 4, 4, 5, 3, 0.5], [1, 5, 4, 4, 6, -1])
BOXES = f32([0, 0, 4, 4], [1, 0, 5, 4], [6, 6, 9, 9], [0, 1, 4, 5])
SCORES = f32(0.9, 0.8, 0.7, 0.95)
PER_IMAGE = np.int32([1, 2])
OFFSET, MASK, FILTER = normal(2, 18, 7, 8), unit(2, 9, 7, 8), normal(4, 8, 3, 3)
LABELS = np.arange(2 * 2 * 9 * 10, dtype=np.int32).reshape(2, 2, 9, 10) % 5 - 1
ANCHORS = f32([-4, -4, 4, 4], [-8, -2, 8, 2])
RPN = [unit(1, 2, 3, 4), normal(1, 8, 3, 4) * 0.1, f32([48, 64, 1])]
GRID_ANCHORS = [np.tile(ANCHORS + 16, (3, 4, 1, 1)), np.ones((3, 4, 2, 4), np.float32)]
MX_RPN = (
    [unit(1, 4, 3, 4), *RPN[1:]],
    {"scales": [1.0, 2.0], "ratios": [1.0], "rpn_post_nms_top_n": 5, "rpn_min_size": 1},
)
PADDLE_RPN = {"pre_nms_top_n": 20, "post_nms_top_n": 5, "nms_thresh": 0.9, "min_size": 1.0, "eta": 1.0}
PADDLE_NMS = [BOXES[None], unit(1, 3, 4)], {"score_threshold": 0.25, "nms_top_k": 4, "keep_top_k": 5}
CAFFE2_POOL, MMCV_POOL = {"pooled_h": 2, "pooled_w": 3}, {"output_height": 2, "output_width": 3}
MX_POOL, PADDLE_POOL = {"pooled_size": [2, 3], "spatial_scale": 1.0}, {"pooled_height": 2, "pooled_width": 2}
MX_DEFORM = {"kernel": [3, 3], "num_filter": 4}

# Each gradient operator is reached through the steps that its forward operator registered.
CALLS = {
    "caffe2::SoftmaxFocalLoss": ([MAPS, LABELS.clip(-1, 3), f32(7)], {"num_classes": 4, "gamma": 2.0}),
    "mxnet::Convolution": (
        [MAPS, normal(8, 1, 3, 3), normal(8)],
        {"kernel": [3, 3], "pad": [1, 1], "num_filter": 8, "num_group": 8},
    ),
    "paddle::p_norm": ([normal(3, 5000)], {"porder": 3.0, "axis": 1}),
    "paddle::kldiv_loss": ([normal(3, 5000), unit(3, 5000)], {"reduction": "mean"}),
    "thnn::binary_cross_entropy": ([unit(3, 5000), unit(3, 5000)[::-1].copy()], {}),
    "thnn::BCECriterion_updateOutput": ([unit(3, 4), unit(4, 3).T.copy(), unit(4)], {"reduce": False}),
    "caffe2::RoIAlign": ([MAPS, ROIS], CAFFE2_POOL),
    "caffe2::RoIAlignRotated": ([MAPS, ROTATED], CAFFE2_POOL),
    "caffe2::RoIPool": ([MAPS, ROIS], CAFFE2_POOL),
    "caffe2::RoIPoolF": ([MAPS, ROIS], CAFFE2_POOL),
    "caffe2::PSRoIPool": ([MAPS, ROIS], {"group_size": 2, "output_dim": 2}),
    "caffe2::DeformConv": ([MAPS, OFFSET, FILTER, normal(4)], {"kernel": 3}),
    "caffe2::GroupSpatialSoftmax": ([MAPS], {"num_classes": 4}),
    "caffe2::SigmoidFocalLoss": ([MAPS, LABELS, f32(7)], {"num_classes": 4}),
    "caffe2::SigmoidCrossEntropyLoss": ([MAPS[:, :2].copy(), LABELS.clip(-1, 1)], {}),
    "caffe2::SmoothL1Loss": ([MAPS, -MAPS, unit(*MAPS.shape), unit(*MAPS.shape)], {}),
    "caffe2::SelectSmoothL1Loss": ([MAPS, normal(2, 4), f32([0, 4, 1, 2], [1, 0, 8, 9]), f32(2)], {}),
    "mmcv::MMCVRoiAlign": ([MAPS, ROIS], MMCV_POOL),
    "mmcv::MMCVRoIAlignRotated": ([MAPS, ROTATED], MMCV_POOL),
    "mmcv::MMCVMultiLevelRoiAlign": (
        [ROIS, MAPS, normal(2, 8, 5, 5)],
        MMCV_POOL | {"featmap_strides": [1.0, 2.0], "finest_scale": 2},
    ),
    "mmdeploy::MMCVMultiLevelRoiAlign": ([ROIS, MAPS], {"featmap_strides": [2.0]}),
    "mmcv::MMCVDeformConv2d": ([MAPS, OFFSET, FILTER], {}),
    "mmcv::MMCVModulatedDeformConv2d": ([MAPS, OFFSET, MASK, FILTER, normal(4)], {}),
    "mxnet::ROIPooling": ([MAPS, ROIS], MX_POOL),
    "mxnet::_contrib_ROIAlign": ([MAPS, ROIS], MX_POOL),
    "mxnet::_contrib_RROIAlign": ([MAPS, ROTATED], MX_POOL),
    "mxnet::_contrib_PSROIPooling": ([MAPS, ROIS], {"spatial_scale": 1.0, "output_dim": 2, "pooled_size": 2}),
    "mxnet::_contrib_DeformableConvolution": ([MAPS, OFFSET, FILTER, normal(4)], MX_DEFORM),
    "mxnet::_contrib_ModulatedDeformableConvolution": ([MAPS, OFFSET, MASK, FILTER, normal(4)], MX_DEFORM),
    "paddle::roi_align": ([MAPS, ROIS[:, 1:].copy(), PER_IMAGE], PADDLE_POOL),
    "paddle::roi_pool": ([MAPS, ROIS[:, 1:].copy(), PER_IMAGE], PADDLE_POOL),
    "paddle::psroi_pool": ([MAPS, ROIS[:, 1:].copy(), PER_IMAGE], PADDLE_POOL | {"output_channels": 2}),
    "paddle::deformable_conv": ([MAPS, OFFSET, FILTER, MASK], {}),
    "paddle.fluid::fused_conv2d": (
        [MAPS, normal(8, 1, 3, 3), normal(8)],
        {"groups": 8, "fuse_activation": "relu6", "fuse_beta": 6.0},
    ),
    "caffe2::GenerateProposals": ([*RPN, ANCHORS], {"min_size": 1.0}),
    "caffe2::BBoxTransform": ([BOXES, normal(4, 8), RPN[2]], {"weights": [10.0, 10.0, 5.0, 5.0]}),
    "caffe2::BoxWithNMSLimit": ([unit(4, 2), np.tile(BOXES, 2)], {}),
    "caffe2::HeatmapMaxKeypoint": ([normal(4, 2, 5, 5), BOXES], {}),
    "caffe2::CollectRpnProposals": ([ROIS, SCORES[:3]], {"rpn_max_level": 2}),
    "caffe2::DistributeFpnProposals": ([ROIS], {"roi_canonical_scale": 4}),
    "caffe2::CollectAndDistributeFpnRpnProposals": ([ROIS, SCORES[:3]], {"rpn_max_level": 2}),
    "mmcv::NonMaxSuppression": ([BOXES, SCORES], {"iou_threshold": 0.5}),
    "mmcv::SoftNonMaxSuppression": ([BOXES, SCORES], {"iou_threshold": 0.5}),
    "mmcv::NMSRotated": (
        [ROTATED[None, :, 1:].copy(), unit(1, 2, 2)],
        {"iou_threshold": 0.25, "score_threshold": 0.0},
    ),
    "mxnet::_contrib_box_nms": ([np.column_stack([SCORES * 0, SCORES, BOXES])], {}),
    "mxnet::_contrib_MultiBoxDetection": ([unit(1, 3, 4), normal(1, 16), BOXES[None] / 10], {}),
    "mxnet::_contrib_Proposal": MX_RPN,
    "mxnet::_contrib_MultiProposal": MX_RPN,
    "paddle::nms": ([BOXES], {"threshold": 0.5}),
    "paddle::multiclass_nms": PADDLE_NMS,
    "paddle::multiclass_nms3": PADDLE_NMS,
    "paddle::matrix_nms": PADDLE_NMS,
    "paddle::prior_box": ([MAPS, MAPS], {"min_sizes": [2.0], "variances": [0.25] * 4}),
    "paddle::box_coder": ([BOXES, None, BOXES + 1], {}),
    "paddle::generate_proposals": ([*RPN[:2], f32([48, 64]), *GRID_ANCHORS], PADDLE_RPN),
    "paddle::legacy_generate_proposals": ([*RPN, *GRID_ANCHORS], PADDLE_RPN),
}
# Taken before any test loads a plugin.
BUILT_IN = _core.all_operators()
TOLERANCES = {"float32": 1e-4, "float64": 1e-6, "float16": 1e-2, "bfloat16": 5e-2}


def in_dtype(op, inputs, dtype):
    ports = [op.schema.inputs[min(index, len(op.schema.inputs) - 1)] for index in range(len(inputs))]
    return [x if x is None or port.dtypes else x.astype(dtype) for x, port in zip(inputs, ports, strict=True)]


def with_gradients(op, inputs, attributes):
    """Yields an operator, its inputs, attributes and direct results: for the call, then for its gradient."""
    outputs = arrays.run(op, inputs, attributes)
    yield op, inputs, attributes, outputs
    named = {f"in:{index}": x for index, x in enumerate(inputs)}
    named |= {f"{kind}:{index}": y for kind in ("out", "gout") for index, y in enumerate(outputs)}
    wanted = [index < len(inputs) for index in range(max(len(inputs), len(op.schema.inputs)))]
    for name, reads, writes, bound in op.gradient_steps(attributes, wanted, len(outputs)):
        step, operands = _core.find_operator(op.framework, name), [named.get(each) for each in reads]
        named.update(zip(writes, results := arrays.run(step, operands, bound), strict=False))
        yield step, operands, bound, results


@cache
def cases():
    found = []
    for qualified_name, (inputs, attributes) in CALLS.items():
        op = _core.find_operator(*qualified_name.split("::"))
        for dtype in sorted(TOLERANCES.keys() & set(op.dtypes("cpu"))):
            typed = in_dtype(op, inputs, arrays.DTYPES[opregistry.core.DTYPE_CODES[dtype]])
            found += [(dtype, *each) for each in with_gradients(op, typed, attributes)]
    return found


def drive(nodes, device, folder):
    (folder / "nodes").write_bytes(pickle.dumps(nodes))
    command = [sys.executable, "-P", ort_host.__file__, opregistry.ort_library_path(), device]
    result = subprocess.run([*command, folder / "nodes", folder / "results"], capture_output=True, text=True)
    # ctypes only prints an exception that a callback raises.
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return pickle.loads((folder / "results").read_bytes())


def difference(got, expected, tolerance):
    if isinstance(got, str):
        return got
    for index, (result, wanted) in enumerate(zip(got, expected, strict=True)):
        if wanted is None:
            continue
        if result is None or (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            return f"output {index} has the wrong type or shape"
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        if not np.allclose(result, wanted, tolerance, tolerance * np.abs(wanted).max(initial=0)):
            return f"output {index} is off by {np.abs(result - wanted).max()}"
    return ""


def test_the_custom_ops_give_what_direct_calls_give(device, tmp_path):
    if device == "cuda" and not _core.WITH_CUDA:
        pytest.skip("this build has no CUDA kernels")
    chosen = [case for case in cases() if case[0] in case[1].dtypes(device)]
    nodes = [
        (f"opregistry.{op.framework}", op.name, inputs, attributes, len(outputs))
        for _, op, inputs, attributes, outputs in chosen
    ]
    exported = ("Paddle", "kldiv_loss", [f32(0.5), f32(-1)], {"reduction": "none"}, 1)
    refused = ("opregistry.paddle", "kldiv_loss", [f32(1), f32(1, 2)], {}, 1)
    *results, [loss], message = drive([*nodes, exported, refused], device, tmp_path)
    faults = [
        f"{op.framework}::{op.name} in {dtype}: {fault}"
        for (dtype, op, _, _, expected), got in zip(chosen, results, strict=True)
        if (fault := difference(got, expected, TOLERANCES[dtype]))
    ]
    assert faults == []
    np.testing.assert_allclose(loss, 0.5 * (np.log(0.5) + 1), 1e-5)
    assert message == "paddle::kldiv_loss: x is [1] but label is [2]"


def test_batch_permutation_moves_rows_of_any_width(device, tmp_path):
    order, tensors = np.int32([2, 0, 0, 1]), [MAPS.reshape(4, -1), normal(4, 3), np.uint8(BOXES[:, :3])]
    nodes = [("org.pytorch._caffe2", "BatchPermutation", [x, order], {}, 1) for x in tensors]
    for x, [y] in zip(tensors, drive(nodes, device, tmp_path), strict=True):
        np.testing.assert_array_equal(y, x[order], strict=True)


def test_every_operator_with_a_cuda_kernel_is_driven():
    driven = {(op.framework, op.name) for _, op, *_ in cases()}
    built_in = {(op.framework, op.name) for op in BUILT_IN if op.dtypes("cuda")}
    assert built_in - driven == set()
