"""Each standard layer gives in PyTorch what it gives in onnxruntime."""

from itertools import product

import numpy as np
import pytest

from support.built_graphs import agree, normal, weight

IMAGE = normal(2, 4, 7, 10)
BYTES = (IMAGE * 40 + 128).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("as_weights", [False, True])
def test_convolutions(device, as_weights):
    shared = [
        {},
        {"strides": [2, 3], "pads": [1, 0, 1, 0], "dilations": [2, 1]},
        {"strides": [2, 2], "pads": [0, 1, 2, 0], "group": 2},
        {"strides": [2, 2], "pads": [1, 1, 0, 0]},
        *(
            {"auto_pad": mode, "strides": [step] * 2}
            for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
            for step in (1, 2)
        ),
    ]
    transposed = [
        {"strides": [2, 2], "output_padding": [1, 0]},
        {"strides": [2, 2], "output_shape": [14, 19]},
    ]

    def build(g, x):
        def stored(*shape):
            return weight(g, g.unique("w"), normal(*shape)) if as_weights else g.const(normal(*shape))

        return [
            g.Conv(x, stored(6, 4 // each.get("group", 1), 3, 2), stored(6), **each) for each in shared
        ] + [
            g.ConvTranspose(x, stored(4, 6 // each.get("group", 1), 3, 2), stored(6), **each)
            for each in shared + transposed
        ]

    agree(device, build, IMAGE)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools(device, rank):
    paddings = [
        {"pads": [a] * rank + [b] * rank, "ceil_mode": ceil}
        for a, b in [(0, 0), (1, 1), (0, 2), (2, 2)]
        for ceil in (0, 1)
    ]
    paddings += [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
    forms = [
        {"kernel_shape": [3] * rank, "strides": [step] * rank, **each} for each in paddings for step in (2, 3)
    ]

    def build(g, x):
        return [
            *(g.MaxPool(x, **each) for each in forms),
            *(g.MaxPool(x, **each, dilations=[2] * rank) for each in forms[:8]),
            *(
                g.ops("MaxPool", 2, x, **each, storage_order=order)[1]
                for each in forms[8:10]
                for order in (0, 1)
            ),
            *(g.AveragePool(x, **each, count_include_pad=counted) for each in forms for counted in (0, 1)),
            g.LpPool(x, kernel_shape=[2] * rank, pads=[1, 0] * rank, p=3),
            *(g.op(f"Global{kind}Pool", x) for kind in ("Max", "Average", "Lp")),
        ]

    agree(device, build, normal(2, 2, *[5, 6, 7][-rank:]))


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
)
def test_resize(device, coordinates):
    modes = [{"nearest_mode": each} for each in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    modes += [
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ]
    region = [0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1] if coordinates.startswith("tf") else None

    def build(g, x):
        targets = [(None, [g.size(x, 0), g.size(x, 1), *sizes]) for sizes in ([14, 5], [1, 23], [9, 13])]
        targets += (
            [] if region else [([1.0, 1.0, *scales], None) for scales in ([2, 3], [0.6, 1.7], [1.1, 0.7])]
        )
        roi = region and g.const(region)
        return [
            g.Resize(x, roi, *target, coordinate_transformation_mode=coordinates, **mode)
            for target in targets
            for mode in modes
        ]

    agree(device, build, IMAGE)


def test_normalisations_and_products(device):
    def build(g, x):
        vectors = [weight(g, f"v{index}", np.abs(normal(4, 4))[index]) for index in range(4)]
        row, matrix = weight(g, "row", normal(10)), weight(g, "matrix", normal(10, 10))
        flat = g.flatten(x, 3)
        return [
            g.BatchNormalization(x, *vectors, epsilon=0.01),
            g.InstanceNormalization(x, *vectors[:2]),
            *g.ops("LayerNormalization", 3, x, row),
            g.LRN(x, size=3, alpha=0.5),
            g.LpNormalization(x, axis=1, p=1),
            g.Softmax(x, axis=1),
            g.LogSoftmax(x),
            g.PRelu(x, row),
            g.PRelu(x, g.along(vectors[0], 1, 4)),
            x @ matrix + weight(g, "bias", normal(10)),
            *(g.Gemm(flat, matrix, row, transB=swap, alpha=alpha) for swap in (0, 1) for alpha in (1.0, 0.5)),
            g.Einsum(x, x, equation="nchw,nckw->nhk"),
        ]

    agree(device, build, IMAGE)


def test_sampling_and_boxes(device):
    corners = np.abs(normal(600, 2)) * 4 - 1
    boxes = np.concatenate([corners, corners + np.abs(normal(2, 600)).T * 5], 1)

    def build(g, x, boxes, scores):
        some, images = g.slice(boxes, 0, 0, 9), g.const([0, 1, 1] * 3)
        grid = g.const(normal(2, 3, 5, 2))
        pooled = product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"])
        return [
            *(
                g.RoiAlign(
                    x,
                    some,
                    images,
                    mode=mode,
                    sampling_ratio=ratio,
                    coordinate_transformation_mode=origin,
                    output_height=2,
                    output_width=3,
                    spatial_scale=0.9,
                )
                for mode, ratio, origin in pooled
            ),
            g.MaxRoiPool(x, g.Pad(some, [0, 1, 0, 0], 1.0), pooled_shape=[2, 3]),
            *(
                g.GridSample(x, grid, mode=mode, padding_mode=edge)
                for mode in ("bilinear", "nearest")
                for edge in ("zeros", "border", "reflection")
            ),
            *(
                g.NonMaxSuppression(g.unsqueeze(boxes, [0]), scores, [most], [0.4], least, center_point_box=0)
                for most, least in [(1000, None), (7, [0.5]), (5, [99.0])]
            ),
        ]

    agree(device, build, IMAGE, boxes, normal(1, 2, 600).round(1))


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers(device, kind, gates):
    own = {
        "LSTM": {"input_forget": 1},
        "GRU": {"linear_before_reset": 1},
        "RNN": {"activations": ["Relu"] * 2},
    }[kind]

    def build(g, x, lengths):
        results = []
        for direction, extra in product(["forward", "reverse", "bidirectional"], [{}, {"clip": 0.8}, own]):
            sides = 1 + (direction == "bidirectional")
            weights = [
                normal(sides, gates * 5, 4) / 2,
                normal(sides, gates * 5, 5) / 2,
                normal(sides, gates * 10),
            ]
            states = [normal(sides, 3, 5)] * (1 + (kind == "LSTM"))
            for inputs in ([*weights, lengths, *states], [*weights, None, *states], weights[:2]):
                results += g.ops(
                    kind, 1 + len(states), x, *inputs, hidden_size=5, direction=direction, **extra
                )
        return results

    agree(device, build, normal(6, 3, 4), np.array([6, 2, 0], np.int32))


def test_quantisation(device):
    def build(g, x, q):
        zero, filters = np.uint8(120), BYTES[:, :, :3, :3]
        scales, zeros = np.float32([0.1, 0.02, 0.5, 0.25]), np.int8([0, 3, -5, 1])
        return [
            g.DequantizeLinear(g.QuantizeLinear(x, scales, zeros), scales, zeros),
            g.QuantizeLinear(x, 0.01),
            *g.ops("DynamicQuantizeLinear", 3, x),
            g.ConvInteger(q, filters, zero, zero, pads=[1, 0, 0, 1]),
            g.MatMulInteger(q, BYTES[0, 0].T, zero, zero),
            g.QLinearConv(q, 0.1, zero, filters, 0.01, zero, 0.3, zero, np.int32([50, -70])),
        ]

    agree(device, build, IMAGE, BYTES)
