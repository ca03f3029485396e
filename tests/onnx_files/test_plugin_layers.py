"""Plugins that run only on a GPU, against PyTorch's functions and loops that follow their kernels."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opregistry
from onnx_files import mmdeploy_cases, tensorrt_cases, tensorrt_layer_cases
from onnx_files.recorded_nodes import NODES
from opregistry.graph.lowering import lowering_of
from support.onnx_files import assert_same, check_both_ports, check_every_route, normal, one_node, stock

T = torch.tensor
X, C, M = normal(2, 4, 5, 6), normal(4), normal(3, 4)
GRID, SCALES = normal(2, 3, 4, 2), np.abs(C) / 9 + 0.02
ROIS = np.float32([[0, 1, 0.5, 9, 7], [1, -2, 2, 4, 11], [1, 0, 0, 3, 2]])
LABELS = np.array([1, 4, 0])


def sample(image, y, x):
    """RoIAlign's, of [channels, height, width]."""
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return np.zeros(len(image), np.float32)
    rows = np.array([[np.interp(x, range(width), row) for row in plane] for plane in image])
    return np.float32([np.interp(y, range(height), column) for column in rows])


def carafe(masks):
    patches = F.interpolate(F.unfold(T(X), 3, padding=1).reshape(2, 36, 5, 6), scale_factor=2)
    return (patches.reshape(2, 2, 2, 9, 10, 12) * T(masks).reshape(2, 2, 1, 9, 10, 12)).sum(3).flatten(1, 2)


def border_align(boxes):
    y = np.zeros((2, 1, 30, 4), np.float32)
    for image, box, side in np.ndindex(2, 30, 4):
        x1, y1, x2, y2 = boxes[image, box]
        ends = [((y1, x1), (y1, x2)), ((y1, x1), (y2, x1)), ((y2, x2), (y2, x1)), ((y2, x2), (y1, x2))][side]
        y[image, 0, box, side] = max(sample(X[image, side, None], *at)[0] for at in np.linspace(*ends, 3))
    return y


def deform_roi_pool(offset):
    y = np.zeros((3, 4, 2, 3), np.float32)
    for n, row, column in np.ndindex(3, 2, 3):
        near, size = ROIS[n, [2, 1]] * 0.5 - 0.5, (ROIS[n, [4, 3]] - ROIS[n, [2, 1]]) * 0.5
        start = near + size * (0.1 * offset[n, ::-1, row, column] + np.array([row, column]) / [2, 3])
        counts = np.ceil(size / [2, 3]).astype(int)
        points = [start + (np.array(at) + 0.5) * size / [2, 3] / counts for at in np.ndindex(*counts)]
        y[n, :, row, column] = np.mean([sample(X[int(ROIS[n, 0])], *at) for at in points], 0)
    return y


def dcn_v3(offset, mask):
    """A 2 x 3 kernel with a pad of 1, in two groups, through grid_sample."""
    taps = np.array([(x - 1, y) for x in range(3) for y in range(2)])
    centres = np.stack(np.meshgrid(np.arange(3) * 2, np.arange(6) - 1), -1)[:, :, None, None]
    at = centres + (taps + offset.reshape(2, 6, 3, 2, 6, 2)) * 1.5
    grid = T(np.float32((at + 0.5) / [3, 2.5] - 1)).permute(0, 3, 1, 2, 4, 5).reshape(4, 18, 6, 2)
    found = F.grid_sample(T(X).reshape(4, 2, 5, 6), grid, align_corners=False).reshape(2, 2, 2, 6, 3, 6)
    return torch.einsum("ngchwk,nhwgk->nhwgc", found, T(mask).reshape(2, 6, 3, 2, 6)).flatten(3)


def focal(chance, weight):
    return -weight * (1 - chance) ** 2 * chance.log()


def pillars():
    y = np.zeros((1, 4, 2, 3), np.float32)
    y[0, :, 1, 2], y[0, :, 0, 1] = M[:2]
    return y


