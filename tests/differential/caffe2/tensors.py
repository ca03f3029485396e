"""Shapes, indexing and sequences."""

import math

import numpy as np

from differential.caffe2.common import bools, draws, indices, ordered
from differential.draw import call


@draws("AliasWithName")
def alias_with_name(d):
    return call(d.values(2, 3), name="rois", is_backward=d.maybe(0))


@draws("CopyOnDeviceLike ResizeLike")
def like(d):
    return call(d.values(2, 6), d.values(*d.choice((12,), (3, 2, 2))))


@draws("AsyncNetBarrier DataCouple")
def barrier(d):
    return call(d.values(2), d.values(3)).using(outputs=2, in_place=[(0, 0), (1, 1)]).differentiating()


@draws("Reshape")
def reshape(d):
    x, shape = d.values(d.choice(2, 2, 0), 3, 4), d.choice((0, -1), (-1, 6), (0, 0, 2, 2), (-1,), (0, 4, -1))
    drawn = call(x, shape=shape) if d.flag() else call(x, np.array(shape, d.choice("int32", "int64")))
    return drawn.using(outputs=2)


@draws("Flatten")
def flatten(d):
    shape = d.shape()
    return call(d.values(*shape), axis=d.maybe(d.int(0, len(shape))))


@draws("Squeeze ExpandDims")
def unit_axes(d):
    dims = d.axes(4, negative=False)[:3]
    shape = [1 if axis in dims else 2 for axis in range(4) if d.op == "Squeeze" or axis not in dims]
    return call(d.values(*shape), dims=dims)


@draws("PrependDim MergeDim NCHW2NHWC NHWC2NCHW Shape Transpose")
def rearranged(d):
    shape = (6, *d.shape(2, 3, 3))
    own = {
        "PrependDim": {"dim_size": d.int(1, 3)},
        "Shape": {"axes": d.maybe(d.axes(len(shape), negative=False))},
        "Transpose": {"axes": d.maybe(d.axes(len(shape), len(shape), negative=False))},
    }
    return call(d.values(*shape), **own.get(d.op, {}))


@draws("ChannelShuffle")
def channel_shuffle(d):
    x, order = ordered(d, d.values(2, 6, 2, 1))
    return call(x, order=order, group=d.maybe(2, 3))


def axis_or_order(d):
    axis = d.axis(4)
    return d.choice((axis, {"axis": axis}), (1, {}), (3, {"order": "NHWC"}))


def resized(shape, axis, size):
    return [size if each == axis % len(shape) else old for each, old in enumerate(shape)]


@draws("Concat DepthConcat")
def concat(d):
    (axis, arguments), shape = axis_or_order(d), d.shape(4, 4, 2)
    stacks = "axis" in arguments and d.flag(0.3)
    parts = [d.values(*(shape if stacks else resized(shape, axis, d.int(0, 2)))) for _ in range(d.int(1, 3))]
    return call(*parts, **arguments, **{"add_axis": 1} if stacks else {}).using(outputs=2)


@draws("Split DepthSplit SplitByLengths")
def split(d):
    axis, arguments = axis_or_order(d)
    x = d.values(*resized(d.shape(4, 4, 2), axis, 6))
    if d.op == "SplitByLengths":
        sizes, scaled = d.choice(((1, 2, 0, 3), 0), ((1, 0, 1, 1), 1))
        return call(x, np.int32(sizes), num_outputs=2, use_scaling_lengths=scaled, **arguments)
    return d.choice(
        call(x, num_outputs=d.choice(2, 3), **arguments),
        call(x, split=(1, 0, 5), **arguments).using(outputs=3),
        call(x, np.int32([4, 2]), **arguments).using(outputs=2),
        call(x, axis=axis, add_axis=1).using(outputs=6),
    )


@draws("Slice")
def slice_(d):
    shape = d.shape(1, 3, 5)
    axis = d.int(0, len(shape) - 1)
    start = d.int(0, shape[axis])
    bounds = [each - (shape[axis] + 1) * d.flag() for each in (start, d.int(start, shape[axis]))]
    starts, ends = (
        resized([whole] * len(shape), axis, bound) for whole, bound in zip((0, -1), bounds, strict=True)
    )
    x = d.values(*shape)
    return call(x, starts=starts, ends=ends) if d.flag() else call(x, np.int32(starts), np.int32(ends))


