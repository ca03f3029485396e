"""`bench`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from opregistry.cli.loading import load_model, read_inputs
from opregistry.cli.options import Image, Source, parse_shapes
from opregistry.cli.terminal import running, say, say_table

_NODES_SHOWN = 5


def bench_model(
    source: Source,
    inputs: Sequence[str],
    shapes: Sequence[str],
    image: Image,
    device: str,
    threads: int | None,
    seconds: float,
) -> None:
    model = load_model(source)
    feeds, sizes = read_inputs(model, inputs, image), parse_shapes(shapes, model.input_names)
    with running(f"Timing {source.path}"):
        timings = model.bench(feeds, shapes=sizes, device=device, threads=threads, seconds=seconds)
    say(f"On {timings[0].inputs}:", bold=True)
    say_table(
        [
            (
                x.route,
                x.backend,
                f"{x.median_ms:.3f}",
                f"{x.p99_ms:.3f}",
                f"{x.per_second:,.1f}",
                f"{x.error:.1g}",
            )
            for x in timings
        ],
        ("route", "back end", "median ms", "99% ms", "inputs/s", "error"),
    )
    for timing in timings:
        say(f"Slowest in {timing.route}:", bold=True)
        say_table((f"{ms:.3f} ms", name[:90]) for name, ms in islice(timing.nodes.items(), _NODES_SHOWN))