def darknet_reorg(x):
    flat, (_, channels, height, width) = x.ravel(), x.shape
    places = [
        w * 2
        + c // (channels // 4) % 2
        + width * 2 * (h * 2 + c // (channels // 4) // 2 + height * 2 * (c % (channels // 4)))
        for c, h, w in np.ndindex(channels, height, width)
    ]
    return flat[places].reshape(1, channels * 4, height // 2, width // 2)


def soft_steps(x, scale):
    steps = (T(x) / T(scale)).clamp(-8, 7)
    bent = torch.tanh(np.log(4) * (steps - steps.floor() - 0.5)) / 0.6
    return (steps.floor() + bent / 2 + 0.5).round() * T(scale)


def attention_layer():
    layer = torch.nn.MultiheadAttention(6, 2, batch_first=True).requires_grad_(False)
    layer.in_proj_bias.copy_(T(normal(18)))
    weights = [
        *zip(layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True),
        layer.out_proj.parameters(),
    ]
    inputs = [*[X[0]] * 3, *([each.numpy()] for pair in weights for each in pair)]
    return "MultiHeadAttention", inputs, {"embed_dim": 6, "num_heads": 2}, layer(*[T(X[0])] * 3)[0]


def lowered(name, *inputs, **attributes):
    """Another operator, which has tests of its own against its framework."""
    return opregistry.lookup(name)(*inputs, **attributes)


MASKS, BORDERS, SHIFTS = normal(2, 18, 10, 12), normal(2, 30, 4) * 2 + 2, normal(3, 2, 2, 3)
OFFSET, WEIGHTS, FILTERS = normal(2, 6, 3, 24), normal(2, 6, 3, 12), normal(3, 4, 3, 3)
ROTATED = np.float32([[1, 5, 4, 6, 4, 0.4], [0, 4, 4, 1, 2, -1]])
POOLED = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5}
DCN_V3 = {"kernel_h": 2, "kernel_w": 3, "stride_h": 1, "stride_w": 2, "pad_h": 1, "pad_w": 1, "dilation_h": 1}
DCN_V3 |= {"dilation_w": 1, "group": 2, "group_channels": 2, "offset_scale": 1.5, "im2col_step": 256}
ONE_HOT, CHANCE = F.one_hot(T(LABELS), 5)[:, :4] > 0, T(M).sigmoid()
RANGE = [np.array(-8)], [np.array(7)]
ATTENTION = [
    normal(1, 6, 2, 3),
    np.array([[2, 3]]),
    np.array([0]),
    np.abs(normal(1, 4, 2, 1, 2, 2)),
    normal(1, 4, 2, 1, 2),
]

LAYERS = {
    "mmcv": [
        ("MMCVCARAFE", [X, MASKS], {"kernel_size": 3, "group_size": 2, "scale_factor": 2.0}, carafe(MASKS)),
        (
            "MMCVMaskedConv2d",
            [X[:1], X[:1, 0], [FILTERS], [C[:3]]],
            {"padding": 1, "stride": 1},
            F.conv2d(T(X[:1]), T(FILTERS), T(C[:3]), padding=1) * T(X[0, 0] > 0),
        ),
        ("MMCVBorderAlign", [X, BORDERS], {"pool_size": 2}, border_align(BORDERS)),
        (
            "MMCVDeformRoIPool",
            [X, ROIS, SHIFTS],
            {**POOLED, "sampling_ratio": 0.0, "gamma": 0.1},
            deform_roi_pool(SHIFTS),
        ),
        # The exact mean of a bilinear patch is its value at the centre.
        (
            "PrRoIPool",
            [X, np.float32([[1, 2, 2, 8, 6]])],
            POOLED,
            F.avg_pool2d(T(X[1:, :, 1:4, 1:5]), 2, 1),
        ),
        (
            "MMCVSigmoidFocalLoss",
            [M, LABELS],
            {},
            torch.where(ONE_HOT, focal(CHANCE, 0.25), focal(1 - CHANCE, 0.75)).sum() / 3,
        ),
        (
            "MMCVSoftmaxFocalLoss",
            [M, LABELS % 4],
            {"reduction": "none"},
            focal(T(M).softmax(1)[range(3), LABELS % 4], 0.25),
        ),
    ],
    "mmdeploy": [
        (
            "GridPriorsTRT",
            [M, np.zeros(2, int), np.zeros(3, int)],
            {"stride_h": 8, "stride_w": 4},
            np.vstack([M + np.float32([x, y, x, y]) for y, x in itertools.product((0, 8), (0, 4, 8))]),
        ),
        (
            "TRTBicubicInterpolate",
            [X],
            {"scale_factor": [2.0, 3.0]},
            F.interpolate(T(X), scale_factor=(2, 3), mode="bicubic", align_corners=True),
        ),
        ("TRTInstanceNormalization", [X, [C], [C]], {}, F.instance_norm(T(X), weight=T(C), bias=T(C))),
        (
            "ScaledDotProductAttentionTRT",
            [X[0], X[1], X[0], normal(5, 5)],
            {},
            F.scaled_dot_product_attention(T(X[0]), T(X[1]), T(X[0]), T(normal(5, 5))),
        ),
        ("TRTDCNv3", [X.transpose(0, 2, 3, 1), OFFSET, WEIGHTS], DCN_V3, dcn_v3(OFFSET, WEIGHTS)),
        (
            "bev_pool_v2",
            [C, M[None], *np.int32([[3, 0, 1], [2, 2, 0], [1, 1, 0]]), *np.int32([[0, 2], [2, 1]])],
            {"out_height": 1, "out_width": 3},
            np.stack([C[1] * M[0], (C[3] + C[0]) * M[2], 0 * C])[None, None],
        ),
        (
            "MMCVMultiLevelRoiAlign",
            [ROIS, X],
            {"featmap_strides": [2.0]},
            lowered(
                "mmcv::MMCVRoiAlign",
                X,
                ROIS,
                output_height=7,
                output_width=7,
                spatial_scale=0.5,
                sampling_ratio=2,
                mode="max",
                aligned=False,
            ),
        ),
        (
            "MMCVMultiLevelRotatedRoiAlign",
            [ROTATED, X, -X],
            {"featmap_strides": [2.0, 2.0], "finest_scale": 2, "clockwise": 1},
            lowered(
                "mmcv::MMCVRoIAlignRotated",
                X,
                ROTATED,
                output_height=7,
                output_width=7,
                spatial_scale=0.5,
                sampling_ratio=2,
                aligned=False,
                clockwise=True,
            )
            * np.float32([-1, 1]).reshape(2, 1, 1, 1),
        ),
        ("Mark", [X], {"func": "backbone", "shape": [2, 4, 5, 6]}, X),
        ("Threshold", [X], {"threshold": 0.5}, np.float32(X > 0.5)),
        ("HardSigmoid", [X], {"alpha": 0.5, "beta": 0.5}, np.clip(X / 2 + 0.5, 0, 1)),
        ("Gelu", [X], {}, F.gelu(T(X))),
        ("HardSwish", [X * 3], {"alpha": 1 / 6, "beta": 0.5}, F.hardswish(T(X * 3))),
        ("LayerNorm", [M, [C], [C]], {"affine": 1, "epsilon": 0.1}, F.layer_norm(T(M), [4], T(C), T(C), 0.1)),
        ("AdaptiveAvgPool2d", [X, [np.array([2, 4])]], {}, F.adaptive_avg_pool2d(T(X), (2, 4))),
        attention_layer(),
    ],
    "trt.plugins": [
        (
            "MultiscaleDeformableAttnPlugin_TRT",
            ATTENTION,
            {},
            lowered("mmcv::MMCVMultiScaleDeformableAttention", *ATTENTION).reshape(1, 4, 2, 3),
        ),
        ("GroupNormalizationPlugin", [X, [C], [C]], {"num_groups": [2]}, F.group_norm(T(X), 2, T(C), T(C))),
        (
            "InstanceNormalization_TRT",
            [X],
            {"epsilon": 1e-5, "scales": C.tolist(), "bias": C.tolist(), "relu": 1, "alpha": 0.1},
            F.leaky_relu(F.instance_norm(T(X), weight=T(C), bias=T(C)), 0.1),
        ),
        (
            "Normalize_TRT",
            [X],
            {"weights": C.tolist(), "eps": 1e-10, "nbWeights": 1},
            F.normalize(T(X)) * T(C)[:, None, None],
        ),
        ("LReLU_TRT", [X], {"negSlope": 0.2}, F.leaky_relu(T(X), 0.2)),
        ("Clip_TRT", [X], {"clipMin": 0.0, "clipMax": 0.5}, X.clip(0, 0.5)),
        (
            "CustomGeluPluginDynamic",
            [M],
            {"bias": C.tolist(), "type_id": 0},
            F.gelu(T(M + C), approximate="tanh"),
        ),
        ("Reorg_TRT", [normal(1, 8, 4, 6)], {"stride": 2}, darknet_reorg(normal(1, 8, 4, 6))),
        ("ResizeNearest_TRT", [X], {"scale": 1.5}, F.interpolate(T(X), scale_factor=1.5)),
        (
            "ROIAlign_TRT",
            [X, ROIS[:, 1:].copy(), np.int32(ROIS[:, 0])],
            {"spatial_scale": 0.5},
            lowered("mmcv::MMCVRoiAlign", X, ROIS, output_height=1, output_width=1, spatial_scale=0.5),
        ),
        (
            "CropAndResize",
            [X, np.float32([0, 0, 1, 1] * 2).reshape(2, 1, 4, 1)],
            {"crop_height": 3, "crop_width": 4},
            F.interpolate(T(X), (3, 4), mode="bilinear", align_corners=True)[:, None],
        ),
        (
            "PillarScatterPlugin",
            [M[None], np.int32([[[0, 0, 1, 2], [0, 0, 0, 1], [0, 0, 9, 9]]]), np.int32([2])],
            {"dense_shape": [2, 3]},
            pillars(),
        ),
    ],
    "com.microsoft": [
        ("Inverse", [normal(2, 3, 3)], {}, np.linalg.inv(normal(2, 3, 3))),
        (
            "GridSample",
            [X, GRID],
            {"padding_mode": "border"},
            F.grid_sample(T(X), T(GRID), "bilinear", "border", False),
        ),
        ("Trilu", [M, [np.array(1)]], {"upper": 0}, np.tril(M, 1)),
        ("BiasGelu", [M, [C]], {}, F.gelu(T(M + C))),
        ("FastGelu", [M], {}, F.gelu(T(M), approximate="tanh")),
        ("Rfft", [X], {"signal_ndim": 2, "onesided": 1}, torch.view_as_real(torch.fft.rfft2(T(X)))),
        ("Irfft", [GRID], {}, torch.fft.irfft(torch.view_as_complex(T(GRID)))),
        ("QuickGelu", [M], {}, T(M) * T(M * 1.702).sigmoid()),
    ],
    "": [
        # The top level is 2, and the lowest 2 ** (1 - 127 / 16), which the negative side lacks.
        (
            "NNIEQuantize",
            [np.float32([9, 1.01, 0.005, -0.005, 0.004, 0]), [np.float32(2)]],
            {},
            np.float32([2, 1, 2 ** (-111 / 16), -(2 ** (-110 / 16)), 0, 0]),
        ),
        (
            "FixedPerTensorAffine",
            [M, [np.array(0.1)], [np.array(2)], *RANGE],
            {},
            torch.fake_quantize_per_tensor_affine(T(M), 0.1, 2, -8, 7),
        ),
        (
            "FixedPerChannelAffine",
            [M, [SCALES], [np.int32([0, 1, 2, 3])], [np.array(1)], *RANGE],
            {},
            torch.fake_quantize_per_channel_affine(T(M), T(SCALES), torch.arange(4).int(), 1, -8, 7),
        ),
        (
            "LearnablePerTensorAffine",
            [M, [SCALES[:1]], [np.float32([1.7])], *RANGE],
            {},
            torch._fake_quantize_learnable_per_tensor_affine(T(M), T(SCALES[:1]), T([1.7]), -8, 7),
        ),
        (
            "FakeQuantizeLearnablePerchannelAffine",
            [M.T.copy(), [SCALES], [C]],
            {"quant_min": -8, "quant_max": 7},
            torch._fake_quantize_learnable_per_channel_affine(T(M.T), T(SCALES), T(C), 0, -8, 7),
        ),
        (
            "FakeQuantizeDSQPertensor",
            [M, [SCALES[:1]], [np.int32([0])]],
            {"quant_min": -8, "quant_max": 7, "alpha": 0.4},
            soft_steps(M, SCALES[:1]),
        ),
    ],
}
CASES = [(domain, *layer) for domain, layers in LAYERS.items() for layer in layers]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1])
def test_a_layer(case, tmp_path):
    domain, op_type, inputs, attributes, expected = case
    check_both_ports(*one_node(op_type, 11, inputs, 1, domain, **attributes), expected, tmp_path)


