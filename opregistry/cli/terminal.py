"""All that is printed goes through here, so that a name from a model stays plain text."""

from __future__ import annotations

import json
import math
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import typer

from opregistry.errors import Error, UnsupportedError

FAILED = 1
BAD_INPUT = 2

_LONGEST_ERROR_LINE = 600

Item = TypeVar("Item")


def plain(text: object) -> str:
    """Control characters are spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(text: object = "", *, bold: bool = False) -> None:
    typer.secho(plain(text), sys.stdout, bold=bold or None)


def say_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = "  ") -> None:
    """No cell is cut or wrapped, so that grep finds every name."""
    cells = [[plain(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        say(indent + line.rstrip(), bold=bool(header) and index == 0)


def say_json(data: Any) -> None:
    typer.echo(json.dumps(_strict(data), indent=2, default=str))


def _strict(data: Any) -> Any:
    """JSON has no number for infinity or NaN."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_strict(item) for item in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def explain(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error).replace("Give an example input.", "Give an example input with -i, or --shape.")
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    cause = " ".join(str(error).split())
    return (
        f"Unexpected {type(error).__name__}: {cause}\n"
        "This is a fault in opregistry. OPREGISTRY_TRACEBACK=1 shows where."
    )


def report(error: Exception) -> int:
    """Prints the error, and returns the exit status that it calls for."""
    for line in f"Error: {explain(error)}".split("\n"):
        shown = plain(line)
        typer.echo(shown[:_LONGEST_ERROR_LINE] + "..." * (len(shown) > _LONGEST_ERROR_LINE), sys.stderr)
    return FAILED if isinstance(error, UnsupportedError) else BAD_INPUT


@contextmanager
def working(activity: str) -> Iterator[None]:
    """A spinner with the time so far on a terminal, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.console.show_cursor()
        progress.add_task(plain(activity), total=None)
        yield


def in_turn(items: Sequence[Item], activity: str) -> Iterator[Item]:
    """With a progress bar on a terminal. What is printed meanwhile goes above it."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as progress:
        yield from progress.track(items, description=plain(activity))


@contextmanager
def running(activity: str) -> Iterator[None]:
    """Python cannot handle a signal while onnxruntime runs, so here one ends the process at once."""
    with (
        working(activity),
        _handling(signal.SIGINT, signal.SIG_DFL),
        _handling(signal.SIGTERM, signal.SIG_DFL),
    ):
        yield


def unwinding_on_sigterm() -> AbstractContextManager[None]:
    """A killed command then removes its partial files, as it does after Ctrl-C."""
    return _handling(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(number) in (
        signal.SIG_IGN,
        None,
    ):
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
