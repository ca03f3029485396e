"""Tables with a scale and a bias for each row."""

import re

import numpy as np

import opregistry
from differential.caffe2.common import codes, draws, indices, lengths
from differential.draw import call


def named(pattern):
    return " ".join(
        op.name
        for op in opregistry.list_operators("caffe2")
        if op.supported and re.fullmatch(pattern, op.name)
    )


def fused_rows(d, count):
    is_float = "8Bit" in d.op and "HalfScaleBias" not in d.op
    footer = d.smooth(count, 2, dtype="float32" if is_float else "float16")
    return np.concatenate([codes(d, count, 4), footer.view("uint8")], 1)


@draws(named(r"(Float|Half|HalfFloat)ToFused\d.*"))
def encode(d):
    x = d.smooth(3, 8, dtype="float16" if d.op.startswith("Half") else "float32")
    x[0] = x[0, 0] if d.flag(0.3) else x[0]
    return call(x)


@draws(named(r"Fused\d.*"))
def decode(d):
    return call(fused_rows(d, 3))


@draws("GatherFused8BitRowwise")
def gather_fused(d):
    return call(fused_rows(d, 4), indices(d, 4, 5))


@draws(named(r"SparseLengths.*Rowwise(Sparse)?"))
def bags(d):
    counts, total = lengths(d, 1)
    table = codes(d, 4, 3) if "8Bits" in d.op else fused_rows(d, 4)
    last = (
        [d.smooth(4, 2)]
        if "8Bits" in d.op
        else [d.whole(4, low=-1, high=3, dtype="int32")] * d.op.endswith("Sparse")
    )
    return call(table, *[d.smooth(total)] * ("Weighted" in d.op), indices(d, 4, total), counts, *last)


@draws("SparseLengthsSumSparseLookup")
def sparse_lookup(d):
    (counts, total), weighted = lengths(d, 1), d.int(0, 1)
    mapping = d.whole(4, low=-1, high=2, dtype="int32")
    return call(indices(d, 4, total), counts, mapping, *[d.smooth(total)] * weighted).using(
        outputs=2 + weighted
    )


@draws("FloatToRowwiseQuantized8Bits")
def to_rowwise(d):
    return call(d.smooth(3, *d.shape(1, 2))).using(outputs=2)


@draws("Rowwise8BitQuantizedToFloat")
def from_rowwise(d):
    return call(codes(d, 3, 2, 2), d.smooth(3, 2))


@draws("ByteWeightDequant")
def byte_weights(d):
    return call(codes(d, 6), shape=(2, 3), min=d.maybe(-1.0), max=d.maybe(0.5))