def test_the_library_gives_a_multi_level_node_the_plugins_defaults():
    [(_, op_type, inputs, attributes, expected)] = [
        case for case in CASES if case[1] == "MMCVMultiLevelRoiAlign"
    ]
    assert_same(stock(*one_node(op_type, 11, inputs, 1, "mmdeploy", **attributes), library=True), expected)


def test_a_stand_in_of_onnxruntimes_ports_to_standard_onnx(tmp_path):
    model, feeds = one_node("Inverse", 11, [normal(3, 3)], 1, "com.microsoft")
    assert check_every_route(model, feeds, np.linalg.inv(normal(3, 3)), tmp_path)
    assert {node.domain for node in opregistry.load(tmp_path / "model.onnx").to_onnx().graph.node} == {""}


def greedy_nms(boxes, scores, extra):
    """TensorRT's allClassNMS for one image with shared boxes: rows of (score, class, box), by score."""

    def overlap(a, b):
        sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
        shared = np.prod((sides if sides.min() >= 0 else 0 * sides) + extra)
        return shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)

    found = []
    for label in (0, 2):
        kept = []
        for row in np.argsort(-scores[:, label])[:8]:
            if scores[row, label] > 0.3 and all(overlap(boxes[row], boxes[each]) <= 0.4 for each in kept):
                kept.append(row)
        found += [(scores[row, label], label, *boxes[row]) for row in kept]
    return sorted(found, reverse=True)[:7]


