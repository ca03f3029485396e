"""Activations, arithmetic, reductions and fills."""

import numpy as np

from differential.caffe2.common import bools, draws, indices
from differential.draw import call


@draws(
    "Abs Atan Cbrt Ceil Cos Cosh Cube Erf Exp Floor Mish Negative NegateGradient Relu Sigmoid Sign Sin Sinh"
)
@draws(
    "Softplus Softsign Sqr StopGradient Swish Tanh Copy CopyFromCPUInput EnsureCPUOutput EnsureDense Alias"
)
@draws("NanCheck FlattenToVec Size IsEmpty HasElements AveragedLoss ReduceTailSum Summarize")
def unary(d):
    return call(d.values(*d.shape()))


@draws("Acos Asin Tan")
def bounded(d):
    return call(d.smooth(*d.shape(), low=-0.9, high=0.9))


@draws("Log Reciprocal Rsqrt Sqrt")
def positive(d):
    return call(d.smooth(*d.shape(), low=0.1))


_ARGUMENTS = {
    "Scale": {"scale": (0.0, -1.5)},
    "LeakyRelu": {"alpha": (0.2, 2.0)},
    "Elu": {"alpha": (0.5, 2.0)},
    "Selu": {"alpha": (0.5,), "scale": (1.5,)},
    "HardSigmoid": {"alpha": (0.5, 1.0), "beta": (0.0, 1.0)},
    "ThresholdedRelu": {"alpha": (-1.0, 0.0, 0.5)},
    "Gelu": {"fast_gelu": (0, 1)},
    "Clip": {"min": (-1.0, 0.0), "max": (0.5, 2.0)},
    "EnsureClipped": {"min": (-1.0, 0.0), "max": (0.5, 2.0)},
    "ReluN": {"n": (1.0, 2.5)},
    "Logit": {"eps": (0.1, 0.25)},
    "StumpFunc": {"threshold": (1.0,), "low_value": (-1.0,), "high_value": (2.0,)},
    "SumElements": {"average": (0, 1)},
    "SumSqrElements": {"average": (0, 1)},
    "LpNorm": {"p": (1, 2), "average": (0, 1)},
    "FloatToHalf": {"clip": (0, 1)},
}


@draws(" ".join(_ARGUMENTS))
def with_arguments(d):
    return call(d.values(*d.shape(2, 3)), **{name: d.maybe(*each) for name, each in _ARGUMENTS[d.op].items()})


@draws("HalfToFloat")
def half_to_float(d):
    return call(d.values(3, 2, dtype="float16"))


@draws("IsNaN ReplaceNaN")
def nans(d):
    x = np.where(bools(d, 3, 3), np.nan, d.values(3, 3)).astype("float32")
    return call(x, **({"value": d.maybe(2.0)} if d.op == "ReplaceNaN" else {}))


@draws("Dropout")
def dropout(d):
    return call(d.values(3, 4), is_test=1, ratio=d.maybe(0.2)).differentiating()


@draws("Softmax Glu")
def along_an_axis(d):
    shape = tuple(2 * size for size in d.shape(2, 3, 2))
    return call(
        d.values(*shape), **{"axis" if d.op == "Softmax" else "dim": d.maybe(d.int(-1, len(shape) - 1))}
    )


def pair_of_shapes(d):
    shape = d.shape(1, 4, 3)
    if d.flag(0.4):
        return (shape, shape if d.op in ("Pow", "SumReduceLike") else d.broadcastable(shape))[
            :: d.choice(1, -1)
        ], {}
    start = d.int(0, len(shape) - 1)
    stop = d.int(start, len(shape))
    inner = shape[start:stop] + (1,) * d.int(0, len(shape) - stop)
    place = d.choice({"axis": start}, {"axis_str": "NHWC"[start], "order": "NHWC"})
    legacy = {} if d.op == "SumReduceLike" else {"broadcast": 1}
    return (shape, inner), legacy | ({} if start + len(inner) == len(shape) and d.flag() else place)


@draws("Add Sub Mul Div EQ NE LT LE GT GE Pow SumReduceLike")
def binary(d):
    (a, b), arguments = pair_of_shapes(d)
    dtype = (
        "float32" if d.op in ("Pow", "SumReduceLike") else d.choice("float32", "float32", "int32", "int64")
    )
    x = d.smooth(*a, low=0.2) if d.op == "Pow" else d.values(*a, low=-9, high=9, dtype=dtype)
    return call(x, d.values(*b, low=1, dtype=dtype), **arguments)


@draws("Pow")
def power(d):
    return call(d.smooth(3, 2, low=0.2), exponent=d.choice(-1.0, 0.0, 0.5, 1.0, 2.0, 2.5))


@draws("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def logical(d):
    shapes, arguments = pair_of_shapes(d)
    dtype = d.choice("bool", "int32", "int64") if d.op.startswith("Bit") else "bool"
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max - 1)
    return call(*(d.whole(*shape, low=low, high=high, dtype=dtype) for shape in shapes), **arguments)


@draws("Not")
def negation(d):
    return call(bools(d, 3, 2))


@draws("Mod")
def mod(d):
    x = d.whole(8, low=-9, high=9, dtype=d.choice("int32", "int64"))
    return call(x, divisor=d.choice(-3, 2, 4), sign_follow_divisor=d.maybe(0, 1))


@draws("Sum SumRelu Mean Max Min")
def variadic(d):
    shape = d.shape()
    return call(*(d.values(*shape, low=-1, high=1) for _ in range(d.int(1, 3))))


@draws("SumInt SumElementsInt")
def integer_sums(d):
    inputs = [indices(d, 9, 2, 3, dtype="int32") for _ in range(1 + (d.op == "SumInt"))]
    return call(*inputs, **{} if d.op == "SumInt" else {"average": d.maybe(1)})


