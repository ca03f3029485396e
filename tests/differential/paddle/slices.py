"""Reading and writing slices."""

from differential.draw import call
from differential.paddle.tensors import draws

FAR = 2**31 - 1


def sliced_axes(d, rank):
    return list(d.axes(rank, negative=False))


def single(d, size):
    """The bounds of one element."""
    start = d.int(-size, size - 1)
    return start, start + 1 or FAR, 1


def stepped(d, size):
    step = d.choice(1, 1, 2, 3, -1, -2)
    if step > 0:
        return d.int(-size - 1, 1), d.choice(FAR, d.int(2, size + 2), -1), step
    return d.choice(-1, size - 1, size + 3, 2), d.choice(0, 1, -1, -size, -size - 1, -FAR), step


@draws("slice strided_slice")
def read(d):
    shape = d.ints(d.int(1, 3), 3, 5)
    axes = sliced_axes(d, len(shape))
    dropped = [axis for axis in axes if d.flag(0.3) and (d.op == "slice" or d.era != "3")]

    def bounds(axis):
        if axis in dropped:
            return single(d, shape[axis])
        return (d.int(-6, 2), d.choice(d.int(-2, 6), FAR), 1) if d.op == "slice" else stepped(d, shape[axis])

    attributes = dict(zip(("starts", "ends", "strides"), zip(*map(bounds, axes), strict=True), strict=True))
    drawn = call(
        d.values(*shape), axes=axes, decrease_axis=dropped, infer_flags=[1] * len(axes), **attributes
    )
    # Paddle 2.2 reads stray memory for a bound before the first element.
    lowest = map(min, attributes["starts"], attributes["ends"])
    return drawn.using(exactly=any(bound < -shape[axis] for axis, bound in zip(axes, lowest, strict=True)))


def covered(d, start, end, step):
    return len(range(4)[start : None if end == -1 and step < 0 and d.era != "3" else end : step])


@draws("set_value set_value_with_tensor", "set_value", ["2.6"])
def write(d):
    axes = sorted(sliced_axes(d, 3))
    dropped = [axis for axis in axes if d.flag(0.3)]
    bounds = {axis: (single if axis in dropped else stepped)(d, 4) for axis in axes}
    shape = [covered(d, *bounds.get(axis, (0, 4, 1))) for axis in range(3) if axis not in dropped]
    attributes = dict(zip(("starts", "ends", "steps"), zip(*bounds.values(), strict=True), strict=True))
    attributes |= {"axes": axes, "decrease_axes": dropped, "none_axes": d.choice([], [], [0], [3], [0, 4])}
    x = d.values(4, 4, 4)
    if (d.op, d.era) == ("set_value", "3") or (d.era != "3" and d.flag(0.3)):
        drawn = call(x, values=[2.0], shape=[1], **attributes)
    else:
        sizes = d.broadcastable(shape) if attributes["none_axes"] in ([], [0]) else ()
        drawn = call(x, d.values(*(sizes or (1,))), **attributes).differentiating(0)
    # The gradient of Paddle 2 misses the first element of these.
    misleads = d.era != "3" and any(step < 0 and end < -4 for _, end, step in bounds.values())
    return drawn.differentiating() if misleads else drawn