@draws("Tile")
def tile(d):
    x, tiles, axis = d.values(2, 3), d.int(1, 3), d.axis(2)
    # With an int64 count, Caffe2's forward took axis 0 and its gradient did not.
    counts = np.array([tiles], "int32" if axis else "int64")
    return d.choice(
        call(x, tiles=tiles, axis=axis), call(x, counts, axis=axis), call(x, counts, np.int32([axis]))
    )


@draws("NumpyTile Expand")
def repeated(d):
    sizes = d.ints(3, 1, 3) if d.op == "NumpyTile" else d.choice((3, 2, 4, 3), (-1, 2, 1), (3,))
    return call(d.values(2, 1, 3), np.int64(sizes))


@draws("Gather BatchGather")
def gather(d):
    shape, outer = d.shape(2, 3), d.flag(0.3)
    axis = 1 if d.op == "BatchGather" else d.int(int(outer), len(shape) - 1)
    picks = indices(d, shape[axis], *shape[: axis * outer], *d.shape(1, 2, 3))
    return call(d.values(*shape), picks, match_outer=int(outer), **{"axis": axis} if d.op == "Gather" else {})


@draws("Gather")
def gather_from_the_end(d):
    axis = d.int(0, 1)
    picks = indices(d, 6, 2, 2) - 3
    return call(d.values(3, 3), picks, axis=axis, wrap_indices=1 if axis else d.maybe(1)).differentiating()


@draws("BatchPermutation")
def batch_permutation(d):
    return call(d.values(4, *d.shape(1, 3, 2)), d.rng.permutation(4).astype("int32"))


@draws("QuantDecode")
def quant_decode(d):
    return call(d.values(5), indices(d, 5, 2, 3, dtype="uint8"), indices(d, 5, 4, dtype="int32")).using(
        outputs=2
    )


@draws("Scatter")
def scatter(d):
    axis = d.int(0, 1)
    picks = np.argsort(d.smooth(3, 3), axis).take(range(2), axis)
    return call(d.values(3, 3), picks, d.values(*picks.shape), axis=axis).using(in_place=[(0, 0)])


@draws("ScatterAssign ScatterWeightedSum CopyRowsToTensor")
def scatter_rows(d):
    data, rows = d.values(4, 2), indices(d, 4, 3, dtype="int64")
    operands = {
        "ScatterAssign": [rows, d.values(3, 2)],
        "ScatterWeightedSum": [d.values(1), rows, d.values(3, 2), d.values(1)],
        "CopyRowsToTensor": [rows, d.values(2)],
    }
    # Only CopyRowsToTensor had a gradient, and it read memory that nothing had written.
    return call(data, *operands[d.op]).using(in_place=[(0, 0)]).differentiating()


@draws("RemoveDataBlocks")
def remove_data_blocks(d):
    return call(d.values(5, 2), indices(d, 5, d.int(0, 4)))


@draws("BooleanMask")
def boolean_mask(d):
    shape = d.shape()
    return call(d.values(*shape), bools(d, shape[0])).using(outputs=2)


@draws("BooleanUnmask")
def boolean_unmask(d):
    first = bools(d, 6)
    return call(first, d.values(first.sum()), ~first | bools(d, 6), d.values((~first).sum()))


@draws("Unique FindDuplicateElements")
def duplicates(d):
    return call(indices(d, 5, d.int(0, 7))).using(outputs=1 + (d.op == "Unique"))


@draws("Find")
def find(d):
    return call(
        indices(d, 6, d.int(0, 5), dtype="int32"),
        indices(d, 6, 2, 3, dtype="int32"),
        missing_value=d.maybe(9),
    )


