"""ATen's matrix products, attention and linear algebra."""

from __future__ import annotations

import math

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.formats.onnx.lowerings.aten.elementwise import mul, scaled
from opregistry.graph import Builder, DType, Ints, Value, checks
from opregistry.recipes import linalg


@aten("matmul linalg_matmul", onnx="MatMul")
def matmul(g: Builder, self: Value, other: Value) -> Value:
    return self @ other


@aten("mm bmm mv dot", onnx="MatMul")
def mm(g: Builder, self: Value, mat2: Value) -> Value:
    return self @ mat2


@aten("addmm baddbmm addmv", onnx="MatMul, Add")
def addmm(
    g: Builder, self: Value, mat1: Value, mat2: Value, beta: Value | None, alpha: Value | None
) -> Value:
    """With a beta of 0 the first input is not read, so it may hold anything."""
    product = scaled(g, mat1 @ mat2, alpha)
    is_unread = beta is not None and beta.const is not None and not beta.const.any()
    return product if is_unread else product + scaled(g, self, beta)


@aten("linear", onnx="Gemm")
def linear(g: Builder, input_: Value, weight: Value, bias: Value | None) -> Value:
    if input_.rank == weight.rank == 2:
        return g.Gemm(input_, weight, bias, transB=1)
    product = input_ @ g.transpose(weight, range(weight.rank)[::-1])
    return product if bias is None else product + bias


@aten("bilinear", onnx="MatMul, Mul, ReduceSum")
def bilinear(g: Builder, input1: Value, input2: Value, weight: Value, bias: Value | None) -> Value:
    rows = input1 @ g.flatten(g.transpose(weight, [1, 0, 2]))
    mixed = g.reshape(rows, [*g.sizes(input1)[:-1], g.size(weight, 0), g.size(weight, 2)])
    product = g.sum(mixed * g.unsqueeze(input2, [-2]), [-1])
    return product if bias is None else product + bias


@aten("outer ger", onnx="Mul")
def outer(g: Builder, self: Value, vec2: Value) -> Value:
    return mul(g, g.unsqueeze(self, [1]), vec2)


@aten("einsum", "equation tensors | equation tensors path", onnx="Einsum")
def einsum(g: Builder, tensors: list[Value], *, equation: str) -> Value:
    return g.Einsum(*tensors, equation=equation.replace(" ", ""))


@aten("tensordot", onnx="Transpose, MatMul")
def tensordot(g: Builder, self: Value, other: Value, *, dims_self: Ints, dims_other: Ints) -> Value:
    inner, other_inner = [g.axis(self, x) for x in dims_self], [g.axis(other, x) for x in dims_other]
    rows = [axis for axis in range(self.rank) if axis not in inner]
    columns = [axis for axis in range(other.rank) if axis not in other_inner]
    left = g.Flatten(g.transpose(self, rows + inner), axis=len(rows))
    right = g.Flatten(g.transpose(other, other_inner + columns), axis=len(inner))
    return g.reshape(left @ right, [*(g.size(self, x) for x in rows), *(g.size(other, x) for x in columns)])


@aten("cross linalg_cross", onnx="Gather, Mul, Sub")
def cross(g: Builder, self: Value, other: Value, *, dim: int | None = None) -> Value:
    """With no dim it takes the first axis of size 3."""
    axis = g.static_shape(self).index(3) if dim is None else dim
    (a1, b1), (a2, b2) = (
        [g.Gather(x, turn, axis=axis) for x in (self, other)] for turn in ([1, 2, 0], [2, 0, 1])
    )
    return a1 * b2 - a2 * b1


def _solved(g: Builder, a: Value, b: Value) -> Value:
    found = linalg.eliminate(g, g.widened(a), g.widened(b))
    solution = checks.require(g, found.solution, ~g.Equal(found.pivots, 0), "a matrix is singular")
    return g.cast(solution, a.dtype)


@aten("inverse linalg_inv", onnx="Loop")
def inverse(g: Builder, self: Value) -> Value:
    """A singular matrix is an error."""
    return _solved(g, self, linalg.identity_like(g, self))