@draws("ScaleBlobs")
def scale_blobs(d):
    return call(d.values(3), d.values(2, 2), scale=d.maybe(0.5)).using(outputs=2)


@draws("WeightedSum")
def weighted_sum(d):
    pairs = [(d.values(2, 3), d.values(1)) for _ in range(d.int(1, 3))]
    return call(*(each for pair in pairs for each in pair), grad_on_w=d.maybe(0, 1))


@draws("Where Conditional")
def where(d):
    shape, rows = d.shape(), d.op == "Conditional" or d.flag()
    dtype = d.choice("float32", "int32", "bool")
    x, y = (d.values(*shape, dtype=dtype) for _ in "xy")
    return call(
        bools(d, *(shape[:1] if rows else shape)),
        x,
        y,
        **({"broadcast_on_rows": int(rows)} if d.op == "Where" else {}),
    )


@draws("IsMemberOf")
def is_member_of(d):
    return call(indices(d, 5, 2, 4), value=d.ints(d.int(1, 3), 0, 5))


@draws("Cast")
def cast(d):
    x = d.values(2, 3, low=0, dtype=d.choice("float32", "float64", "int32", "int64", "bool", "uint8"))
    return call(x, to=d.choice(1, 2, 5, 6, 7, 9, 10, 13, "float", "INT64"))


@draws("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 Moments")
def reduce(d):
    shape = d.shape()
    drawn = call(d.values(*shape), axes=d.maybe(d.axes(len(shape))), keepdims=d.maybe(0, 1))
    return drawn.using(outputs=1 + (d.op == "Moments"))


@draws("ReduceFrontSum ReduceFrontMean ReduceFrontMax ReduceBackSum ReduceBackMean ReduceBackMax")
def reduce_end(d):
    shape = d.shape()
    if d.flag():
        return call(d.values(*shape), num_reduce_dim=d.maybe(d.int(1, len(shape))))
    size = shape[0 if "Front" in d.op else -1]
    return call(d.values(*shape), d.whole(int(np.prod(shape)) // size, low=1, high=size, dtype="int32"))


@draws("ReduceFrontWeightedSum")
def reduce_weighted(d):
    shape = d.shape()
    return call(d.values(*shape), d.values(shape[0]), grad_on_weights=d.maybe(0, 1))


@draws("RowwiseMax ColwiseMax")
def matrix_max(d):
    return call(d.values(*d.shape(3, 3)))


@draws("ArgMax ArgMin")
def position(d):
    shape = d.shape()
    return call(
        d.values(*shape, low=-1, high=1), axis=d.maybe(d.int(-1, len(shape) - 1)), keepdims=d.maybe(0, 1)
    )


@draws("TopK")
def top_k(d):
    shape = d.shape(1, 3)
    x, k, axis = d.values(*shape, low=-1, high=1), d.int(1, 4), d.maybe(d.int(-1, len(shape) - 1))
    return (call(x, k=k, axis=axis) if d.flag() else call(x, np.int64([k]), axis=axis)).using(outputs=3)


@draws("Histogram")
def histogram(d):
    return call(*(d.values(3, 4) for _ in range(d.int(1, 2))), bin_edges=(-2.0, -0.5, 0.0, 1.5))


def extents(d, shape):
    return (
        ((), {"shape": shape}),
        ((d.values(*shape[:-1]),), {"extra_shape": shape[-1:]}),
        ((np.int64(shape),), {"input_as_shape": 1}),
    )


@draws("ConstantFill DiagonalFill RangeFill")
def fill(d):
    inputs, arguments = d.choice(*extents(d, d.choice(d.shape(2, 2, 5), (3, 3, 3))))
    typed = d.choice(
        {}, {"value": 1.5}, {"value": 3}, {"value": 2, "dtype": 2}, {"value": 1, "dtype": 5}, {"dtype": 10}
    )
    return call(*inputs, **arguments, **({} if d.op == "RangeFill" else typed))


@draws("ConstantFill")
def fill_from_a_tensor(d):
    number, dtype = d.choice((1, "float32"), (2, "int32"), (10, "int64"))
    return call(d.values(2, 3), d.values(1, dtype=dtype), dtype=number)


@draws("Float16ConstantFill")
def half_fill(d):
    return call(shape=d.shape(), value=d.maybe(0.3))


@draws("GivenTensorFill GivenTensorDoubleFill GivenTensorBoolFill GivenTensorInt16Fill GivenTensorIntFill")
@draws("GivenTensorInt64Fill GivenTensorByteStringToUInt8Fill Int8GivenTensorFill Int8GivenIntTensorFill")
def given_fill(d):
    is_float = d.op in ("GivenTensorFill", "GivenTensorDoubleFill")
    values = d.whole(6, low=0, high=1 if "Bool" in d.op else 200) / (4 if is_float else 1)
    inputs, arguments = ((), {"shape": (2, 3)}) if "Int8" in d.op else d.choice(*extents(d, (2, 3))[:2])
    if d.op == "GivenTensorFill" and d.flag():
        dtype, is_float = d.choice((1, True), (2, False), (5, False), (10, False), (13, True))
        arguments = arguments | {"dtype": dtype, "input_as_shape": 0}
        values = values % 2 if dtype == 5 else values
    return call(*inputs, **arguments, values=values.astype(float if is_float else int).tolist())


@draws("Range")
def range_(d):
    dtype = d.choice("float32", "int32", "int64")
    bounds = [d.int(-3, 3), d.int(-3, 6), d.choice(1, 2, -1)]
    return call(*(np.array(each, dtype) for each in bounds[: d.int(1, 3)]))
