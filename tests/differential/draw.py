"""Random operator calls, and the table of functions that draw them."""

from dataclasses import dataclass, field

import numpy as np

# From a qualified operator name to the functions that draw a call of it.
TABLE = {}


@dataclass
class Call:
    # Arrays, None for an absent one, or lists of arrays.
    inputs: list
    attributes: dict
    # The inputs to differentiate, counted with lists flattened.
    wanted: list
    # Relative to each value, and to the largest of its array. None chooses by dtype. For uint8, in steps.
    tolerance: float | None = None
    # For the worker. "interpreter" picks one of the framework's INTERPRETERS by index. "files" holds the
    # texts of a model to run in place of the operator, whose inputs are data0, data1 and so on.
    options: dict = field(default_factory=dict)
    op: str = ""

    def differentiating(self, *wanted):
        self.wanted = list(wanted)
        return self

    def within(self, tolerance):
        self.tolerance = tolerance
        return self

    def using(self, **options):
        self.options |= options
        return self

    def in_floats(self):
        """Keeps `convert` from making integers of it."""
        return self.using(floats=True)

    def convert(self, dtype):
        """Gives the float32 inputs another dtype, and says whether there were any."""
        kind = np.dtype(dtype).kind

        def converted(x):
            if isinstance(x, list | tuple):
                return [converted(each) for each in x]
            if x is None or x.dtype != np.float32:
                return x
            return np.asarray(x if kind == "f" else np.nan_to_num(np.abs(x) if kind == "u" else x), dtype)

        found = any(x is not None and x.dtype == np.float32 for x in flat(self.inputs))
        with np.errstate(all="ignore"):
            self.inputs = converted(self.inputs)
        self.wanted = self.wanted if kind == "f" else []
        self.tolerance = self.tolerance if dtype == "float64" else None
        return found and (kind == "f" or "floats" not in self.options)


class _Absent:
    """An attribute that is left to its default."""


ABSENT = _Absent()


def flat(items):
    return [leaf for item in items for leaf in (item if isinstance(item, list | tuple) else [item])]


def call(*inputs, **attributes):
    """Every float input is differentiated, unless `differentiating` says otherwise."""
    inputs = [np.asarray(each) if isinstance(each, np.generic) else each for each in inputs]
    wanted = [i for i, each in enumerate(flat(inputs)) if each is not None and each.dtype.kind == "f"]
    return Call(inputs, {key: value for key, value in attributes.items() if value is not ABSENT}, wanted)


def drawer(framework):
    """Returns the decorator `@draws("op other_op")`, for a function from a `Draw` to a `call(...)`."""

    def draws(names):
        def declare(function):
            for name in names.split():
                TABLE.setdefault(f"{framework}::{name}", []).append(function)
            return function

        return declare

    return draws


class Draw:
    """`op` is the name of the operator to draw for, without its framework."""

    def __init__(self, op, seed):
        self.op, self.rng = op, np.random.default_rng(seed)

    def int(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def flag(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def maybe(self, *options):
        """One of these, or no attribute at all."""
        return self.choice(ABSENT, *options)

    def shape(self, least_rank=1, most_rank=4, largest=4):
        return self.ints(self.int(least_rank, most_rank), 1, largest)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1, negative=True):
        """Distinct axes, in any order."""
        chosen = self.rng.permutation(rank)[: self.int(least, rank)]
        return tuple(int(axis) - rank * (negative and self.flag(0.3)) for axis in chosen)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        return (
            tuple(
                1 if self.flag(0.3) else size for size in shape[self.choice(0, self.int(0, len(shape) - 1)) :]
            )
            if shape
            else ()
        )

    def smooth(self, *shape, low=-2.0, high=2.0, dtype="float32"):
        """Values with no ties to speak of."""
        return np.asarray(self.rng.uniform(low, high, shape).round(4), dtype)

    def values(self, *shape, low=-3.0, high=3.0, dtype="float32"):
        """Half of them are multiples of a half, which gives ties, zeros and the bounds of attributes."""
        free = self.smooth(*shape, low=low, high=high, dtype="float64")
        coarse = np.clip(np.round(free * 2) / 2 + 0.0, low, high)
        return np.asarray(np.where(self.rng.random(shape) < 0.5, coarse, free), dtype)

    def whole(self, *shape, low, high, dtype="int64"):
        """Both ends are included."""
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def distinct(self, *shape, dtype="float32"):
        count = int(np.prod(shape))
        return np.asarray((self.rng.permutation(count) - count // 2).reshape(shape) / 4, dtype)
