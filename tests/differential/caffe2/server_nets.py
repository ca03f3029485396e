"""DNNLOWP in whole nets, where floats are quantised on the way and grids follow the batch."""

import re

import numpy as np

from differential.caffe2.common import draws
from differential.caffe2.nets import as_files
from support.netdefs import fills, op

_BINARY = ("Int8Add", "Int8Mul", "Int8Sum", "Int8SumRelu", "Int8Concat", "Int8BatchMatMul")
_WEIGHTS = {
    "Int8Conv": [(4, 1, 1, 4), (4,)],
    "Int8ConvRelu": [(4, 1, 1, 4), (4,)],
    "Int8FC": [(3, 32), (3,)],
    "Int8FCRelu": [(3, 32), (3,)],
    "Int8ElementwiseLinear": [(32,), (32,)],
    "Int8GroupNorm": [(4,), (4,)],
    "Int8SpatialBN": [(4,)] * 4,
}
_ARGUMENTS = {
    "Int8Conv": {"kernel": 1},
    "Int8ConvRelu": {"kernel": 1},
    "Int8MaxPool": {"kernel": 2},
    "Int8AveragePool": {"kernel": 2},
    "Int8ChannelShuffle": {"group": 2},
    "Int8GroupNorm": {"group": 2, "is_test": 1},
    "Int8SpatialBN": {"is_test": 1},
    "Int8BatchMatMul": {"trans_b": 1},
}
# On floats Caffe2 refuses these, or crashes, or adds wrongly.
_NEED_CODES = ("Int8Conv", "Int8ConvRelu", "Int8Relu", "Int8ChannelShuffle", "Int8Sum", "Int8SumRelu")


@draws(" ".join(dict.fromkeys([*_BINARY, *_WEIGHTS, *_ARGUMENTS, "Int8Relu"])))
def dynamic(d):
    def settings():
        static = {"Y_scale": d.choice(0.0213, 0.0377), "Y_zero_point": d.int(100, 140)} if d.flag(0.3) else {}
        flags = {"preserve_activation_sparsity": d.int(0, 1), "force_scale_power_of_two": int(d.flag(0.3))}
        return {"engine": "DNNLOWP"} | flags | static

    inputs = [d.smooth(2, 2, 4, 4, low=-1) for _ in range(1 + (d.op in _BINARY))]
    names, ops = [f"data{index}" for index in range(len(inputs))], []
    if d.op in _NEED_CODES or d.flag():
        ops = [op("Quantize", name, f"{name}q", **settings()) for name in names]
        names = [f"{name}q" for name in names]
    weights = {
        f"w{index}": d.smooth(*shape, low=0.1 if len(shape) == 1 else -0.6, high=0.6)
        for index, shape in enumerate(_WEIGHTS.get(d.op, ()))
    }
    arguments = settings() | _ARGUMENTS.get(d.op, {}) | {"order": "NHWC"}
    if d.op.startswith(("Int8Conv", "Int8FC")):
        # With every other weight 0, no pair of products saturates at 16 bits.
        weights["w0"][..., ::2], arguments["preserve_weight_sparsity"] = 0, 1
        arguments["weight_precision"] = d.choice(8, 7, 4)
    arguments["dequantize_output"] = int(d.flag(0.3) and not re.search("Conv|Pool|Shuffle|8Relu", d.op))
    ops.append(op(d.op, " ".join([*names, *weights]), "y info" if d.op == "Int8Concat" else "y", **arguments))
    if not arguments["dequantize_output"]:
        ops.append(op("Dequantize", "y", "floats", engine="DNNLOWP"))
    return as_files(ops, ops[-1].output[0], fills(**weights), *inputs)


@draws("Int8BatchMatMul")
def by_a_weight(d):
    """With seven bits, no pair of products saturates at 16 bits."""
    batch, swapped, floats = d.choice((), (2,)), d.int(0, 1), d.int(0, 1)
    sizes = np.float32([1, 5])[:, None, None] if batch else 1
    weight = d.smooth(*batch, *((3, 4) if swapped else (4, 3))) * sizes
    arguments = {"constant_B": 1, "weight_precision": 7, "broadcast": 1, "trans_b": swapped}
    arguments |= {"Y_scale": 0.213, "Y_zero_point": 120} if d.flag() else {}
    ops = [op("Int8BatchMatMul", "data0 w", "y", dequantize_output=floats, engine="DNNLOWP", **arguments)]
    ops += [op("Dequantize", "y", "floats", engine="DNNLOWP")] * (1 - floats)
    return as_files(ops, ops[-1].output[0], fills(w=weight), d.smooth(2, 5, 4))


@draws("Int8Gather")
def of_floats(d):
    gather = op("Gather", "data0 data1", "y", engine="DNNLOWP", dequantize_output=1)
    return as_files([gather], "y", [], d.smooth(5), d.whole(3, low=0, high=4, dtype="int32"))


@draws("Quantize")
def of_an_empty_batch(d):
    ops = [op("Quantize", "data0", "y", engine="DNNLOWP"), op("Dequantize", "y", "floats", engine="DNNLOWP")]
    return as_files(ops, "floats", [], d.smooth(0, 3))
