"""Row-wise tables and the Int8 family, whose codes may differ by a step."""

import re

import numpy as np

import opregistry
from differential.caffe2.common import draws, indices, lengths, ordered, spelled, window
from differential.draw import call


def named(pattern):
    return " ".join(
        op.name
        for op in opregistry.list_operators("caffe2")
        if op.supported and re.fullmatch(pattern, op.name)
    )


def codes(d, *shape):
    return indices(d, 256, *shape, dtype="uint8")


def fused_rows(d, count):
    is_float = "8Bit" in d.op and "HalfScaleBias" not in d.op
    footer = d.smooth(count, 2, dtype="float32" if is_float else "float16")
    return np.concatenate([codes(d, count, 4), footer.view("uint8")], 1)


@draws(named(r"(Float|Half|HalfFloat)ToFused\d.*"))
def encode(d):
    x = d.smooth(3, 8, dtype="float16" if d.op.startswith("Half") else "float32")
    x[0] = x[0, 0] if d.flag(0.3) else x[0]
    return call(x)


@draws(named(r"Fused\d.*"))
def decode(d):
    return call(fused_rows(d, 3))


@draws("GatherFused8BitRowwise")
def gather_fused(d):
    return call(fused_rows(d, 4), indices(d, 4, 5))


@draws(named(r"SparseLengths.*Rowwise(Sparse)?"))
def bags(d):
    counts, total = lengths(d, 1)
    table = codes(d, 4, 3) if "8Bits" in d.op else fused_rows(d, 4)
    last = (
        [d.smooth(4, 2)]
        if "8Bits" in d.op
        else [d.whole(4, low=-1, high=3, dtype="int32")] * d.op.endswith("Sparse")
    )
    return call(table, *[d.smooth(total)] * ("Weighted" in d.op), indices(d, 4, total), counts, *last)


@draws("SparseLengthsSumSparseLookup")
def sparse_lookup(d):
    (counts, total), weighted = lengths(d, 1), d.int(0, 1)
    mapping = d.whole(4, low=-1, high=2, dtype="int32")
    return call(indices(d, 4, total), counts, mapping, *[d.smooth(total)] * weighted).using(
        outputs=2 + weighted
    )


@draws("FloatToRowwiseQuantized8Bits")
def to_rowwise(d):
    return call(d.smooth(3, *d.shape(1, 2))).using(outputs=2)


@draws("Rowwise8BitQuantizedToFloat")
def from_rowwise(d):
    return call(codes(d, 3, 2, 2), d.smooth(3, 2))


@draws("ByteWeightDequant")
def byte_weights(d):
    return call(codes(d, 6), shape=(2, 3), min=d.maybe(-1.0), max=d.maybe(0.5))


def grid(d):
    return d.choice(0.02, 0.05, 0.0625), d.int(90, 160)


def on_grids(grids, result, *inputs, **arguments):
    scales, zeros = zip(*grids, strict=True)
    quantization = {
        "input_scales": scales,
        "input_zero_points": zeros,
        "Y_scale": result[0],
        "Y_zero_point": result[1],
    }
    return call(*inputs, **quantization, **arguments).differentiating().within(1)


@draws("Int8Quantize")
def quantize(d):
    return on_grids([(0.0, 0)], grid(d), d.smooth(2, 9, low=-8, high=8))


@draws("Int8Dequantize")
def dequantize(d):
    return on_grids([grid(d)], grid(d), codes(d, 2, 5)).within(1e-4)


