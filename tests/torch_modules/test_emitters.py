"""Each standard node gives in PyTorch what it gives in onnxruntime."""

from itertools import product

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.on_arrays import array_function
from opregistry.errors import UnsupportedError
from opregistry.graph import DType, control_flow
from opregistry.graph.builder import BEFORE_START, END
from support.built_graphs import built, normal, weight

IMAGE, MATRIX = normal(2, 4, 7, 10), normal(4, 6)
INTEGERS = (MATRIX * 9).astype(np.int64)
BYTES = (IMAGE * 40 + 128).clip(0, 255).astype(np.uint8)


def agree(device, build, *arrays, free=True, tolerance=2e-5):
    feeds = {f"input{index}": array for index, array in enumerate(arrays)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    lowered = built(build, arrays, free=free)
    proto = ir.to_proto(lowered.model)
    wanted = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for got, want, output in zip(
        array_function(lowered, device)(feeds), wanted, lowered.model.graph.outputs, strict=True
    ):
        np.testing.assert_allclose(
            got, want, tolerance, tolerance, strict=True, err_msg=str(output.producer())
        )


def test_elementwise(device):
    names = "Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish IsInf IsNaN"
    names += " LeakyRelu Log Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Softplus Softsign Sqrt"
    names += " Tanh ThresholdedRelu"
    agree(device, lambda g, x: [g.op(name, x) for name in names.split()], MATRIX)


@pytest.mark.parametrize("array", [MATRIX, INTEGERS], ids=["floats", "integers"])
def test_arithmetic_with_tensors_and_numbers(device, array):
    def build(g, a, b):
        names = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "GreaterOrEqual", "Equal"]
        pairs = [(a, b), (a, -3), (-3, b), (a, g.const([[[2]]], a.dtype)), (a, g.cast(g.size(a, 0), a.dtype))]
        others = [
            g.Mod(a, b, fmod=1),
            g.Where(a > 0, 1, b),
            g.Where(a > 0, g.const(1, a.dtype), 2),
            g.Clip(a, -1, 2),
            a**2,
        ]
        return [g.op(name, *pair) for name in names for pair in pairs] + others

    agree(device, build, array, np.abs(array[::-1]) + 1)


def test_activations_that_are_spelt_as_products(device):
    def build(g, x):
        gates = [g.Erf(x / 2**0.5) + 1, 1 + g.Erf(x * 0.5**0.5), g.Erf(x / 1.5) + 1, g.Erf(2**0.5 / x) + 1]
        products = [each for gate in gates for each in (x * gate * 0.5, 0.5 * x * gate, x * x * gate)]
        return [*products, x * g.Sigmoid(x), g.Sigmoid(x * 2) * x]

    agree(device, build, MATRIX)
    source = to_module(built(build, [MATRIX])).source
    assert (source.count("F.gelu("), source.count("F.silu(")) == (4, 1)


def test_a_quotient_that_gets_floored_is_exact(device):
    agree(
        device,
        lambda g, x: [g.Floor(x / 41), g.Floor(1681 / x)],
        np.arange(41, 4100, 41, dtype=np.float32),
        tolerance=0,
    )


def test_sizes_are_computed_as_in_float32_and_as_integers_truncate(device):
    def build(g, x):
        size = g.size(x, 0)
        real = g.cast(size, DType.FLOAT)
        scaled = [g.cast(g.Floor(real * factor), DType.INT64) for factor in (0.1, 0.7, 1.3)]
        chosen = g.Where(size > 10, size, -size)
        return [
            *scaled,
            (3 - size) // 4,
            (3 - size) % 4,
            g.Ceil(real / 3),
            1 / (real - 10),
            chosen,
            g.Sqrt(real),
        ]

    for length in (10, 30, 90):
        agree(device, build, normal(length), tolerance=0)


def test_shapes(device):
    def build(g, x):
        n, c, h, w = g.sizes(x)
        return [
            *(g.Flatten(x, axis=axis) for axis in range(-1, 5)),
            g.Reshape(x, [0, -1, w]),
            g.Reshape(x, [h - h, c * h, w]),
            g.Transpose(x),
            g.Transpose(x, perm=[0, 2, 1, 3]),
            g.Squeeze(g.Unsqueeze(x, [-1, 1]), [1]),
            g.Expand(x, [3, 1, 1, h, 1]),
            g.Expand(g.const([[1.0], [2.0]]), [n, 1, w]),
            g.Tile(x, [1, 2, 1, n]),
            g.Concat(x, x, axis=-1),
            *g.split(x, 2, 1),
            *g.split(x, [3, h - 3], 2),
            g.ConstantOfShape([n, 3], value=np.array([7])),
            g.Range(w, n, -3),
            g.Range(w, n, 1),
            g.Range(0.5, g.cast(w, DType.FLOAT), 0.7),
            g.Trilu(x, 1, upper=0),
            g.DepthToSpace(x, blocksize=2),
            g.DepthToSpace(x, blocksize=2, mode="CRD"),
            g.SpaceToDepth(g.slice(x, 2, 1), blocksize=2),
            g.Size(x),
        ]

    agree(device, build, IMAGE)


