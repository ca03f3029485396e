"""Times calls by the wall clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import cycle, pairwise
from typing import Any

_FEWEST_CALLS = 3


def milliseconds(run: Callable[[Any], object], inputs: Sequence[Any], seconds: float) -> list[float]:
    """Those of each call, on the inputs in turn, for about this long."""
    stamps, turns = [time.perf_counter()], cycle(inputs)
    while len(stamps) <= _FEWEST_CALLS or stamps[-1] - stamps[0] < seconds:
        run(next(turns))
        stamps.append(time.perf_counter())
    return [1e3 * (end - start) for start, end in pairwise(stamps)]
