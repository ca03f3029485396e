"""Tensors of strings."""

import numpy as np

from differential.caffe2.common import draws
from differential.draw import call

_WORDS = "", "a", "ab", "ba", "a.b", "a\nb", "né", "é(", "a b"


def words(d, *shape):
    return np.array(_WORDS, object)[d.whole(*shape, low=0, high=len(_WORDS) - 1)]


@draws("StringEquals StringStartsWith StringEndsWith")
def compared(d):
    name = {"StringEquals": "text", "StringStartsWith": "prefix", "StringEndsWith": "suffix"}[d.op]
    return call(words(d, 3, 4), **{name: d.maybe("a", "a.", "b", "é", "(", "a b")})


@draws("StringJoin")
def join(d):
    shape = d.shape(1, 2)
    numbers = d.whole(*shape, low=-300, high=300).astype(d.choice("int32", "int64", "bool"))
    return call(
        d.choice(words(d, *shape), numbers), delimiter=d.maybe("", "; "), axis=d.int(0, len(shape) - 1)
    )


@draws("GivenTensorStringFill")
def fill(d):
    return call(shape=(2, 2), values=words(d, 4).tolist())


@draws("IsMemberOf")
def is_member_of(d):
    return call(words(d, 2, 4), value=words(d, 3).tolist())


@draws("FindDuplicateElements")
def duplicates(d):
    return call(words(d, d.int(0, 8)))


@draws("PackSegments")
def packed(d):
    return call(np.int32([2, 0, 3]), words(d, 5, *d.shape(0, 1)), max_length=d.maybe(3, 4))


@draws("Cast")
def to_text(d):
    numbers = d.whole(2, 3, low=-2, high=2) * 10 ** d.int(0, 9)
    return call(numbers.astype(d.choice("int32", "int64", "bool")), to=d.choice(4, "string"))