@aten("linalg_solve", onnx="Loop")
def solve(g: Builder, a: Value, b: Value, *, left: bool = True) -> Value:
    """A singular matrix is an error."""
    if not left:
        return linalg.transposed(g, solve(g, linalg.transposed(g, a), linalg.transposed(g, b)))
    is_vector = b.rank == 1 or (b.rank == a.rank - 1 and g.static_shape(b) == g.static_shape(a)[:-1])
    return g.squeeze(inverse(g, a) @ g.unsqueeze(b, [-1]), [-1]) if is_vector else inverse(g, a) @ b


@aten("pinverse", onnx="Loop")
def pinverse(g: Builder, self: Value, *, rcond: float = 1e-15) -> Value:
    return linalg.pseudo_inverse(g, self, g.full(g.sizes(self)[:-2], rcond, self.dtype))


@aten("cholesky linalg_cholesky", onnx="Loop")
def cholesky(g: Builder, self: Value, *, upper: bool = False) -> Value:
    """A matrix that is not positive definite is an error."""
    lower = linalg.cholesky(g, linalg.transposed(g, self) if upper else self)
    lower = checks.require(g, lower, linalg.diagonal(g, lower) > 0, "a matrix is not positive definite")
    return linalg.transposed(g, lower) if upper else lower


@aten("det linalg_det", onnx="Det")
def det(g: Builder, self: Value) -> Value:
    return g.Det(self)


@aten("triu", onnx="Trilu")
def triu(g: Builder, self: Value, diagonal: Value | None) -> Value:
    return g.Trilu(self, diagonal, upper=1)


@aten("tril", onnx="Trilu")
def tril(g: Builder, self: Value, diagonal: Value | None) -> Value:
    return g.Trilu(self, diagonal, upper=0)


@aten("diagonal", onnx="Gather")
def diagonal_(g: Builder, self: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    pair = [g.axis(self, dim1), g.axis(self, dim2)]
    matrices = g.transpose(self, [axis for axis in range(self.rank) if axis not in pair] + pair)
    return linalg.diagonal(g, matrices, offset)


@aten("diag", onnx="Gather, Where")
def diag(g: Builder, self: Value, *, diagonal: int = 0) -> Value:
    return (linalg.from_diagonal if self.rank == 1 else linalg.diagonal)(g, self, diagonal)


@aten("diag_embed", onnx="Where")
def diag_embed(g: Builder, self: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    if (g.axis(self, dim1, 1), g.axis(self, dim2, 1)) != (self.rank - 1, self.rank):
        raise UnsupportedError("arguments dim1 and dim2 must be the last two axes")
    return linalg.from_diagonal(g, self, offset)


@aten("trace", onnx="Gather, ReduceSum")
def trace(g: Builder, self: Value) -> Value:
    return g.sum(linalg.diagonal(g, self if self.is_float else g.cast(self, DType.INT64)))


@aten(
    "scaled_dot_product_attention",
    "query key value attn_mask dropout_p is_causal scale enable_gqa",
    onnx="MatMul, Softmax",
)
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    scale: Value | None,
    *,
    dropout_p: float = 0,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Value:
    """A query that may see no key gives zeros, as it has since PyTorch 2.5."""
    if dropout_p:
        raise UnsupportedError("argument dropout_p makes its result random. Export after model.eval()")
    if enable_gqa:
        heads = g.Range(0, g.size(query, -3), 1)
        key, value = (g.Gather(x, heads * g.size(x, -3) // g.size(query, -3), axis=-3) for x in (key, value))
    if scale is None:
        scale = 1 / g.Sqrt(g.cast(g.size(query, -1), DType.DOUBLE))
    logits = (query * g.cast(scale, query.dtype)) @ linalg.transposed(g, key)
    if is_causal:
        rows, columns = (g.Range(0, g.size(x, -2), 1) for x in (query, key))
        logits = g.Where(columns <= g.unsqueeze(rows, [1]), logits, -math.inf)
    if attn_mask is None:
        return g.Softmax(logits, axis=-1) @ value
    is_choice = attn_mask.dtype == DType.BOOL
    logits = g.Where(attn_mask, logits, -math.inf) if is_choice else logits + g.cast(attn_mask, logits.dtype)
    blind = g.Equal(g.sum(g.cast(~g.Equal(logits, -math.inf), DType.INT32), [-1], keepdims=True), 0)
    return g.Where(blind, 0, g.Softmax(g.Where(blind, 0, logits), axis=-1)) @ value
