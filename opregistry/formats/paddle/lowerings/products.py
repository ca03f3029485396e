"""Matrix products."""

from __future__ import annotations

import re
import string
from functools import reduce
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, Value
from opregistry.graph.node_writer import attribute
from opregistry.graph.value import Dim


def _swapped(g: Builder, x: Value, swap: bool) -> Value:
    return g.move_axis(x, -1, -2) if swap and x.rank > 1 else x


@op(
    "matmul, bmm, mv vec=y",
    "matmul_v2 trans_x=transpose_x trans_y=transpose_y, bmm, mv Vec=y",
    onnx="MatMul",
    torch="torch.matmul",
)
def matmul(g: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    """A vector is never transposed."""
    return _swapped(g, x, transpose_x) @ _swapped(g, g.cast(y, x.dtype), transpose_y)


@op(
    "legacy_matmul",
    "matmul transpose_X=transpose_x transpose_Y=transpose_y",
    onnx="MatMul",
    torch="torch.matmul",
)
def legacy_matmul(
    g: Builder,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Value:
    """The product is multiplied by alpha. A transposed vector is a column as x, and a row as y."""
    left = g.unsqueeze(x, [0]) if x.rank == 1 and transpose_x else x
    right = g.unsqueeze(y, [1]) if y.rank == 1 and transpose_y else y
    product = matmul(g, left, right, transpose_x=transpose_x, transpose_y=transpose_y)
    # A vector's axis goes from the result only if its size there is 1.
    if left is not x and g.static_size(x, 0) == 1:
        product = g.squeeze(product, [-min(right.rank, 2)])
    if right is not y and g.static_size(y, 0) == 1:
        product = g.squeeze(product, [-1])
    return product if alpha == 1 else product * alpha


@op(
    "matmul_with_flatten",
    "mul",
    onnx="Flatten, MatMul",
    torch="torch.matmul",
    ignore=["scale_x", "scale_y", "scale_out"],
)
def mul(g: Builder, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    """A matrix product. Each operand is flattened to a matrix at its num_col_dims."""
    if not (0 < x_num_col_dims < x.rank and 0 < y_num_col_dims < y.rank):
        raise Error(f"x_num_col_dims and y_num_col_dims do not fit {x} and {y}")
    if x.rank == x_num_col_dims + 1 and y.rank == 2:
        return x @ y
    product = g.flatten(x, x_num_col_dims) @ g.flatten(y, y_num_col_dims)
    return g.reshape(product, [*g.sizes(x)[:x_num_col_dims], *g.sizes(y)[y_num_col_dims:]])


@op("fc", "fc", onnx="MatMul, Add", torch="torch.nn.functional.linear")
def fc(
    g: Builder,
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: bool = False,
) -> Value:
    y = mul(g, input, g.Slice(w, [0, 0], [-4, -4]) if padding_weights else w, x_num_col_dims=in_num_col_dims)
    y = y if bias is None else y + g.reshape(bias, [-1])
    return g.Relu(y) if activation_type else y


@op("linear_v2", "linear_v2", onnx="MatMul, Add", torch="torch.nn.functional.linear")
def linear(g: Builder, input: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return matmul(g, input, weight, transpose_y=transpose_weight) + bias


_FACTORS = "Alpha=alpha Beta=beta"


@op("addmm, baddbmm", f"addmm {_FACTORS}, baddbmm {_FACTORS}", onnx="MatMul, Add", torch="torch.addmm")
def addmm(g: Builder, input: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0) -> Value:
    return input * beta + (x @ y) * alpha


@op("batch_fc", "batch_fc", onnx="MatMul, Add", torch="torch.baddbmm")
def batch_fc(g: Builder, input: Value, w: Value, bias: Value) -> Value:
    return input @ w + g.unsqueeze(bias, [1])


@op("dot", "dot", onnx="Mul, ReduceSum", torch="torch.linalg.vecdot")
def dot(g: Builder, x: Value, y: Value, *, behaviour: Behaviour) -> Value:
    return g.sum(x * y, [-1], keepdims=not behaviour.has_0d_tensors)


@op("multi_dot", "multi_dot", onnx="MatMul", torch="torch.linalg.multi_dot")
def multi_dot(g: Builder, x: list[Value]) -> Value:
    return reduce(Value.__matmul__, x)


@op("einsum", "einsum", onnx="Einsum", torch="torch.einsum")
def einsum(g: Builder, x: list[Value], *, equation: str) -> Value:
    """The axes of the ellipses line up from the last, and broadcast."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    letters = terms.replace(",", "").replace("...", "")
    is_spelled = re.fullmatch("[A-Za-z]*", letters + result.replace("...", "", 1))
    if not is_spelled or terms.count(",") + 1 != len(x):
        raise Error(f"{equation!r} is not an equation for {len(x)} operands")
    if not arrow:
        result = "..." * ("..." in terms) + "".join(sorted(c for c in letters if letters.count(c) == 1))
    # ONNX wants every ellipsis to be as long, so each of its axes gets a letter.
    spans = [each.rank - len(term) + 3 for each, term in zip(x, terms.split(","), strict=True)]
    longest = max((n for n, term in zip(spans, terms.split(","), strict=True) if "..." in term), default=0)
    spare = "".join(c for c in string.ascii_letters if c not in letters)[:longest]
    spelled = [
        term.replace("...", spare[longest - span :])
        for span, term in zip(spans, terms.split(","), strict=True)
    ]
    if [len(term) for term in spelled] != [each.rank for each in x]:
        raise Error(f"{equation!r} does not fit {x}")
    result = result.replace("...", spare)
    if not set(result) <= set(letters + spare) or len(set(result)) < len(result):
        raise Error(f"the result of {equation!r} has a letter twice, or one that no operand has")
    written = attribute("equation", f"{','.join(spelled)}->{result}")
    dims = [_broadcast_size(c, spelled, x) for c in result]
    return g.node("", "Einsum", [g.cast(each, x[0].dtype) for each in x], [written], [(x[0].dtype, dims)])[0]


def _broadcast_size(letter: str, terms: list[str], x: list[Value]) -> Dim | None:
    sizes = {each.shape[term.index(letter)] for term, each in zip(terms, x, strict=True) if letter in term}
    sizes = sizes - {1} or sizes
    return next((size for size in sizes if isinstance(size, int) or len(sizes) == 1), None)


@op("bilinear", "bilinear_tensor_product", onnx="Einsum", torch="torch.nn.functional.bilinear")
def bilinear(g: Builder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    product = g.transpose(g.sum((x @ weight) * y, [2]), [1, 0])
    return product if bias is None else product + bias


@op("kron", "kron", onnx="Mul, Reshape", torch="torch.kron")
def kron(g: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (g.unsqueeze(each, range(rank - each.rank)) for each in (x, y))
    product = g.unsqueeze(x, range(1, 2 * rank, 2)) * g.unsqueeze(y, range(0, 2 * rank, 2))
    return g.reshape(product, [a * b for a, b in zip(g.sizes(x), g.sizes(y), strict=True)])


@op("cross", "cross dim=axis", onnx="Gather, Mul, Sub", torch="torch.linalg.cross")
def cross(g: Builder, x: Value, y: Value, *, axis: int = 9) -> Value:
    """The default axis, 9, stands for the first of size 3."""
    if axis == 9:
        axis = next((each for each in range(x.rank) if g.static_size(x, each) == 3), axis)

    def turned(value: Value, steps: int) -> Value:
        return g.Gather(value, [(i + steps) % 3 for i in range(3)], axis=g.axis(x, axis))

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)


@op("", "cos_sim", onnx="Mul, ReduceSum, Sqrt", torch="torch.nn.functional.cosine_similarity")
def cos_sim(g: Builder, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """There is no epsilon."""
    x, y = g.flatten(x), g.flatten(y)
    x_norm, y_norm = (g.Sqrt(g.sum(each * each, [1], keepdims=True)) for each in (x, y))
    return g.sum(x * y, [1], keepdims=True) / (x_norm * y_norm), x_norm, y_norm


@op("", "fsp", onnx="MatMul", torch="torch.bmm")
def fsp(g: Builder, x: Value, y: Value) -> Value:
    area = g.count(x, [2, 3])
    x, y = (g.reshape(each, [*g.sizes(each)[:2], area]) for each in (x, y))
    return matmul(g, x, y, transpose_y=True) / g.cast(area, x.dtype)


@op("", "conv_shift", onnx="Gather, MatMul", torch="torch.nn.functional.conv1d")
def conv_shift(g: Builder, x: Value, y: Value) -> Value:
    """A circular correlation of each row of x with its row of y."""
    width, taps = g.size(x, 1), g.size(y, 1)
    places = (g.unsqueeze(indices(g, width), [1]) + indices(g, taps) - (taps - 1) // 2) % width
    return g.squeeze(g.Gather(x, places, axis=1) @ g.unsqueeze(y, [2]), [2])