@draws("Int8Conv Int8ConvRelu Int8ConvTranspose Int8FC")
def linear(d):
    own, group = grid(d), d.int(1, 2) if d.op in ("Int8Conv", "Int8ConvRelu") else 1
    grids, bias = [own, (0.004, 125), (own[0] * 0.004, 0)], d.whole(4, low=-3000, high=3000, dtype="int32")
    if d.op == "Int8FC":
        return on_grids(grids, grid(d), codes(d, 3, 2, 4), codes(d, 4, 8), bias)
    kernel, arguments = window(d, 2, dilated=d.op != "Int8ConvTranspose")
    weight = codes(d, 2, *kernel, 4) if d.op == "Int8ConvTranspose" else codes(d, 4, *kernel, 2 // group)
    arguments |= spelled(d, "adj", (0, 0)) if d.op == "Int8ConvTranspose" else {"group": group}
    return on_grids(grids, grid(d), codes(d, 1, 5, 6, 2), weight, bias, order="NHWC", **arguments)


@draws("Int8MaxPool Int8MaxPoolRelu Int8AveragePool Int8AveragePoolRelu")
def pool(d):
    own, arguments = grid(d), {"global_pooling": 1} if d.flag(0.2) else window(d, 2, (3,))[1]
    return on_grids([own], own if "Max" in d.op else grid(d), codes(d, 1, 5, 6, 2), order="NHWC", **arguments)


@draws("Int8Add Int8AddRelu Int8Sum Int8SumRelu")
def add(d):
    return on_grids([grid(d), grid(d)], grid(d), codes(d, 3, 4), codes(d, 3, 4))


@draws("Int8LeakyRelu Int8Sigmoid Int8Softmax")
def activation(d):
    if d.op == "Int8LeakyRelu":
        return on_grids([grid(d)], grid(d), codes(d, 3, 4), alpha=d.maybe(0.2))
    return on_grids(
        [grid(d)], (1 / 256, 0), codes(d, 2, 2, 3), **{"axis": d.maybe(2)} if "Softmax" in d.op else {}
    )


@draws(
    "Int8Relu Int8ResizeNearest Int8Concat Int8ChannelShuffle Int8Flatten Int8Reshape Int8Transpose Int8Slice"
)
def moved(d):
    own, count = grid(d), 1 + (d.op == "Int8Concat")
    arguments = {
        "Int8ResizeNearest": d.choice({"width_scale": 1.5, "height_scale": 2.0}, {"output_size": (4, 9)}),
        "Int8Concat": d.choice({"axis": d.int(0, 3)}, {"order": "NHWC"}),
        "Int8ChannelShuffle": {"group": 2, "kernel": 1, "order": "NHWC"},
        "Int8Flatten": {"axis": d.maybe(2)},
        "Int8Reshape": {"shape": (0, -1)},
        "Int8Transpose": {"axes": d.maybe((0, 3, 1, 2))},
        "Int8Slice": d.choice(
            {"starts": (0, 1, 0, 0), "ends": (-1,) * 4}, {"dim": 3, "start_idx": 1, "end_idx": -2}
        ),
    }
    drawn = on_grids(
        [own] * count, own, *(codes(d, 1, 2, 3, 4) for _ in range(count)), **arguments.get(d.op, {})
    )
    return drawn.within(None).using(outputs=1 + (d.op == "Int8Reshape"))


@draws("Int8RoIAlign")
def roi_align(d):
    own, rois = grid(d), np.float32([[0, *d.smooth(2, low=0, high=3), *d.smooth(2, low=4, high=9)]])
    arguments = {
        "pooled_h": 2,
        "pooled_w": 3,
        "spatial_scale": 0.5,
        "sampling_ratio": d.int(0, 2),
        "aligned": d.maybe(0, 1),
    }
    return on_grids([own, (0.0, 0)], own, codes(d, 1, 5, 5, 2), rois, order="NHWC", **arguments).within(2)


@draws("Quantize Dequantize Int8FCRelu Int8Mul Int8BatchMatMul Int8Gather Int8SpatialBN Int8SpatialBNRelu")
def server(d):
    own, plain, x = grid(d), (0.0, 0), codes(d, 2, 3, 3, 4)
    bias = d.whole(2, low=-3000, high=3000, dtype="int32")
    statistics = [d.smooth(4), d.smooth(4), d.smooth(4), d.smooth(4, low=0.5)]
    # That engine's products of bytes saturate at 16 bits, which small weights stay clear of.
    weights = d.whole(2, 36, low=100, high=156, dtype="uint8")
    drawn = {
        "Quantize": on_grids([plain], own, d.smooth(2, 9)),
        "Dequantize": on_grids([own], own, x).within(1e-4),
        "Int8FCRelu": on_grids([own, (0.01, 128), (own[0] * 0.01, 0)], grid(d), x, weights, bias),
        "Int8Mul": on_grids([own, grid(d)], (0.1, 128), x, codes(d, *x.shape)),
        "Int8BatchMatMul": on_grids([own, (0.01, 128)], grid(d), x[0], weights.reshape(3, 6, 4), trans_b=1),
        "Int8Gather": on_grids([own, plain], own, x, indices(d, 2, 3)),
    }.get(d.op) or on_grids([own, *[plain] * 4], grid(d), x, *statistics, order="NHWC", is_test=1)
    drawn.attributes |= {"Y_zero_point": 0} if d.op.endswith("Relu") else {}
    return drawn.using(engine="DNNLOWP")


@draws("Int8Tanh")
def tanh(d):
    every_code = np.arange(256, dtype="uint8").reshape(2, -1)
    return on_grids([grid(d)], (1 / 127, 128), every_code).within(None).using(engine="DNNLOWP")


@draws("Int8ElementwiseLinear")
def elementwise_linear(d):
    axis, (low, high) = d.int(1, 2), d.choice((-2, 2), (0.5, 1), (-1, -0.5), (0, 0), (-0.002, 0.002))
    width = 12 if axis == 1 else 4
    operands = codes(d, 2, 3, 4), d.smooth(width, low=low, high=high), d.smooth(width)
    return on_grids([grid(d), (0.0, 0), (0.0, 0)], grid(d), *operands, axis=axis).using(engine="DNNLOWP")


@draws("Int8GroupNorm")
def group_norm(d):
    own, (x, order) = grid(d), ordered(d, codes(d, 2, 4, 3, 2) // d.choice(1, 8, 64))
    if d.flag():
        grids, weights = [(0.0, 0)] * 2, [d.smooth(4), d.smooth(4)]
    else:
        grids = [(0.01, 120), (own[0] * 0.01, 0)]
        weights = [codes(d, 4), d.whole(4, low=-3000, high=3000, dtype="int32")]
    arguments = {"group": d.choice(1, 2, 4), "order": order, "epsilon": d.maybe(0.1)}
    return on_grids([own, *grids], grid(d), x, *weights, **arguments).using(engine="DNNLOWP")
