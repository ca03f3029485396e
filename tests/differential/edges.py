"""Variants of a call whose inputs are empty or extreme. Each function yields (label, call)."""

from dataclasses import replace

import numpy as np

from differential.draw import flat


def _changed(call, change):
    """`change(index, array)` gives each input, counted with lists flattened."""
    indexes = iter(range(len(flat(call.inputs))))

    def apply(x):
        if isinstance(x, list | tuple):
            return [apply(each) for each in x]
        index = next(indexes)
        return None if x is None else change(index, x)

    return replace(call, inputs=apply(call.inputs))


def _of_kind(call, kinds):
    arrays = enumerate(flat(call.inputs))
    return [(index, x) for index, x in arrays if x is not None and x.size and x.dtype.kind in kinds]


def _with_input(call, index, array):
    return _changed(call, lambda i, x: array if i == index else x)


def _with_element(x, place, value):
    changed = x.copy()
    changed.flat[place] = value
    return changed


def empty(call):
    """One axis emptied: alone, and with every axis of the same size, as a batch is shared."""
    arrays = flat(call.inputs)
    axes = [(index, axis) for index, x in enumerate(arrays) if x is not None for axis in range(x.ndim)]
    choices = set()
    for index, axis in axes:
        alike = [(i, a) for i, a in axes if arrays[i].shape[a] == arrays[index].shape[axis]]
        choices |= {((index, axis),), tuple(alike), tuple((i, a) for i, a in alike if a == axis)}
    for chosen in sorted(choices):

        def cut(index, x, chosen=chosen):
            return x[(*(slice(0 if (index, axis) in chosen else None) for axis in range(x.ndim)), ...)]

        yield f"empty (input, axis) {list(chosen)}", _changed(call, cut)


def nan(call):
    """One NaN, since a comparison treats the first element differently from the others."""
    for index, x in _of_kind(call, "f"):
        for place in sorted({0, x.size // 2, x.size - 1}):
            yield (
                f"NaN at {place} of input {index}",
                _with_input(call, index, _with_element(x, place, np.nan)),
            )


def stray(call):
    """One integer, such as an id or a length, that is negative, slightly off, or too large."""
    for index, x in _of_kind(call, "i"):
        last = int(x.flat[-1])
        for value in sorted({-1, last - 1, last + 1, 100}):
            changed = _with_element(x, -1, np.array(value).astype(x.dtype))
            yield f"{value} for {last} in input {index}", _with_input(call, index, changed)


def extreme(call):
    """A whole input at the end of its type, and the integer divisions that a processor traps."""
    for index, x in _of_kind(call, "fiu"):
        limits = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
        others = {"f": [-1, np.nan, np.inf, -np.inf], "i": [-1], "u": []}[x.dtype.kind]
        for value in (0, limits.min, limits.max, *others):
            yield f"input {index} all {value}", _with_input(call, index, np.full_like(x, value))
    if len(_of_kind(call, "fi")) == 2:
        [(first, _), _] = _of_kind(call, "fi")
        for dtype in (np.int32, np.int64):
            for divisor in (-1, 0):

                def filled(index, x, dtype=dtype, divisor=divisor):
                    return np.full(x.shape, np.iinfo(dtype).min if index == first else divisor, dtype)

                yield f"the least {dtype.__name__} and {divisor}", _changed(call, filled)


EDGES = {each.__name__: each for each in (empty, nan, stray, extreme)}