@pytest.mark.parametrize(
    ("op_type", "normalized", "unit"),
    [("BatchedNMS_TRT", 1, 1), ("BatchedNMSDynamic_TRT", 0, 9), ("BatchedNMS_TRT", 0, 0.5)],
)
def test_batched_nms(op_type, normalized, unit, tmp_path):
    corners = np.abs(normal(2, 12, 1, 2)) * 0.3
    boxes, scores = np.concatenate([corners, corners + 0.3], 3) * unit, np.abs(np.tanh(normal(2, 12, 3)))
    scores[1] *= 0.31
    found = [greedy_nms(each[:, 0], own, 1 - normalized) for each, own in zip(boxes, scores, strict=True)]
    rows = np.float32([[*each, *[(0, -1, 0, 0, 0, 0)] * (7 - len(each))] for each in found])
    counts = np.int32([len(each) for each in found]).reshape((2, 1) if "Dynamic" in op_type else 2)
    attributes = {"shareLocation": 1, "backgroundLabelId": 1, "numClasses": 3, "topK": 8, "keepTopK": 7}
    attributes |= {"scoreThreshold": 0.3, "iouThreshold": [0.4], "isNormalized": normalized, "clipBoxes": 0}
    scores = scores if normalized else scores[..., None]
    model, feeds = one_node(op_type, 11, [boxes, scores], 4, **attributes)
    check_both_ports(model, feeds, [counts, rows[..., 2:], rows[..., 0], rows[..., 1]], tmp_path)


def test_every_lowering_of_these_families_has_a_case():
    tested = {case[1] for case in CASES} | {node[0] for nodes in NODES.values() for node in nodes}
    tested |= {
        case[0] for case in (*tensorrt_cases.CASES, *tensorrt_layer_cases.CASES, *mmdeploy_cases.CASES)
    }
    tested |= {"BatchedNMS_TRT", "BatchedNMSDynamic_TRT"}
    for framework in ("microsoft", "mmdeploy", "mqbench", "openvino", "qonnx", "tensorflow", "tensorrt"):
        functions = {
            entry.name: lowering_of(entry).function for entry in opregistry.catalog.entries(framework)
        }
        assert set(functions.values()) == {functions[name] for name in tested & functions.keys()}