def test_sizes_that_come_from_the_data(device):
    def build(g, x, sizes):
        return [g.Reshape(x, sizes), g.Tile(x, sizes), g.Slice(x, [1, 1], sizes), g.ConstantOfShape(sizes)]

    agree(device, build, MATRIX, np.array([3, 8]), free=False)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad(device, mode):
    amounts = [
        [0, 0, 1, 2, 0, 0, 3, 0],
        [0, 0, 0, 2, 0, 0, 0, 1],
        [1, 2, 0, 0, 0, 1, 0, 3],
        [0, 0, -1, 2, 0, 0, 2, -3],
    ]
    agree(device, lambda g, x: [g.Pad(x, pads, 1.5, mode=mode) for pads in amounts], IMAGE)


def test_slices(device):
    bounds = product([0, 2, -3, -50, 50], [3, -1, END, BEFORE_START], [1, 2, -1, -3])
    # onnxruntime alone takes END for "to the beginning" when it goes backwards.
    forms = [each for each in bounds if not (each[1] == END and each[2] < 0)]
    agree(device, lambda g, x: [g.slice(x, -1, *each) for each in forms], MATRIX)
    agree(
        device, lambda g, x: g.Slice(x, [-1, 1, 2], [0, g.size(x, 0) + 1, 5], [3, 1, -2], [-2, 1, 1]), IMAGE
    )


def test_gathers_and_scatters(device):
    def build(g, x, at):
        updates, rows = g.slice(x, 0, 0, 2) * 2, g.reshape(g.slice(at, 1, 0, 3), [-1, 1])
        return [
            *(
                g.Gather(x, index, axis=axis)
                for index in (at, -1, [1, 0], g.ArgMax(g.Gather(at, 0), keepdims=0))
                for axis in (0, -1)
            ),
            g.GatherElements(x, at, axis=0),
            g.GatherND(x, g.reshape(at, [-1, 2])),
            g.GatherND(x, g.slice(rows, 0, 0, 4), batch_dims=1),
            *(g.ScatterElements(x, at, updates, reduction=each) for each in ("none", "add", "mul")),
            g.ScatterND(x, g.const([[1], [-1]]), updates),
            g.ScatterND(x, g.const([[1], [1]]), updates, reduction="add"),
            g.NonZero(x > 0),
            g.Compress(x, g.Gather(x, 0) > 0, axis=1),
            g.OneHot(at, 3, [0.5, 2.0], axis=1),
            g.ReverseSequence(x, [2, 6, 1, 3], batch_axis=0, time_axis=1),
        ]

    agree(device, build, MATRIX, np.array([[3, -1, 0, 2, 2, 1], [3, 1, -4, 0, 2, -2]]))


def test_reductions(device):
    names = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    forms = list(product(names, [None, [1], [0, -1]], [False, True]))
    agree(
        device, lambda g, x: [g.reduce("Reduce" + name, x, *rest) for name, *rest in forms], normal(2, 3, 4)
    )
    agree(device, lambda g, x: [g.sum(x, [0]), g.mean(x, [1]), g.max(x, [1])], INTEGERS.astype(np.int32))
    agree(device, lambda g, x: [g.max(x, [0], True), g.min(x, [0], True), g.sum(x, [0])], normal(0, 3))


def test_ties_go_to_the_first(device):
    def build(g, x):
        tops = [each for largest in (0, 1) for each in g.ops("TopK", 2, x, [30], largest=largest)]
        args = [
            g.op(name, x, axis=1, select_last_index=last) for name in ("ArgMax", "ArgMin") for last in (0, 1)
        ]
        sums = [g.CumSum(x, 1, exclusive=a, reverse=b) for a in (0, 1) for b in (0, 1)]
        return [*tops, *args, *sums, g.Hardmax(x), *g.ops("Unique", 4, x, sorted=0)]

    agree(device, build, normal(3, 80).round())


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


def test_signals(device):
    def build(g, x):
        size = g.size(x, 1)
        windows = [
            g.op(f"{name}Window", size, periodic=each)
            for name in ("Hann", "Hamming", "Blackman")
            for each in (0, 1)
        ]
        return [*windows, g.DFT(g.DFT(x), inverse=1), g.DFT(x, onesided=1), g.STFT(x, 3, normal(8))]

    agree(device, build, normal(2, 16, 1), free=False, tolerance=1e-4)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_control_flow(device, rounds):
    def build(g, x, count):
        doubled = x * 2

        def body(step, a, b, grown):
            [chosen] = control_flow.branch(g, g.Equal(step % 2, 0), lambda: [a + doubled], lambda: [a])
            return [b, chosen, g.Concat(grown, a, axis=0), a + g.cast(step, x.dtype)]

        counted = control_flow.loop(g, body, [x, -x, x], count=count)
        until = control_flow.loop(g, lambda step, left: [left > 1, left - 1], [count], condition=count > 0)
        return [*counted[:3], g.sum(counted[3]), *until]

    agree(device, build, MATRIX, np.array(rounds), free=False)


def test_what_has_no_form_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="Pad: mode='mirror'"):
        array_function(built(lambda g, x: g.Pad(x, [0, 1, 0, 1], mode="mirror"), [MATRIX]), "cpu")
    with pytest.raises(UnsupportedError, match="MelWeightMatrix: it has no form in PyTorch"):
        array_function(built(lambda g: g.MelWeightMatrix(8, 16, 8000, 0.0, 4000.0), []), "cpu")
