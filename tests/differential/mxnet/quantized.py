"""The int8 operators, which MXNet answers through oneDNN.

On a CPU without VNNI, oneDNN adds pairs of products in saturating int16. Weights here are small enough for
that never to show, so every CPU gives the same answers.
"""

import numpy as np

from differential.draw import call, drawer
from differential.mxnet.layers import hints, window

draws = drawer("mxnet")


def onednn(*inputs, **attributes):
    return call(*inputs, **attributes).differentiating().using(interpreter=1, onednn=True)


def ranged(d, *shape, dtype=None, largest=255):
    """Levels, their minimum and their maximum."""
    dtype = dtype or d.choice("int8", "uint8")
    low, high = max(np.iinfo(dtype).min, -largest), min(np.iinfo(dtype).max, largest)
    top = d.smooth(1, low=0.5, high=4)
    return d.whole(*shape, low=low, high=high, dtype=dtype), top * d.choice(-1, -0.5) * (low < 0), top


def ranges_last(*tensors):
    return [each[0] for each in tensors] + [end for each in tensors for end in each[1:]]


def calibration(d, chance=0.6):
    bounds = {"min_calib_range": d.choice(0.0, 0.25, -1.3, -5.1), "max_calib_range": d.choice(2.0, 3.7)}
    return bounds if d.flag(chance) else {}


@draws("_contrib_quantize")
def quantize(d):
    _, low, high = ranged(d)
    return onednn(d.values(*d.shape()), low, high, out_type=d.maybe("int8"))


@draws("_contrib_quantize_v2")
def quantize_v2(d):
    if d.flag(0.2):
        x = ranged(d, 2, 3)[0]
        return onednn(x, out_type=x.dtype.name, **calibration(d))
    return onednn(d.values(3, *d.shape(0, 3)), out_type=d.maybe("auto", "uint8"), **calibration(d))


@draws("_contrib_dequantize _contrib_quantized_flatten")
def dequantize(d):
    return onednn(*ranged(d, *d.shape(2)))


@draws("_contrib_quantize_asym")
def quantize_asymmetric(d):
    """MXNet crashes on any other number of axes."""
    return onednn(d.values(3, *d.shape(2, 2)), **calibration(d))


@draws("_contrib_quantized_rnn")
def lstm(d):
    steps, batch, channels, units = d.ints(4, 1, 4)
    layers, directions = d.int(1, 3), d.int(1, 2)
    widths = [channels] + [directions * units] * (layers - 1)
    parameters = d.smooth(
        sum(directions * 4 * units * (width + units + 2) for width in widths), low=-1, high=1
    )
    # Levels stay in the lower half, where pairs of products cannot saturate.
    x, scale, shift = (
        d.whole(steps, batch, channels, low=0, high=127, dtype="uint8"),
        d.smooth(1, low=30, high=60),
        d.smooth(1, low=40, high=64),
    )
    states = [d.smooth(layers * directions, batch, units, low=-1, high=1) for _ in range(2)]
    options = {
        "num_layers": layers,
        "bidirectional": directions == 2,
        "state_outputs": d.flag(),
        "p": d.maybe(0.5),
    }
    return onednn(x, parameters, *states, scale, shift, mode="lstm", state_size=units, **options)


@draws("_contrib_requantize")
def requantize(d):
    x, low, high = ranged(d, *d.shape(), dtype="int32", largest=40000)
    return onednn(x, low * 1e5, high * 1e5, out_type=d.maybe("auto", "uint8"), **calibration(d))


@draws("_contrib_quantized_act")
def activation(d):
    return onednn(*ranged(d, *d.shape(2), dtype="int8"), act_type="relu")


@draws("_contrib_quantized_embedding")
def embedding(d):
    return onednn(d.values(2, 3, low=-2, high=7), *ranged(d, 5, 2, dtype="int8"), input_dim=5, output_dim=2)


@draws("_contrib_quantized_pooling")
def pooling(d):
    rank, kind = d.choice(2, 2, 3), d.choice("max", "avg")
    kernel = d.ints(rank, 1, 4)
    return onednn(
        *ranged(d, 1, 3, *d.ints(rank, 4, 6)),
        kernel=kernel,
        pool_type=kind,
        stride=d.maybe(tuple(d.int(1, size) for size in kernel)),
        pad=d.maybe(tuple(d.int(0, size - 1) for size in kernel)),
        pooling_convention=d.maybe("full"),
        layout=d.maybe("NCHW" if rank == 2 else "NCDHW"),
        cudnn_off=d.maybe(True),
        p_value=d.maybe(2),
        global_pool=d.flag(0.2),
        count_include_pad=d.maybe(False),
    )


@draws("_contrib_quantized_concat")
def concat(d):
    parts = [ranged(d, 2, d.int(1, 3), 2, 3) for _ in range(d.int(2, 3))]
    return onednn(*ranges_last(*parts), num_args=len(parts), dim=d.maybe(1))


@draws("_contrib_quantized_elemwise_add")
def add(d):
    shape = d.shape(2)
    return onednn(*ranges_last(ranged(d, *shape), ranged(d, *shape)), **calibration(d))


@draws("_contrib_quantized_batch_norm")
def batch_norm(d):
    x, *bounds = ranged(d, 2, 3, 2, 3)
    vectors = [d.smooth(3, low=low) for low in (-2, -2, -2, 0.2)]
    idle = {"momentum": d.maybe(0.5), "use_global_stats": d.maybe(True), "axis": d.maybe(1)}
    return onednn(
        x, *vectors, *bounds, eps=d.maybe(1e-5), fix_gamma=d.maybe(False), **calibration(d, 1), **idle
    )


def weights(d, no_bias, *shape):
    return [ranged(d, *shape, dtype="int8", largest=63), ranged(d, shape[0], dtype="int8")][: 2 - no_bias]


@draws("_contrib_quantized_conv")
def convolution(d):
    geometry, no_bias = window(d, 2) | hints(d, 2) | {"num_group": d.maybe(1)}, d.flag()
    tensors = [ranged(d, 1, 4, 5, 6, dtype="uint8"), *weights(d, no_bias, 4, 4, *geometry["kernel"])]
    return onednn(*ranges_last(*tensors), num_filter=4, no_bias=no_bias, **geometry)


@draws("_contrib_quantized_fully_connected")
def fully_connected(d):
    x, no_bias, flatten = ranged(d, *d.shape(2)), d.flag(), d.flag()
    tensors = [x, *weights(d, no_bias, 3, x[0][0].size if flatten else x[0].shape[-1])]
    return onednn(*ranges_last(*tensors), num_hidden=3, no_bias=no_bias, flatten=flatten)
