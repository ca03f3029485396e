"""Segments, lists of varying length and feature preprocessing."""

import numpy as np

from differential.caffe2.common import bools, draws, indices, lengths
from differential.draw import call


@draws("LengthsSum LengthsMean LengthsMax LengthsWeightedSum SparseLengthsSum SparseLengthsMean")
@draws("SparseLengthsWeightedSum SparseLengthsPositionalWeightedSum")
@draws(
    " ".join(
        f"{a}{b}Segment{c}"
        for a in ("", "Sparse")
        for b in ("Sorted", "Unsorted")
        for c in ("Sum", "Mean", "WeightedSum")
    )
)
@draws(" ".join(f"SortedSegmentRange{kind}" for kind in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")))
def reduce_segments(d):
    counts, total = lengths(d, int("Sorted" in d.op))
    is_sparse, arguments = d.op.startswith("Sparse"), {}
    inputs = [d.values(5 if is_sparse else total, *d.shape(0, 2, 3))]
    if "Weighted" in d.op:
        inputs.append(d.values(3 if "Positional" in d.op else total))
        arguments = {} if "Positional" in d.op else {"grad_on_weights": d.maybe(0, 1)}
    inputs += [indices(d, 5, total)] * is_sparse
    if "Lengths" in d.op:
        return call(*inputs, counts, **arguments)
    ids = np.repeat(np.arange(len(counts), dtype="int32"), counts)
    arguments |= {} if "Range" in d.op else {"num_segments": d.maybe(5)}
    return call(*inputs, d.rng.permutation(ids) if "Unsorted" in d.op else ids, **arguments)


@draws("LengthsToSegmentIds LengthsRangeFill LengthsToOffsets LengthsToRanges LengthsToWeights LengthsSplit")
def from_lengths(d):
    own = {
        "LengthsToOffsets": {"include_last_offset": d.maybe(0, 1)},
        "LengthsToWeights": {"power": d.maybe(1.0, 0.3)},
        "LengthsSplit": {"n_split": d.int(1, 3)},
    }
    splits = [np.int32([d.int(1, 3)])] * (d.op == "LengthsSplit" and d.flag())
    return call(lengths(d)[0], *splits, **own.get(d.op, {}))


@draws("LengthsToShape")
def lengths_to_shape(d):
    return call(np.full(d.int(1, 3), d.int(0, 3), "int32"))


@draws("SegmentIdsToLengths SegmentIdsToRanges")
def from_ids(d):
    return call(np.sort(indices(d, 4, d.int(1, 6))), *[d.values(6, 1)] * d.flag())


@draws("BooleanMaskLengths")
def mask_lengths(d):
    counts, total = lengths(d)
    return call(counts, bools(d, total))


@draws("LengthsTile")
def lengths_tile(d):
    counts, _ = lengths(d)
    return call(d.values(len(counts), 2), counts)


@draws("LengthsGather")
def lengths_gather(d):
    counts, total = lengths(d)
    return call(d.values(total, 2), counts, indices(d, len(counts), 3))


@draws("GatherRanges GatherRangesToDense")
def gather_ranges(d):
    sizes = d.whole(3, 2, low=0, high=3) if d.op == "GatherRanges" else bools(d, 3, 2) * np.array([2, 3])
    ranges = np.stack([indices(d, 5, 3, 2), sizes], -1).astype(d.choice("int32", "int64"))
    if d.op == "GatherRanges":
        return call(d.values(8), ranges).using(outputs=2)
    return call(d.values(8), ranges, *[d.rng.permutation(8)] * d.flag(), lengths=(2, 3)).using(outputs=2)


@draws("PackSegments")
def pack_segments(d):
    (counts, total), mask = lengths(d, 1), d.int(0, 1)
    arguments = {"max_length": d.maybe(3, 5), "pad_minf": d.maybe(0, 1), "return_presence_mask": mask}
    return call(counts, d.values(total, *d.shape(0, 1)), **arguments).using(outputs=1 + mask)


@draws("UnpackSegments UnpackRNNSequence")
def unpack(d):
    counts, _ = lengths(d, 1)
    if d.op == "UnpackSegments":
        return call(counts, d.values(len(counts), 3, 2), max_length=d.maybe(3)).differentiating()
    return call(d.values(counts.max(), len(counts), 2), counts)


@draws("PackRNNSequence LengthsPad LengthsTopK")
def data_and_lengths(d):
    counts, total = lengths(d)
    if d.op == "LengthsTopK":
        return call(d.values(total), counts, k=d.int(1, 4)).using(outputs=2)
    padding = {"target_length": d.int(3, 4), "padding_value": d.maybe(0.5)} if d.op == "LengthsPad" else {}
    return call(d.values(total, 2), counts, **padding)


@draws("AddPadding RemovePadding GatherPadding")
def padding(d):
    counts = lengths(d)[0] + (0 if d.op == "AddPadding" else 4)
    inputs = [d.values(counts.sum(), 2), counts, d.values(2), d.values(2)]
    count = d.int(1 + (d.op == "GatherPadding"), 4 if d.op == "AddPadding" else 2)
    return call(*inputs[:count], padding_width=d.maybe(2), end_padding_width=d.maybe(0, 1)).using(outputs=2)


@draws("PadEmptySamples")
def pad_empty_samples(d):
    counts, total = lengths(d, 1)
    # Caffe2 left the added rows uninitialised, so only the lengths are compared where there are some.
    emptied = np.append(counts, [0] * d.flag()).astype("int32")
    return call(emptied, d.values(total, 2)).using(outputs=2, vouched=[0] if 0 in emptied else [0, 1])


@draws("MergeIdLists")
def merge_id_lists(d):
    pairs = [lengths(d, count=3) for _ in range(d.int(1, 3))]
    inputs = [each for counts, total in pairs for each in (counts, indices(d, 5, total, dtype="int64"))]
    return call(*inputs).using(outputs=2)


@draws("Partition LengthsPartition")
def partition(d):
    (counts, total), shards = lengths(d, 1), d.int(1, 3)
    inputs = [counts] * (d.op != "Partition") + [d.whole(total, low=-4, high=9), d.values(total, 2)]
    return call(*inputs, pack_first_input=d.maybe(0, 1), num_outputs=shards * len(inputs))


@draws("GatherByKey")
def gather_by_key(d):
    keys = indices(d, 9, 6)
    return call(keys, *(d.values((keys % 2 == shard).sum(), 2) for shard in (0, 1)))


@draws("OneHot SegmentOneHot")
def one_hot(d):
    counts, total = lengths(d, 1)
    return call(*[counts] * (d.op != "OneHot"), indices(d, 4, total, dtype="int64"), np.int64([4]))


@draws("BatchOneHot")
def batch_one_hot(d):
    counts, total = lengths(d, 1)
    return call(indices(d, 3, 2, len(counts), dtype="int64"), counts, indices(d, 3, total, dtype="int64"))


def knots(d, counts):
    return np.concatenate([np.sort(d.rng.permutation(7)[:count] - 3) / 2 for count in counts]).astype(
        "float32"
    )


@draws("BatchBucketOneHot BatchBucketize Percentile BisectPercentile Bucketize")
def buckets(d):
    counts, total = lengths(d, 1)
    x, edges = d.values(4, len(counts), low=-2, high=2), knots(d, counts)
    shares = {name: d.smooth(total, low=0, high=1).tolist() for name in ("mapping", "lower", "upper")}
    tables = {f"percentile_{name}": table for name, table in (shares | {"raw": edges.tolist()}).items()}
    return {
        "BatchBucketOneHot": call(x, counts, np.round(edges)),
        "BatchBucketize": call(x, indices(d, len(counts), len(counts), dtype="int32"), edges, counts),
        "Percentile": call(x, np.stack([edges, np.float32(shares["lower"])], 1), counts),
        "BisectPercentile": call(x, lengths=counts.tolist(), **tables),
        "Bucketize": call(x, boundaries=edges[: counts[0]].tolist()),
    }[d.op]


@draws("BatchBoxCox")
def batch_box_cox(d):
    return call(d.values(3, 4), d.whole(4, low=0, high=2, dtype="float32") / 2, d.values(4))


@draws("PiecewiseLinearTransform")
def piecewise_linear(d):
    binary, columns, pieces = d.int(0, 1), d.int(1, 2), d.int(1, 3)
    groups = 1 if binary else columns
    tables = {"bounds": knots(d, [pieces + 1] * groups)} | {
        name: d.smooth(groups * pieces) for name in ("slopes", "intercepts")
    }
    x = d.values(6, columns, low=-2, high=2)
    if d.flag():
        return call(x, *tables.values(), binary=binary)
    return call(x, binary=binary, **{name: table.tolist() for name, table in tables.items()})


@draws("IndexHash")
def index_hash(d):
    ids = d.whole(5, low=-(2**31), high=2**31 - 1, dtype=d.choice("int32", "int64"))
    return call(ids, modulo=d.choice(7, 100003), seed=d.maybe(3, 12345))


@draws("NGramFromCategorical")
def ngram(d):
    return call(d.values(5, 3, low=0), col_ids=(2, 0), categorical_limits=(2, 3), vals=(1, 2, 3, 0, 1))


@draws("DenseVectorToIdList")
def id_list(d):
    return call(d.values(3, 4, low=-2, high=1)).using(outputs=2)


@draws("SparseToDense")
def sparse_to_dense(d):
    inputs = [indices(d, 4, 5), d.values(5, 2), d.values(6)]
    return call(*inputs[: d.int(2, 3)], output_first_dim=d.maybe(6))


@draws("SparseToDenseMask")
def sparse_to_dense_mask(d):
    (counts, total), tail, mask = lengths(d, 1), d.shape(0, 1), d.int(0, 1)
    inputs = [d.rng.permutation(12)[:total], d.values(total, *tail), d.values(*tail), *[counts] * d.flag()]
    return call(*inputs, mask=(7, 0, 3, 4, 9), return_presence_mask=mask).using(outputs=1 + mask)


@draws("BatchSparseToDense BatchDenseToSparse")
def batch_sparse(d):
    counts, total = lengths(d, 1)
    rows, dense = (
        [counts.astype("int64"), np.concatenate([d.rng.permutation(4)[:n] for n in counts])],
        d.values(len(counts), 4),
    )
    if d.op == "BatchDenseToSparse":
        return call(*rows, dense)
    if d.flag():
        return call(*rows, d.values(total), dense)
    return call(*rows, d.values(total), dense_last_dim=4, default_value=d.maybe(0.5))


@draws(" ".join(f"Merge{a}{b}FeatureTensors" for a in ("Single", "Multi") for b in ("Scalar", "List", "Map")))
def merge_features(d):
    inputs, count = [], d.int(1, 3)
    for _ in range(count):
        present, (counts, features) = bools(d, 3), lengths(d, 1, count=3)
        head = [counts, indices(d, 9, features, dtype="int64")] if "Multi" in d.op else []
        sizes = lengths(d, count=features)[0] if head else (counts * present).astype("int32")
        parts = [sizes, *[indices(d, 9, sizes.sum(), dtype="int64")] * ("Map" in d.op), d.values(sizes.sum())]
        parts = [d.values(len(sizes))] if "Scalar" in d.op else parts
        inputs += [*head, *parts, *[present] * (not head)]
    ids = {"feature_ids": (11, 5, 8)[:count]} if "Single" in d.op else {}
    return call(*inputs, **ids).using(outputs=2 + len(parts))


@draws("MergeDenseFeatureTensors")
def merge_dense(d):
    return call(d.values(2, 3), bools(d, 2, 3), feature_ids=(11, 5, 8)).using(outputs=3)


@draws("TTSparseLengthsSum")
def tensor_train_bags(d):
    (counts, total), rows, widths, ranks = lengths(d, 1), d.ints(3, 1, 3), d.ints(3, 1, 2), (1, 2, 3, 1)
    cores = [d.smooth(rows[i], ranks[i] * widths[i] * ranks[i + 1]) for i in range(3)]
    ids = indices(d, np.prod(rows), total, dtype="int64")
    drawn = call(
        *cores, ids, counts, factor_i=rows, factor_j=widths, ranks=ranks, emb_size=int(np.prod(widths))
    )
    return drawn.using(outputs=4, vouched=[0])
