"""The Int8 family under both engines. Codes must be equal."""

import numpy as np

from differential.caffe2.common import codes, draws, indices, last, ordered, spelled, window
from differential.draw import call

PLAIN = 0.0, 0


def grid(d, scale=0.05):
    """A power of two gives ties."""
    free = float(np.float32(scale * d.rng.uniform(0.4, 1.5)))
    return d.choice(free, free, 2.0 ** round(np.log2(scale))), d.choice(0, d.int(90, 160), d.int(90, 160))


def on_grids(grids, result, *inputs, **arguments):
    scales, zeros = zip(*grids, strict=True)
    quantization = {"input_scales": scales, "input_zero_points": zeros}
    return call(
        *inputs, **quantization, Y_scale=result[0], Y_zero_point=result[1], **arguments
    ).differentiating()


def on_server(d, grids, result, *inputs, **arguments):
    """The scale avoids ties, which the engine breaks one way in vector code and another in scalar code."""
    activation = (
        d.maybe("Relu", "Sigmoid", "Tanh") if d.flag(0.3) and not d.op.endswith("Relu") else d.maybe()
    )
    uneven = float(np.float32(result[0] * d.rng.uniform(0.9, 1))), result[1]
    return on_grids(grids, uneven, *inputs, **{"engine": "DNNLOWP", "followed_by": activation} | arguments)


def offsets(d, count):
    return d.whole(count, low=-3000, high=3000, dtype="int32")


@draws("Int8Quantize")
def quantize(d):
    result = grid(d)
    return on_grids([PLAIN], result, d.values(3, 21, low=-140, high=140) * np.float32(result[0]))


@draws("Int8Dequantize")
def dequantize(d):
    return on_grids([grid(d)], grid(d), codes(d, 2, 5))


