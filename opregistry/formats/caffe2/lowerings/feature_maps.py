"""Merging sparse features into one list for each example.

A feature is a scalar, a list or a map. A `Single` input holds one feature, and says which examples have it.
A `Multi` input holds several, with their ids as keys.
"""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import in_groups, int32, int64, vector
from opregistry.formats.caffe2.lowerings.indexing import sorting_order
from opregistry.formats.caffe2.lowerings.lengths import ranges_of
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.recipes import segments

# The tensors that hold the features of each kind. Any after the first are split by the first.
_PARTS = {
    "Scalar": ["values"],
    "List": ["values_lengths", "values_values"],
    "Map": ["values_lengths", "values_keys", "values_values"],
}


def _merged(g: Builder, inputs: Sequence[Sequence[Value]]) -> list[Value]:
    """Each input is (features per example, keys, *parts)."""
    examples = [segments.ids(g, segments.covering(g, each[0], g.size(each[1], 0))) for each in inputs]
    order = sorting_order(g, g.concat(examples, 0))
    keys, first, *rest = (g.concat(parts, 0) for parts in list(zip(*inputs, strict=True))[1:])
    counts = g.sum(g.stack([int64(g, each[0]) for each in inputs], 0), [0])
    reordered = g.Gather(first, order)
    contents = [ranges_of(g, part, g.Gather(segments.starts(g, first), order), reordered) for part in rest]
    return [int32(g, counts), g.Gather(keys, order), reordered, *contents]


def _declare(kind: str) -> None:
    outputs = ["out_lengths", "out_keys", *(f"out_{part}" for part in _PARTS[kind])]

    @caffe2.op(f"MergeMulti{kind}FeatureTensors", onnx="Concat, Gather", torch="torch.cat", outputs=outputs)
    def multi(g: Builder, *inputs: Value) -> list[Value]:
        return _merged(g, in_groups(inputs, len(outputs)))

    @caffe2.op(f"MergeSingle{kind}FeatureTensors", onnx="Concat, Gather", torch="torch.cat", outputs=outputs)
    def single(g: Builder, *inputs: Value, feature_ids: Ints) -> list[Value]:
        features = in_groups(inputs, len(outputs) - 1)
        if len(features) != len(feature_ids):
            raise Error(f"it has {len(features)} features and {len(feature_ids)} feature_ids")
        as_multi = []
        for (first, *rest, present), key in zip(features, feature_ids, strict=True):
            rows = segments.true_positions(g, present)
            kept = g.Gather(first, rows)
            # An input may hold more values than its lengths cover.
            contents = [g.slice(part, 0, 0, g.sum(int64(g, kept))) for part in rest]
            as_multi.append([present, g.full_like(rows, key), kept, *contents])
        return _merged(g, as_multi)


for _kind in _PARTS:
    _declare(_kind)


@caffe2.op(
    "MergeDenseFeatureTensors",
    onnx="Compress",
    torch="torch.masked_select",
    outputs=["out_lengths", "out_keys", "out_values"],
)
def merge_dense(g: Builder, in1: Value, in1_presence: Value, *, feature_ids: Ints) -> list[Value]:
    cells = segments.true_positions(g, vector(g, in1_presence))
    keys = g.Gather(g.const(feature_ids, DType.INT64), cells % g.size(in1, 1))
    return [int32(g, g.sum(int64(g, in1_presence), [1])), keys, g.Gather(vector(g, in1), cells)]
