"""What several of the tables draw."""

import numpy as np

from differential.draw import ABSENT, drawer

draws = drawer("caffe2")


def ordered(d, x):
    """An NCHW array in either order, and that order's argument."""
    order = d.maybe("NCHW", "NHWC")
    return (np.ascontiguousarray(np.moveaxis(x, 1, -1)) if order == "NHWC" else x), order


def spelled(d, name, values, sides="hw"):
    """One of the ways to write a window's sizes."""
    if len(values) != len(sides) or d.flag(0.3):
        return {name + "s": values}
    if len(set(values)) == 1:
        return {name: values[0]}
    return {f"{name}_{side}": value for side, value in zip(sides, values, strict=True)}


def window(d, rank, legacy_pads=(), dilated=False):
    """A kernel, and the arguments that place it."""
    kernel = d.ints(1, 1, 3) * rank if d.flag(0.3) else d.ints(rank, 1, 3)
    mode = d.choice(ABSENT, ABSENT, *legacy_pads)
    # Caffe's rounding can put a last window wholly outside the input, where Caffe2 read past the row.
    strides = tuple(d.int(1, width if mode == 3 else 4) for width in kernel)
    arguments = spelled(d, "kernel", kernel) | (spelled(d, "stride", strides) if d.flag(0.7) else {})
    if mode not in (1, 2) and d.flag(0.7):
        pads = tuple(d.int(0, width - 1) for width in kernel * 2)
        pads = d.choice(pads, pads[:rank] * 2, (min(pads),) * 2 * rank)
        arguments |= spelled(d, "pad", pads, "tlbr")
    if dilated and mode not in (2, 3) and d.flag(0.4):
        arguments |= spelled(d, "dilation", d.ints(rank, 1, 2))
    return kernel, arguments | {"legacy_pad": mode}


def lengths(d, least=0, count=None):
    """Some lengths, and their sum."""
    values = d.whole(count or d.int(1, 4), low=least, high=3, dtype="int32")
    return values, int(values.sum())


def indices(d, limit, *shape, dtype=None):
    return d.whole(*shape, low=0, high=limit - 1, dtype=dtype or d.choice("int32", "int64"))


def codes(d, *shape):
    return indices(d, 256, *shape, dtype="uint8")


def last(x, order, axis=1):
    return np.ascontiguousarray(np.moveaxis(x, axis, -1)) if order == "NHWC" else x


def bools(d, *shape):
    return d.whole(*shape, low=0, high=1, dtype="bool")


def probabilities(d, *shape):
    weights = d.smooth(*shape, low=0.05, high=1)
    return weights / weights.sum(-1, keepdims=True)
