"""Fully connected layers, matrix products and distances between rows."""

from __future__ import annotations

import math

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    as_rows,
    int64,
    per_row,
    picked,
    require_same_shape,
    vector,
)
from opregistry.graph import Builder, Ints, Value, checks, training


def _matrix(g: Builder, x: Value, axis: int) -> Value:
    return g.flatten(x, g.axis(x, axis))


def _dense(g: Builder, x: Value, weight: Value, bias: Value, axis: int, transposed: bool) -> Value:
    axis = g.axis(x, axis)
    bias = vector(g, bias)
    sizes = bias.shape[0], weight.shape[1 if transposed else 0]
    if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
        raise Error(f"the bias is {bias}, which does not fit the weight, {weight}")
    y = g.Gemm(g.flatten(x, axis), weight, bias, transB=None if transposed else 1)
    return y if axis == 1 else g.reshape(y, [*g.sizes(x)[:axis], g.size(y, 1)])


@caffe2.op("FC", onnx="Gemm", torch="torch.nn.Linear")
def fc(g: Builder, X: Value, W: Value, b: Value, *, axis: int = 1, axis_w: int = 1) -> Value:
    """X is flattened from `axis` on, and W from `axis_w` on."""
    return _dense(g, X, _matrix(g, W, axis_w), b, axis, transposed=False)


@caffe2.op("FCTransposed", onnx="Gemm", torch="torch.addmm")
def fc_transposed(g: Builder, X: Value, W: Value, b: Value, *, axis: int = 1, axis_w: int = 1) -> Value:
    """FC with a weight of (inputs, outputs)."""
    return _dense(g, X, _matrix(g, W, axis_w), b, axis, transposed=True)


