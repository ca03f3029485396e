"""Products of matrices and tensors, and the fused ones of attention layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import at_least_1d, floats_only, require_rank, require_some
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Ints, Value
from opregistry.io import limits

# Every tensor is dense here.
Storage = Literal["default", "csr", "row_sparse"] | None


def transposed(g: Builder, x: Value, wanted: bool = True) -> Value:
    """The last two axes swapped."""
    return g.move_axis(x, -1, -2) if wanted else x


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def contract(g: Builder, a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int]) -> Value:
    if len(a_axes) != len(b_axes):
        raise Error(f"the axes {tuple(a_axes)} and {tuple(b_axes)} do not pair up")
    a_axes, b_axes = [g.axis(a, axis) for axis in a_axes], [g.axis(b, axis) for axis in b_axes]
    a_free = [axis for axis in range(a.rank) if axis not in a_axes]
    b_free = [axis for axis in range(b.rank) if axis not in b_axes]
    left, right = g.transpose(a, a_free + a_axes), g.transpose(b, b_axes + b_free)
    if len(a_axes) == 1 and len(b_free) <= 1:
        return left @ right
    rows = g.reshape(left, [g.count(a, a_free), g.count(a, a_axes)])
    columns = g.reshape(right, [g.count(b, b_axes), g.count(b, b_free)])
    sizes = [g.size(a, axis) for axis in a_free] + [g.size(b, axis) for axis in b_free]
    return g.reshape(rows @ columns, sizes)


@mxnet.op("dot", onnx="MatMul", torch="torch.tensordot")
def dot(
    g: Builder,
    lhs: Value,
    rhs: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage = None,
) -> Value:
    """It contracts the first input's last axis with the second's first, with no batch axes."""
    return at_least_1d(g, contract(g, lhs, rhs, [0 if transpose_a else -1], [-1 if transpose_b else 0]))


@mxnet.op("batch_dot", onnx="MatMul", torch="torch.bmm")
def batch_dot(
    g: Builder,
    lhs: Value,
    rhs: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage = None,
) -> Value:
    return transposed(g, lhs, transpose_a) @ transposed(g, rhs, transpose_b)


@mxnet.op("_npi_matmul", onnx="MatMul", torch="torch.matmul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return a @ b


@mxnet.op("_np_dot", "_npi_dot", onnx="MatMul", torch="torch.tensordot")
def numpy_dot(g: Builder, a: Value, b: Value) -> Value:
    return contract(g, a, b, [-1], [max(b.rank - 2, 0)]) if a.rank and b.rank else a * b


@mxnet.op("_npi_tensordot", onnx="MatMul", torch="torch.tensordot")
def tensordot(g: Builder, a: Value, b: Value, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Value:
    return contract(g, a, b, a_axes_summed, b_axes_summed)


@mxnet.op("_npi_tensordot_int_axes", onnx="MatMul", torch="torch.tensordot")
def tensordot_last(g: Builder, a: Value, b: Value, *, axes: int) -> Value:
    if not 0 <= axes <= min(a.rank, b.rank):
        raise Error(f"{a} and {b} do not have {axes} axes to contract")
    return contract(g, a, b, limits.steps(-axes, 0), range(axes))


@mxnet.op("_npi_einsum", onnx="Einsum", torch="torch.einsum", ignore=["optimize"])
def einsum(g: Builder, *data: Value, subscripts: str, num_args: int | None = None) -> Value:
    require_some(data, num_args)
    equation = subscripts.replace(" ", "")
    terms, arrow, output = equation.partition("->")
    letters = terms.replace(",", "").replace("...", "")
    if not (letters + output.replace("...", "") + "a").isalpha() or not equation.isascii():
        raise Error(f"{subscripts!r} is not an equation")
    if not arrow:
        output = "..." * ("..." in terms) + "".join(sorted(c for c in letters if letters.count(c) == 1))
    if "..." in terms:
        data = _with_equal_ellipses(g, data, terms.split(","))
    return g.Einsum(*data, equation=f"{terms}->{output}")


def _with_equal_ellipses(g: Builder, data: Sequence[Value], terms: Sequence[str]) -> tuple[Value, ...]:
    """NumPy broadcasts them, and ONNX wants each to stand for as many axes."""
    if len(terms) != len(data):
        raise Error(f"the equation has {len(terms)} terms, for {len(data)} inputs")
    spans = [x.rank - len(term) + 3 if "..." in term else None for x, term in zip(data, terms, strict=True)]
    most = max(span or 0 for span in spans)
    return tuple(
        x if span is None else g.unsqueeze(x, range(term.index("."), term.index(".") + most - span))
        for x, term, span in zip(data, terms, spans, strict=True)
    )


@mxnet.op("_npi_kron", onnx="Unsqueeze, Mul, Reshape", torch="torch.kron")
def kronecker(g: Builder, a: Value, b: Value) -> Value:
    rank = max(a.rank, b.rank)
    a, b = (g.unsqueeze(each, range(rank - each.rank)) for each in (a, b))
    pairs = g.unsqueeze(a, range(1, 2 * rank, 2)) * g.unsqueeze(b, range(0, 2 * rank, 2))
    return g.reshape(pairs, [left * right for left, right in zip(g.sizes(a), g.sizes(b), strict=True)])


@mxnet.op("_npi_cross", onnx="Gather, Mul, Sub", torch="torch.linalg.cross")
def cross(g: Builder, a: Value, b: Value, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Value:
    """A vector of two elements has a third of 0, and two such vectors give only the third."""
    vectors = [g.move_axis(a, axisa, -1), g.move_axis(b, axisb, -1)]
    lengths = [g.static_size(each, -1) for each in vectors]
    if not set(lengths) <= {2, 3}:
        raise Error(f"the vectors must have 2 or 3 elements, got {lengths}")
    a, b = (g.Pad(x, [0] * (2 * x.rank - 1) + [3 - n]) for x, n in zip(vectors, lengths, strict=True))
    after, before = (0, 1) if lengths == [2, 2] else ([1, 2, 0], [2, 0, 1])
    first, second = (g.Gather(x, after, axis=-1) * g.Gather(y, before, axis=-1) for x, y in ((a, b), (b, a)))
    return first - second if lengths == [2, 2] else g.move_axis(first - second, -1, axisc)


@mxnet.op("_linalg_gemm2", onnx="MatMul", torch="torch.matmul")
def gemm2(
    g: Builder,
    A: Value,
    B: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Value:
    """`axis` holds the rows, and the last axis the columns."""
    a, b = g.move_axis(A, axis, -2), g.move_axis(B, axis, -2)
    return g.move_axis(scaled(transposed(g, a, transpose_a) @ transposed(g, b, transpose_b), alpha), -2, axis)


@mxnet.op("_linalg_gemm", onnx="MatMul, Add", torch="torch.baddbmm")
def gemm(
    g: Builder,
    A: Value,
    B: Value,
    C: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Value:
    """`axis` holds the rows, and the last axis the columns."""
    product = gemm2(g, A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    return product + scaled(C, beta)


@mxnet.op("_linalg_syrk", onnx="MatMul", torch="torch.matmul")
def syrk(g: Builder, A: Value, *, transpose: bool = False, alpha: float = 1.0) -> Value:
    return gemm2(g, A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@mxnet.op("_contrib_div_sqrt_dim", onnx="Div", torch="torch.div")
def div_sqrt_dim(g: Builder, data: Value) -> Value:
    """Divides by the root of the last axis's size."""
    return floats_only(data) / g.Sqrt(g.cast(g.size(data, -1), data.dtype))


