"""Boxes and scores for the tables of every framework."""

import numpy as np


def boxes(d, *shape, size=20.0, rough=False, dtype="float32"):
    """Rough boxes lie on a coarse grid, so that some repeat, touch, have no area or are inside out."""
    if rough:
        low, sides = d.whole(*shape, 2, low=0, high=3), d.whole(*shape, 2, low=-1, high=4)
        return (np.concatenate([low, low + sides], -1) * size / 8).astype(dtype)
    low = d.smooth(*shape, 2, low=-size / 10, high=size / 2, dtype=dtype)
    return np.concatenate([low, low + d.smooth(*shape, 2, low=size / 10, high=size / 2, dtype=dtype)], -1)


def scores(d, *shape, tied=False, dtype="float32"):
    count = int(np.prod(shape))
    values = d.whole(count, low=0, high=4) / 4 if tied else (d.rng.permutation(count) + 0.37) / max(count, 1)
    return values.reshape(shape).astype(dtype)


def image_info(d, images, height, width, dtype="float32"):
    rows = [(height - d.int(0, 9), width - d.int(0, 9), d.choice(1, 0.75, 2)) for _ in range(images)]
    return np.array(rows, dtype)