@draws("SequenceMask")
def sequence_mask(d):
    shape, mode = (
        d.ints(4, 1, 3),
        d.choice("sequence", "sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"),
    )
    arguments = d.choice({"axis": d.int(1, 3)}, {"axis": 2, "batch": 0}, {"axis": 1, "repeat_from_axis": 3})
    rows = math.prod(shape[arguments.get("batch", -1) + 1 : arguments["axis"]])
    marks = [indices(d, 4, rows, dtype="int32")] * (mode in ("sequence", "window"))
    arguments["grad"] = d.maybe(0, 1)
    return call(d.values(*shape), *marks, mode=mode, radius=d.maybe(0, 1), fill_val=d.maybe(7.0), **arguments)


@draws("FlexibleTopK")
def flexible_top_k(d):
    return call(d.values(3, 4), d.whole(3, low=1, high=4)).using(outputs=2)


@draws("StumpFuncIndex")
def stump_index(d):
    return call(d.values(6), threshold=d.maybe(1.0)).using(outputs=2)


@draws("KeySplit")
def key_split(d):
    return call(indices(d, 3, 6, dtype="int64"), categorical_limit=3).using(outputs=3)


@draws("LSTMUnit GRUUnit")
def unit(d):
    is_lstm, timed = d.op == "LSTMUnit", d.int(0, 1)
    states = [d.smooth(1, 3, 2) for _ in range(1 + is_lstm)]
    timing = [indices(d, 4, 3, dtype="int32")] * timed + [indices(d, 3, 1, dtype="int32")]
    arguments = {"sequence_lengths": timed, "drop_states": d.maybe(0, 1)} | (
        {"forget_bias": d.maybe(1.0)} if is_lstm else {}
    )
    return call(*states, d.smooth(1, 3, 6 + 2 * is_lstm), *timing, **arguments).using(outputs=len(states))


@draws("InferenceLSTM")
def inference_lstm(d):
    layers, directions, biases, batch_first = d.int(1, 2), d.int(1, 2), d.int(0, 1), d.int(0, 1)
    weights = []
    for cell in range(layers * directions):
        weights += [d.smooth(8, 3 if cell < directions else 2 * directions), d.smooth(8, 2)]
        weights += [d.smooth(8) for _ in range(2 * biases)]
    x, states = (
        d.smooth(*((2, 4) if batch_first else (4, 2)), 3),
        [d.smooth(layers * directions, 2, 2) for _ in "hc"],
    )
    arguments = {"num_layers": layers, "bidirectional": directions - 1, "has_biases": biases}
    return call(x, *states, *weights, batch_first=batch_first, **arguments).using(outputs=3).within(1e-3)


@draws("ReversePackedSegs VariableLengthSequencePadding CTCGreedyDecoder")
def time_major(d):
    drawn = call(d.smooth(5, 3, 3), indices(d, 6, 3, dtype="int32"))
    if d.op == "CTCGreedyDecoder":
        return call(*drawn.inputs[: d.int(1, 2)], merge_repeated=d.maybe(0, 1)).using(outputs=2)
    return drawn.using(in_place=[(0, 0)] * d.op.startswith("Variable"))


@draws("SinusoidPositionEncoding")
def sinusoids(d):
    arguments = {"embedding_size": d.int(2, 6), "alpha": d.maybe(100.0), "amplitude": d.maybe(2.0)}
    return call(indices(d, 9, 3, 2) + 1, **arguments)


@draws("ViterbiPath")
def viterbi_path(d):
    return call(d.smooth(d.int(1, 5), 3), d.smooth(3, 3))


@draws("SwapBestPath")
def swap_best_path(d):
    return call(d.smooth(4, 3), indices(d, 3, 4, dtype="int32"))


@draws("Quantile")
def quantile(d):
    arguments = {"quantile": d.choice(0.0, 0.3, 0.5, 1.0), "abs": d.maybe(0, 1), "tol": d.maybe(0.1)}
    return call(*(d.values(2, 5) for _ in range(d.int(1, 2))), **arguments)


@draws("RMACRegions")
def rmac_regions(d):
    return call(
        np.zeros((d.int(1, 2), 1, *d.ints(2, 1, 11)), "float32"), scales=d.maybe(1, 4), overlap=d.maybe(0.1)
    )
