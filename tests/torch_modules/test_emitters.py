"""Each standard node gives in PyTorch what it gives in onnxruntime."""

from itertools import product

import numpy as np
import pytest

from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.serving.server import Server
from opregistry.errors import UnsupportedError
from opregistry.graph import DType, control_flow
from opregistry.graph.builder import BEFORE_START, END
from support.built_graphs import agree, built, normal

IMAGE, MATRIX = normal(2, 4, 7, 10), normal(4, 6)
INTEGERS = (MATRIX * 9).astype(np.int64)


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
        Server(built(lambda g, x: g.Pad(x, [0, 1, 0, 1], mode="mirror"), [MATRIX]), "cpu")
    with pytest.raises(UnsupportedError, match="MelWeightMatrix: it has no form in PyTorch"):
        Server(built(lambda g: g.MelWeightMatrix(8, 16, 8000, 0.0, 4000.0), []), "cpu")
