"""ATen's reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten import elementwise
from opregistry.formats.onnx.lowerings.aten.declare import aten, countable, dtype_of, floating, promoted
from opregistry.graph import Builder, DType, Ints, Size, Value, checks, control_flow
from opregistry.recipes import segments

_WITH_DTYPE = "self dim keepdim dtype | self dtype"


def _axes(x: Value, dim: Ints | None) -> Sequence[int]:
    """No axes stand for all. A tensor with no axes takes 0 and -1 too."""
    return dim if dim and x.rank else range(x.rank)


def _summable(g: Builder, x: Value, dtype: int | None) -> Value:
    return g.cast(x, dtype_of(dtype, x.dtype if x.is_float else DType.INT64))


@aten("sum", _WITH_DTYPE, onnx="ReduceSum")
def sum_(
    g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    """Integers and booleans are summed as int64."""
    return g.sum(_summable(g, self, dtype), _axes(self, dim), keepdim)


@aten("prod", _WITH_DTYPE, onnx="ReduceProd")
def prod(
    g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    return g.reduce("ReduceProd", _summable(g, self, dtype), _axes(self, dim), keepdim)


@aten("mean", _WITH_DTYPE, onnx="ReduceMean")
def mean(
    g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    """The mean of nothing is NaN, where ReduceMean gives 0."""
    axes = _axes(self, dim)
    means, count = g.mean(g.cast(self, dtype_of(dtype, self.dtype)), axes, keepdim), g.count(self, axes)
    if not means.is_float or g.target.runtime == "torch" or (isinstance(count, int) and count):
        return means
    return g.Where(g.Equal(g.cast(count, DType.INT64), 0), math.nan, means)


@aten("logsumexp special_logsumexp", onnx="ReduceLogSumExp")
def logsumexp(g: Builder, self: Value, *, dim: Ints, keepdim: bool = False) -> Value:
    return g.reduce("ReduceLogSumExp", floating(g, self), _axes(self, dim), keepdim)


@aten("any", onnx="ReduceSum, Greater")
def any_(g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False) -> Value:
    found = g.sum(g.cast(g.cast(self, DType.BOOL), DType.INT64), _axes(self, dim), keepdim) > 0
    return g.cast(found, DType.UINT8) if self.dtype == DType.UINT8 else found


@aten("all", onnx="ReduceSum, Equal")
def all_(g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False) -> Value:
    holds = ~any_(g, ~g.cast(self, DType.BOOL), dim=dim, keepdim=keepdim)
    return g.cast(holds, DType.UINT8) if self.dtype == DType.UINT8 else holds


def _declare_spread(name: str, rooted: bool) -> None:
    overloads = "self dim unbiased keepdim | self unbiased | self dim correction keepdim"

    def both(g: Builder, x: Value, dim: Ints | None, lost: float | None, keepdim: bool) -> list[Value]:
        axes = _axes(x, dim)
        centred = x - g.mean(x, axes, keepdims=True)
        freedom = g.Max(g.cast(g.count(x, axes), x.dtype) - (1 if lost is None else lost), 0)
        variance = g.sum(centred * centred, axes, keepdim) / freedom
        return [g.Sqrt(variance) if rooted else variance, g.mean(x, axes, keepdim)]

    @aten(f"{name} {name}_mean", overloads, onnx="ReduceMean, ReduceSum")
    def spread(
        g: Builder,
        self: Value,
        *,
        dim: Ints | None = None,
        unbiased: float | None = None,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> list[Value]:
        """unbiased and correction are two names of what is taken from the count. The mean comes second."""
        return both(g, self, dim, correction if unbiased is None else unbiased, keepdim)


_declare_spread("var", rooted=False)
_declare_spread("std", rooted=True)


@aten("norm", "self p dim keepdim dtype | self p dtype", onnx="ReduceL2")
def norm(
    g: Builder,
    self: Value,
    *,
    p: float | None = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Value:
    x, axes = g.cast(self, dtype_of(dtype, self.dtype)), _axes(self, dim)
    if p is None or p == 2:
        return g.reduce("ReduceL2", x, axes, keepdim) if axes else g.Abs(x)
    if math.isinf(p):
        return g.reduce("ReduceMax" if p > 0 else "ReduceMin", g.Abs(x), axes, keepdim)
    if p in (0, 1):
        return g.sum(g.Abs(x) if p else g.cast(~g.Equal(x, 0), x.dtype), axes, keepdim)
    return g.sum(g.Abs(x) ** p, axes, keepdim) ** (1 / p)


@aten("linalg_vector_norm", onnx="ReduceL2")
def vector_norm(
    g: Builder,
    self: Value,
    *,
    ord_: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Value:
    return norm(g, self, p=ord_, dim=dim, keepdim=keepdim, dtype=dtype)


@aten("linalg_norm", onnx="ReduceL2")
def linalg_norm(
    g: Builder,
    self: Value,
    *,
    ord_: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Value:
    """Of a matrix only Frobenius' norm is supported."""
    if ord_ not in (None, "fro") and (isinstance(ord_, str) or len(_axes(self, dim)) != 1):
        raise UnsupportedError(f"argument ord={ord_!r} is not supported for a matrix")
    return norm(g, self, p=None if isinstance(ord_, str) else ord_, dim=dim, keepdim=keepdim, dtype=dtype)