@draws("Int8Conv Int8ConvRelu Int8ConvTranspose Int8FC")
def linear(d):
    own, filters, group = grid(d), (grid(d, 0.004)[0], d.int(110, 140)), d.choice(1, 2, 4)
    grids, result, bias = (
        [own, filters, (own[0] * filters[0], 0)],
        grid(d, d.choice(0.01, 0.1)),
        offsets(d, 4),
    )
    if d.op == "Int8FC":
        return on_grids(grids, result, codes(d, 9, 2, 4), codes(d, 4, 8), bias)
    is_transposed = d.op == "Int8ConvTranspose"
    kernel, arguments = window(d, 2, (1, 2) if is_transposed else (1, 2, 3), dilated=not is_transposed)
    weight = codes(d, 4, *kernel, 4 if is_transposed else 4 // group)
    arguments |= spelled(d, "adj", d.ints(2, 0, 1)) if is_transposed else {"group": group}
    return on_grids(grids, result, codes(d, 1, 5, 6, 4), weight, bias, order="NHWC", **arguments)


def server_operands(d, x_shape, weight_shape):
    """Pairs of products saturate at 16 bits on some processors, which one small operand stays clear of."""
    own, filters, count = grid(d), (grid(d, 0.01)[0], d.int(120, 136)), weight_shape[0]
    x, weight = codes(d, *x_shape), d.whole(*weight_shape, low=100, high=156, dtype="uint8")
    choices = (
        [(own, x), (filters, weight), ((own[0] * filters[0], 0), offsets(d, count))],
        [(own, x // 2), (PLAIN, d.smooth(*weight_shape, low=-0.3, high=0.5)), (PLAIN, d.smooth(count))],
        [(PLAIN, d.smooth(*x_shape, low=-4)), (filters, weight), (PLAIN, d.smooth(count))],
    )
    operands = d.choice(*choices[: 3 if "FC" in d.op else 2])  # only FC quantises its own input
    return (*zip(*operands, strict=True), operands[1][0] == PLAIN)


def sparsity(d):
    return {f"preserve_{kind}_sparsity": d.maybe(1) for kind in ("weight", "activation")}


@draws("Int8Conv Int8ConvRelu")
def server_conv(d):
    rank, group, order = d.choice(2, 2, 3), d.int(1, 2), d.maybe("NCHW", "NHWC", "NHWC")
    kernel, arguments = window(d, rank, dilated=rank == 2)
    grids, (x, weight, bias), is_float = server_operands(
        d, (1, 4, *d.ints(rank, 5, 6)), (4, 4 // group, *kernel)
    )
    arguments |= {"quantize_groupwise": d.int(0, is_float), "group": group, "order": order} | sparsity(d)
    count = d.choice(2, 3, 3)
    return on_server(
        d, grids[:count], grid(d), *(last(x, order), last(weight, order), bias)[:count], **arguments
    )


@draws("Int8FC Int8FCRelu")
def server_fc(d):
    axis = d.int(1, 2)
    grids, inputs, is_float = server_operands(d, (3, 3, 4), (5, 12 if axis == 1 else 4))
    rowwise = d.choice({}, {"quantize_channelwise": 1}, {"engine": "DNNLOWP_ROWWISE"}) if is_float else {}
    return on_server(
        d, grids, grid(d), *inputs, axis=axis, dequantize_output=d.maybe(0, 1), **rowwise, **sparsity(d)
    )


@draws("Int8Conv Int8ConvRelu Int8FC")
def narrow_sums(d):
    """The codes are too small for a sum to saturate."""
    own, filters = (grid(d)[0], d.int(0, 9)), (grid(d, 0.01)[0], d.int(126, 130))
    arguments = {"engine": "DNNLOWP_ACC16", "nbits_in_non_outlier": d.maybe(0, 4, 7)}
    if d.op == "Int8FC":
        shapes = (3, 8), (4, 8)
    else:
        (kernel, placement), group = window(d, 2), d.int(1, 2)
        shapes = (1, 5, 6, 4), (4, *kernel, 4 // group)
        arguments |= placement | {"group": group, "order": "NHWC"}
    operands = codes(d, *shapes[0]) // 16, d.whole(*shapes[1], low=80, high=176, dtype="uint8"), offsets(d, 4)
    return on_server(d, [own, filters, (own[0] * filters[0], 0)], grid(d, 0.02), *operands, **arguments)


@draws("Int8MaxPool Int8MaxPoolRelu Int8AveragePool Int8AveragePoolRelu")
def pool(d):
    own, arguments = grid(d), {"global_pooling": 1} if d.flag(0.2) else window(d, 2, (1, 2, 3))[1]
    x = codes(d, 1, 5, 6, d.choice(2, 9))
    return on_grids([own], own if "Max" in d.op else grid(d), x, order="NHWC", **arguments)


@draws("Int8MaxPool Int8AveragePool")
def server_pool(d):
    arguments = {"global_pooling": 1} if d.flag(0.2) else window(d, 2, (3,))[1]
    x, order = ordered(d, codes(d, 1, d.choice(2, 9), 5, 6))
    return on_server(d, [grid(d)], grid(d), x, order=order, **arguments)


@draws("Int8Add Int8AddRelu Int8Sum Int8SumRelu")
def add(d):
    return on_grids([grid(d), grid(d)], grid(d, 0.1), codes(d, 7, 9), codes(d, 7, 9))


@draws("Int8Sum Int8SumRelu Int8Concat")
def server_variadic(d):
    count = d.int(2, 3)
    place = d.choice({}, {"order": "NHWC"}, {"axis": 2, "add_axis": d.int(0, 1)}) if "Concat" in d.op else {}
    inputs = [codes(d, 2, 2, 3, 4) for _ in range(count)]
    drawn = on_server(d, [grid(d) for _ in inputs], grid(d, 0.1), *inputs, **place)
    return drawn.using(outputs=1 + ("Concat" in d.op))


@draws("Int8Add Int8Mul")
def server_binary(d):
    shape, place = d.choice(((2, 5, 4), {}), ((4,), {"broadcast": 1}), ((5,), {"broadcast": 1, "axis": 1}))
    return on_server(d, [grid(d), grid(d)], grid(d, 0.2), codes(d, 2, 5, 4), codes(d, *shape), **place)


def every_code():
    return np.arange(256, dtype="uint8").reshape(2, -1)


@draws("Int8LeakyRelu Int8Sigmoid")
def tabulated(d):
    if d.op == "Int8LeakyRelu":
        return on_grids([grid(d)], grid(d), every_code(), alpha=d.maybe(0.2, 0.5))
    return on_grids([grid(d)], (1 / 256, 0), every_code())


@draws("Int8Softmax")
def softmax(d):
    x = codes(d, *d.choice((6, 2, 5), (6, 2, 5), (1, 2, 300)))
    return on_grids([grid(d, d.choice(0.02, 0.3))], (1 / 256, 0), x, axis=d.maybe(2))


@draws("Int8Tanh Int8Sigmoid Int8Relu")
def server_activation(d):
    return on_server(d, [grid(d)], grid(d), every_code())


@draws(
    "Int8Relu Int8ResizeNearest Int8Concat Int8ChannelShuffle Int8Flatten Int8Reshape Int8Transpose Int8Slice"
)
def moved(d):
    own, count = grid(d), 1 + (d.op == "Int8Concat")
    arguments = {
        "Int8ResizeNearest": d.choice(
            {"width_scale": 1.5, "height_scale": 2.0}, {"output_size": d.ints(2, 3, 9)}
        ),
        "Int8Concat": {
            "axis": d.maybe(d.int(0, 3)),
            "order": d.maybe("NCHW", "NHWC"),
            "add_axis": d.maybe(1),
        },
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
    return drawn.using(outputs=1 + (d.op == "Int8Reshape"))


@draws("Int8ChannelShuffle")
def server_shuffle(d):
    x, order = ordered(d, codes(d, 1, 8, 2, 3))
    return on_server(d, [grid(d)], grid(d), x, order=order, group=d.choice(2, 4))


@draws("Int8RoIAlign")
def roi_align(d):
    corners = d.values(3, 2, low=-4, high=5), d.values(3, 2, low=5.5, high=14)
    rois = np.concatenate([*[indices(d, 2, 3, 1, dtype="float32")] * d.flag(), *corners], 1)
    arguments = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": d.int(0, 2), "aligned": d.maybe(0, 1)}
    return on_grids(
        [grid(d), PLAIN], grid(d), codes(d, 2, 5, 5, 2), rois, spatial_scale=d.maybe(0.5), **arguments
    )


@draws("Quantize Int8Quantize")
def server_quantize(d):
    return on_server(d, [PLAIN], grid(d), d.smooth(3, 21, low=-6, high=6))


@draws("Dequantize Int8DequantizeRowWise Int8Gather")
def server_unary(d):
    picks = [indices(d, 2, 3)] * (d.op == "Int8Gather")
    return on_server(d, [grid(d), *[PLAIN] * len(picks)], grid(d), codes(d, 2, 3, 4), *picks)


@draws("Int8BatchMatMul")
def batch_mat_mul(d):
    trans_a, trans_b = d.ints(2, 0, 1)
    a = codes(d, 3, *(2, 4)[:: 1 - 2 * trans_a])
    b = d.whole(3, *(4, 6)[:: 1 - 2 * trans_b], low=100, high=156, dtype="uint8")
    return on_server(d, [grid(d), (0.01, 128)], grid(d), a, b, trans_a=trans_a, trans_b=trans_b)


@draws("Int8SpatialBN Int8SpatialBNRelu")
def spatial_bn(d):
    x, order = ordered(d, codes(d, 2, 9, 2, 3))
    inputs = x, d.smooth(9), d.smooth(9), d.smooth(9), d.smooth(9, low=0.5)
    return on_server(
        d, [grid(d), *[PLAIN] * 4], grid(d), *inputs, order=order, is_test=1, epsilon=d.maybe(0.1)
    )


@draws("Int8LSTMUnit")
def lstm_unit(d):
    inputs = d.choice(
        [
            (grid(d, 0.01), codes(d, 1, 3, 4)),
            (grid(d, 0.02), codes(d, 1, 3, 4)),
            (grid(d), codes(d, 1, 3, 16)),
        ],
        [(PLAIN, d.smooth(1, 3, width, low=-3, high=3)) for width in (4, 4, 16)],
    )
    inputs += [(PLAIN, indices(d, 4, 3, dtype="int32")), (PLAIN, np.int32([1]))]
    (grids, inputs), (scale, zero) = zip(*inputs, strict=True), grid(d, 0.02)
    arguments = {"Y2_scale": scale, "Y2_zero_point": zero, "forget_bias": d.maybe(1.0, -0.4)}
    return on_server(d, grids, grid(d, 0.01), *inputs, drop_states=d.maybe(1), **arguments).using(outputs=2)


@draws("Int8ElementwiseLinear")
def elementwise_linear(d):
    axis, (low, high) = d.int(1, 2), d.choice((-2, 2), (0.5, 1), (-1, -0.5), (0, 0), (-0.002, 0.002))
    width = 12 if axis == 1 else 4
    operands = codes(d, 2, 3, 4), d.smooth(width, low=low, high=high), d.smooth(width)
    return on_server(d, [grid(d), PLAIN, PLAIN], grid(d), *operands, axis=axis)


@draws("Int8GroupNorm")
def group_norm(d):
    own, (x, order) = grid(d), ordered(d, codes(d, 2, 4, 3, 2) // d.choice(1, 8, 64))
    if d.flag():
        grids, weights = [PLAIN] * 2, [d.smooth(4), d.smooth(4)]
    else:
        grids, weights = [(0.01, 120), (own[0] * 0.01, 0)], [codes(d, 4), offsets(d, 4)]
    arguments = {"group": d.choice(1, 2, 4), "order": order, "epsilon": d.maybe(0.1)}
    return on_server(d, [own, *grids], grid(d), x, *weights, **arguments)