def by_head(g: Builder, x: Value, heads: int, parts: int, part: int) -> Value:
    """One projection, from (steps, batch, heads * parts * d) to (batch * heads, steps, d)."""
    require_rank(x, 3)
    if heads < 1:
        raise Error(f"heads must be positive, got {heads}")
    width = g.size(x, 2) // (heads * parts)
    split = g.Reshape(x, [0, -1, parts, width])
    return g.transpose(g.Gather(split, part, axis=2), [1, 0, 2])


def _scores(g: Builder, queries: Value, keys: Value) -> Value:
    return div_sqrt_dim(g, queries) @ transposed(g, keys)


def _attended(g: Builder, attention: Value, values: Value, heads: int) -> Value:
    return g.Reshape(g.transpose(attention @ values, [1, 0, 2]), [0, -1, g.size(values, 2) * heads])


_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


@mxnet.op("_contrib_interleaved_matmul_selfatt_qk", onnx="Reshape, Gather, MatMul", torch=_ATTENTION)
def self_attention_scores(g: Builder, queries_keys_values: Value, *, heads: int) -> Value:
    """The last axis holds query, key and value for each head in turn. Scores are divided by sqrt(d)."""
    return _scores(g, *(by_head(g, queries_keys_values, heads, 3, part) for part in (0, 1)))


@mxnet.op("_contrib_interleaved_matmul_selfatt_valatt", onnx="Reshape, Gather, MatMul", torch=_ATTENTION)
def self_attention_values(g: Builder, queries_keys_values: Value, attention: Value, *, heads: int) -> Value:
    """The last axis holds query, key and value for each head in turn."""
    return _attended(g, attention, by_head(g, queries_keys_values, heads, 3, 2), heads)


@mxnet.op("_contrib_interleaved_matmul_encdec_qk", onnx="Reshape, Gather, MatMul", torch=_ATTENTION)
def cross_attention_scores(g: Builder, queries: Value, keys_values: Value, *, heads: int) -> Value:
    """The last axis holds key and value for each head in turn. Scores are divided by sqrt(d)."""
    return _scores(g, by_head(g, queries, heads, 1, 0), by_head(g, keys_values, heads, 2, 0))


@mxnet.op("_contrib_interleaved_matmul_encdec_valatt", onnx="Reshape, Gather, MatMul", torch=_ATTENTION)
def cross_attention_values(g: Builder, keys_values: Value, attention: Value, *, heads: int) -> Value:
    """The last axis holds key and value for each head in turn."""
    return _attended(g, attention, by_head(g, keys_values, heads, 2, 1), heads)