@aten("frobenius_norm", onnx="ReduceL2")
def frobenius_norm(g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False) -> Value:
    return norm(g, self, dim=dim, keepdim=keepdim)


@aten("cosine_similarity", onnx="ReduceL2, ReduceSum")
def cosine_similarity(
    g: Builder, x1: Value, x2: Value, *, dim: int = 1, eps: float = 1e-8, bounds_product: bool = False
) -> Value:
    """eps bounds each norm. Before PyTorch 1.12 it bounded their product, which `bounds_product` says."""
    a, b = promoted(g, x1, x2)
    shape = g.Shape(a + b)
    a, b = g.Expand(a, shape), g.Expand(b, shape)
    first, second = norm(g, a, dim=(dim,)), norm(g, b, dim=(dim,))
    lengths = g.Max(first * second, eps) if bounds_product else g.Max(first, eps) * g.Max(second, eps)
    return g.sum(a * b, [dim]) / lengths


@aten("pairwise_distance", onnx="Sub, ReduceL2")
def pairwise_distance(
    g: Builder, x1: Value, x2: Value, *, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return norm(g, x1 - x2 + eps, p=p, dim=(-1,), keepdim=keepdim)


@aten("cdist", onnx="Sub, ReduceL2")
def cdist(g: Builder, x1: Value, x2: Value, *, p: float = 2, compute_mode: int | None = None) -> Value:
    """The differences are always taken, whatever compute_mode is."""
    return norm(g, g.unsqueeze(x1, [-2]) - g.unsqueeze(x2, [-3]), p=p, dim=(-1,))


def _declare_extreme(name: str, of_two: Callable[[Builder, Value, Value], Value]) -> None:
    title = name.capitalize()

    @aten(f"arg{name} _arg{name}", onnx=f"Arg{title}")
    def position(g: Builder, self: Value, *, dim: int | None = None, keepdim: bool = False) -> Value:
        """Of equal values the first gives the index. A NaN beats every number."""
        x = countable(g, g.reshape(self, [-1]) if dim is None or not self.rank else self)
        found = g.op(f"Arg{title}", x, axis=dim or 0, keepdims=keepdim)
        if x.is_float:
            missing = g.cast(g.IsNaN(x), DType.INT32)
            first = g.ArgMax(missing, axis=dim or 0, keepdims=keepdim)
            found = g.Where(g.max(missing, [dim or 0], keepdim) > 0, first, found)
        return g.reshape(found, [1] * self.rank * keepdim) if dim is None or not self.rank else found

    @aten(f"a{name}", onnx=f"Reduce{title}")
    def extreme(g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False) -> Value:
        return g.cast(g.reduce(f"Reduce{title}", countable(g, self), _axes(self, dim), keepdim), self.dtype)

    @aten(name, "self other | self dim keepdim", onnx=f"Reduce{title}, Arg{title}, {title}")
    def overloaded(
        g: Builder, self: Value, other: Value | None, *, dim: int | None = None, keepdim: bool = False
    ) -> list[Value]:
        """Of two tensors, of all of one, or along dim, where the indices come second."""
        if other is not None:
            return [of_two(g, self, other)]
        if dim is None:
            return [extreme(g, self)]
        index = position(g, self, dim=dim, keepdim=True)
        results = [g.GatherElements(self, index, axis=dim), index]
        return results if keepdim else [g.squeeze(x, [dim]) for x in results]


_declare_extreme("max", elementwise.maximum)
_declare_extreme("min", elementwise.minimum)


@aten("aminmax", onnx="ReduceMin, ReduceMax")
def aminmax(g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False) -> list[Value]:
    return [g.min(self, _axes(self, dim), keepdim), g.max(self, _axes(self, dim), keepdim)]


@aten("count_nonzero", onnx="ReduceSum")
def count_nonzero(g: Builder, self: Value, *, dim: Ints | None = None) -> Value:
    return sum_(g, g.cast(self, DType.BOOL), dim=dim)


@aten("nansum", onnx="IsNaN, ReduceSum")
def nansum(
    g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    return sum_(
        g, g.Where(g.IsNaN(self), 0, self) if self.is_float else self, dim=dim, keepdim=keepdim, dtype=dtype
    )


@aten("nanmean", onnx="IsNaN, ReduceSum, Div")
def nanmean(
    g: Builder, self: Value, *, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    total = nansum(g, self, dim=dim, keepdim=keepdim, dtype=dtype)
    return total / g.sum(g.cast(~g.IsNaN(self), total.dtype), _axes(self, dim), keepdim)


@aten("bincount", onnx="ScatterElements")
def bincount(g: Builder, self: Value, weights: Value | None, minlength: Value | None) -> Value:
    count = segments.largest(g, self, -1) + 1
    count = count if minlength is None else g.Max(count, g.cast(minlength, DType.INT64))
    groups = checks.in_range(g, self, count, "a value")
    if weights is None:
        return segments.sizes(g, groups, count)
    return segments.sums(
        g, weights if weights.dtype == DType.FLOAT else g.cast(weights, DType.DOUBLE), groups, count
    )


@aten("_unique _unique2", onnx="Unique")
def unique(
    g: Builder,
    self: Value,
    *,
    sorted_: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Value]:
    """The values are always sorted."""
    values, _, inverse, counts = g.ops("Unique", 4, g.reshape(self, [-1]))
    nothing = g.const([], DType.INT64)
    return [
        values,
        g.reshape(inverse, g.Shape(self)) if return_inverse else nothing,
        counts if return_counts else nothing,
    ]


@aten("topk", onnx="TopK")
def topk(
    g: Builder, self: Value, k: Value, *, dim: int = -1, largest: bool = True, sorted_: bool = True
) -> list[Value]:
    """The results are always sorted, and equal values keep their order."""
    # NaN is the largest value in PyTorch, and has no place in ONNX's order.
    keys = g.Where(g.IsNaN(self), math.inf, self) if self.is_float else countable(g, self)
    _, index = g.ops("TopK", 2, keys, g.vector([k]), axis=dim, largest=largest)
    return [g.GatherElements(self, index, axis=dim), index]


@aten("sort", "self dim descending | self stable dim descending", onnx="TopK")
def sort(g: Builder, self: Value, *, dim: int = -1, descending: bool = False) -> list[Value]:
    """It is always stable."""
    return topk(g, self, g.cast(g.size(self, dim), DType.INT64), dim=dim, largest=descending)


@aten("argsort", "self dim descending | self stable dim descending", onnx="TopK")
def argsort(g: Builder, self: Value, *, dim: int = -1, descending: bool = False) -> Value:
    return sort(g, self, dim=dim, descending=descending)[1]


@aten("kthvalue", onnx="TopK")
def kthvalue(g: Builder, self: Value, k: Value, *, dim: int = -1, keepdim: bool = False) -> list[Value]:
    last = g.const([-1] if keepdim else -1)
    return [g.Gather(x, last, axis=dim) for x in topk(g, self, k, dim=dim, largest=False)]


@aten("median", onnx="TopK")
def median(g: Builder, self: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    """Of two middle values it takes the lower."""
    x, axis = (g.reshape(self, [-1]), 0) if dim is None else (self, dim)
    middle = g.cast((g.size(x, axis) + 1) // 2, DType.INT64)
    value, index = kthvalue(g, x, middle, dim=axis, keepdim=keepdim)
    if x.is_float:
        missing = g.IsNaN(x)
        spoilt = any_(g, missing, dim=(axis,), keepdim=keepdim)
        first = g.ArgMax(g.cast(missing, DType.INT32), axis=axis, keepdims=keepdim)
        value, index = g.Where(spoilt, math.nan, value), g.Where(spoilt, first, index)
    return [value] if dim is None else [value, index]


@aten("cumsum", onnx="CumSum")
def cumsum(g: Builder, self: Value, *, dim: int, dtype: int | None = None) -> Value:
    """Integers and booleans are summed as int64."""
    return g.CumSum(_summable(g, self, dtype), g.axis(self, dim))


def _doubling(g: Builder, x: Value, dim: int, step: Callable[..., list[Value]], *state: Value) -> list[Value]:
    """A scan. `step(distance, *state)` looks that far back, and the distance doubles each time."""
    size = g.size(x, dim)

    def advance(distance: Value, *carried: Value) -> list[Value]:
        return [distance * 2, *step(distance, *carried)]

    carried = [g.const(1), *state]
    if isinstance(size, int):
        for _ in range(max(size - 1, 0).bit_length()):
            carried = advance(*carried)
        return carried[1:]
    steps: Size = g.cast(g.Log(g.cast(size + 1, DType.FLOAT)) / math.log(2), DType.INT64) + 1
    return control_flow.loop(g, lambda _, *each: advance(*each), carried, count=steps)[1:]


@aten("cumprod", onnx="Gather, Mul")
def cumprod(g: Builder, self: Value, *, dim: int, dtype: int | None = None) -> Value:
    x, positions = _summable(g, self, dtype), g.Range(0, g.size(self, dim), 1)

    def look_back(distance: Value, values: Value) -> list[Value]:
        earlier = g.Gather(values, g.Max(positions - distance, 0), axis=dim)
        return [g.Where(g.along(positions >= distance, dim, x.rank), values * earlier, values)]

    return _doubling(g, x, dim, look_back, x)[0]


def _running_extreme(g: Builder, x: Value, dim: int, beats: Callable[[Value, Value], Value]) -> list[Value]:
    axis, positions = g.axis(x, dim), g.Range(0, g.size(x, dim), 1)

    def look_back(distance: Value, values: Value, indices: Value) -> list[Value]:
        sources = g.Max(positions - distance, 0)
        earlier, earlier_indices = (g.Gather(each, sources, axis=axis) for each in (values, indices))
        stays = beats(values, earlier) | g.IsNaN(values) if x.is_float else beats(values, earlier)
        return [g.Where(stays, values, earlier), g.Where(stays, indices, earlier_indices)]

    return _doubling(g, x, dim, look_back, x, g.Expand(g.along(positions, axis, x.rank), g.Shape(x)))


@aten("cummax", onnx="Gather, Where")
def cummax(g: Builder, self: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return _running_extreme(g, self, dim, g.GreaterOrEqual)


@aten("cummin", onnx="Gather, Where")
def cummin(g: Builder, self: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return _running_extreme(g, self, dim, g.LessOrEqual)
