"""NumPy's insert and delete."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import along_or_raveled, raveled
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.indexing import true_positions
from opregistry.formats.mxnet.lowerings.ordering import first_in_order
from opregistry.formats.mxnet.lowerings.slicing import slice_
from opregistry.graph import Builder, DType, Size, Value


def _places(
    g: Builder, size: Size, given: Value | int | None, start: int | None, stop: int | None, step: int | None
) -> Value:
    """From a tensor, a number, or else a slice."""
    if given is None:
        return slice_(g, g.Range(0, size, 1), begin=(start,), end=(stop,), step=(step,))
    places = raveled(g, g.cast(given, DType.INT64))
    return g.Where(places < 0, places + size, places)


@mxnet.op("_npi_delete", onnx="NonZero, Gather", torch="torch.index_select")
def delete(
    g: Builder,
    arr: Value,
    obj: Value | None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    """Of a tensor's indices, those that are negative or too large are ignored."""
    x, axis = along_or_raveled(g, arr, axis)
    size = g.size(x, axis)
    gone = (
        _places(g, size, int_ind, start, stop, step) if obj is None else raveled(g, g.cast(obj, DType.INT64))
    )
    hits = g.sum(g.cast(g.Equal(g.unsqueeze(g.Range(0, size, 1), [1]), gone), DType.INT64), [1])
    return g.Gather(x, true_positions(g, g.Equal(hits, 0)), axis=axis)


@mxnet.op(
    "_npi_insert_scalar", "_npi_insert_slice", "_npi_insert_tensor", onnx="Concat, Gather", torch="torch.cat"
)
def insert(
    g: Builder,
    arr: Value,
    *others: Value,
    val: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    """After the array come the values, unless val is given, and then the indices, unless attributes are."""
    x, axis = along_or_raveled(g, arr, axis)
    if val is None and not others:
        raise Error("it needs values, or val")
    values = g.cast(others[0] if val is None else val, x.dtype)
    where: Value | int | None = others[-1] if len(others) > (val is None) else int_ind
    size = g.size(x, axis)
    places = _places(g, size, where, start, stop, step)
    values = g.unsqueeze(values, range(x.rank - values.rank))
    if isinstance(where, int) or (where is not None and where.rank == 0):
        values = g.move_axis(values, 0, axis)
    # One index takes as many values as there are.
    places = g.Expand(places, g.vector([g.size(values, axis)]))
    values = g.Expand(
        values, g.vector(g.size(places, 0) if i == axis else each for i, each in enumerate(g.sizes(x)))
    )
    keys = g.concat([g.Range(0, size, 1) * 2 + 1, places * 2], 0)
    return g.Gather(
        g.concat([x, values], axis), first_in_order(g, keys, 0, None, ascending=True)[1], axis=axis
    )