@caffe2.op("MatMul", onnx="Gemm", torch="torch.mm")
def mat_mul(
    g: Builder,
    A: Value,
    B: Value,
    shape_like: Value | None,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    """Both operands are flattened to matrices. There is no batch."""
    y = g.Gemm(_matrix(g, A, axis_a), _matrix(g, B, axis_b), transA=trans_a or None, transB=trans_b or None)
    return y if shape_like is None else g.reshape(y, g.Shape(shape_like))


@caffe2.op("BatchMatMul", onnx="MatMul", torch="torch.matmul")
def batch_mat_mul(
    g: Builder, A: Value, B: Value, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False
) -> Value:
    """The product of two vectors has the shape (1,)."""
    a = g.move_axis(A, -1, -2) if trans_a and A.rank > 1 else A
    b = g.move_axis(B, -1, -2) if trans_b and B.rank > 1 else B
    return g.unsqueeze(a @ b, [0] if A.rank == B.rank == 1 else [])


@caffe2.op("ConcatBatchMatMulBatchGatherOp", onnx="Concat, MatMul, Gather", torch="torch.bmm")
def feature_interaction(g: Builder, indices: Value, *features: Value) -> Value:
    """The chosen entries of the flattened matrix of dot products between each example's features."""
    if not features:
        raise Error("it needs at least one feature")
    stacked = g.stack([as_rows(g, each) for each in features], 1)
    return picked(g, g.flatten(stacked @ g.move_axis(stacked, 1, 2)), int64(g, indices), axis=1)


@caffe2.op("ElementwiseLinear", onnx="Mul, Add", torch="torch.addcmul")
def elementwise_linear(g: Builder, X: Value, w: Value, b: Value, *, axis: int = 1) -> Value:
    tail = g.sizes(X)[g.axis(X, axis) :]
    return X * w + b if len(tail) == 1 else X * g.reshape(w, tail) + g.reshape(b, tail)


@caffe2.op("RowMul", onnx="Mul", torch="torch.mul")
def row_mul(g: Builder, mat: Value, w: Value) -> Value:
    return mat * per_row(g, w, mat)


@caffe2.op("SquareRootDivide", onnx="Sqrt, Div", torch="torch.div")
def square_root_divide(g: Builder, data: Value, scale: Value) -> Value:
    """A row whose scale is 0 is left as it is."""
    scales = g.cast(training.stop_gradient(g, scale), data.dtype)
    scales = checks.require(g, scales, scales >= 0, "a scale is negative")
    return data / per_row(g, g.Sqrt(g.Where(g.Equal(scales, 0), 1, scales)), data)


@caffe2.op("TT", onnx="MatMul, Transpose", torch="torch.matmul")
def tensor_train(
    g: Builder, X: Value, b: Value, cores: Value, *, inp_sizes: Ints, out_sizes: Ints, tt_ranks: Ints
) -> Value:
    """A fully connected layer in tensor-train form. As in Caffe2, a batch of several rows is mixed up."""
    if (
        len(out_sizes) != len(inp_sizes)
        or len(tt_ranks) != len(inp_sizes) + 1
        or min(*inp_sizes, *out_sizes) < 1
    ):
        raise Error("inp_sizes and out_sizes must be positive and equally long, and tt_ranks one longer")
    y, start = X, 0
    for i in reversed(range(len(inp_sizes))):
        rows, columns = inp_sizes[i] * tt_ranks[i + 1], tt_ranks[i] * out_sizes[i]
        core = g.reshape(g.slice(cores, 0, start, start + rows * columns), [rows, columns])
        y = g.transpose(g.reshape(g.reshape(y, [-1, rows]) @ core, [-1, out_sizes[i]]), [1, 0])
        start += rows * columns
    shape = [-1, math.prod(out_sizes)]
    return g.reshape(g.transpose(g.reshape(y, shape), [1, 0]), shape) + b


def _rows(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    require_same_shape(x, y)
    return as_rows(g, x), as_rows(g, y)


@caffe2.op("DotProduct", onnx="Mul, ReduceSum", torch="torch.linalg.vecdot")
def dot_product(g: Builder, X: Value, Y: Value) -> Value:
    """Of each pair of rows, so two vectors give their elementwise product."""
    x, y = _rows(g, X, Y)
    return g.sum(x * y, [1])


@caffe2.op("DotProductWithPadding", onnx="Pad, Mul, ReduceSum", torch="torch.linalg.vecdot")
def dot_product_with_padding(
    g: Builder, X: Value, Y: Value, *, pad_value: float = 0.0, replicate: bool = False
) -> Value:
    """The shorter rows are padded, or with replicate, repeated."""
    short, long = sorted((as_rows(g, X), as_rows(g, Y)), key=lambda each: g.static_size(each, 1))
    have, want = g.static_size(short, 1), g.static_size(long, 1)
    if replicate and (have == 0 or want % have):
        raise Error(f"the rows of {short} do not repeat to fill those of {long}")
    filled = (
        g.Tile(short, [1, want // have]) if replicate else g.Pad(short, [0, 0, 0, want - have], pad_value)
    )
    return g.sum(filled * long, [1])


@caffe2.op("CosineSimilarity", onnx="Mul, ReduceSum, Div", torch="torch.nn.functional.cosine_similarity")
def cosine_similarity(g: Builder, X: Value, Y: Value) -> Value:
    """Each squared norm is held to at least 1e-12."""
    x, y = (g.widened(each) for each in _rows(g, X, Y))
    x_norm, y_norm = (g.Sqrt(g.Max(g.sum(each * each, [1]), 1e-12)) for each in (x, y))
    return g.cast(g.sum(x * y, [1]) / (x_norm * y_norm), X.dtype)


@caffe2.op("SquaredL2Distance", onnx="Sub, ReduceSumSquare", torch="torch.nn.functional.mse_loss")
def squared_l2_distance(g: Builder, X: Value, Y: Value) -> Value:
    """It is halved."""
    difference = g.Sub(*_rows(g, X, Y))
    return g.sum(difference * difference, [1]) * 0.5


@caffe2.op("L1Distance", onnx="Sub, ReduceL1", torch="torch.nn.functional.l1_loss")
def l1_distance(g: Builder, X: Value, Y: Value) -> Value:
    return g.sum(g.Abs(g.Sub(*_rows(g, X, Y))), [1])
