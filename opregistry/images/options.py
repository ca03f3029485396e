"""How a user asks for an image to be prepared. The command line reads this, so it imports nothing slow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from opregistry.errors import Error

CHANNEL_ORDERS = ("rgb", "bgr", "gray", "rgba", "bgra")


@dataclass(frozen=True)
class ImageOptions:
    size: tuple[int, int] | None = None
    channels: str | None = None
    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None


Numbers = float | Sequence[float] | None


def checked_options(
    size: int | Sequence[int] | None, channels: str | None, mean: Numbers, scale: Numbers
) -> ImageOptions:
    sides = _listed(size)
    if size is not None and (len(sides) not in (1, 2) or not all(isinstance(x, Integral) for x in sides)):
        raise Error(f"The size must be a height and a width, not {size!r}.")
    if channels is not None and channels not in CHANNEL_ORDERS:
        raise Error(f"The channels must be one of {', '.join(CHANNEL_ORDERS)}, not {channels!r}.")
    for name, given in ("mean", mean), ("scale", scale):
        if not all(isinstance(each, Real) and math.isfinite(each) for each in _listed(given)):
            raise Error(f"The {name} must be a number, or one for each channel, not {given!r}.")
    pair = (int(sides[0]), int(sides[-1])) if sides else None
    return ImageOptions(pair, channels, _listed(mean) or None, _listed(scale) or None)


def _listed(given: Numbers) -> tuple[float, ...]:
    return () if given is None else tuple(given) if isinstance(given, Iterable) else (given,)


def number(text: str) -> float:
    """It may be a fraction. Anything else is a ValueError."""
    numerator, slash, denominator = text.partition("/")
    value = float(numerator) / ((float(denominator) or math.nan) if slash else 1)
    if not math.isfinite(value):
        raise ValueError(f"{text} is not finite")
    return value
