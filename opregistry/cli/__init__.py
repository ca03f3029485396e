"""The command line. Its exit status is 0, 1 for a failed comparison or blockers, or 2 for bad input."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from opregistry.cli import terminal
from opregistry.cli.commands import app
from opregistry.cli.execute import execute, program_place
from opregistry.cli.plugins import load_named_plugins

# These take several values in a row, which the parser knows only as a repeated option.
_LIST_OPTIONS = ("-i", "--input", "--outputs", "--shape", "--calibration")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if place := program_place(arguments):
        execute(arguments, place)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminal.unwinding_on_sigterm():
            rest = load_named_plugins(arguments)
            app(_with_repeated_options(rest), "opregistry")
    except Exception as error:
        if os.environ.get("OPREGISTRY_TRACEBACK"):
            raise
        sys.exit(terminal.report(error))


def _with_repeated_options(arguments: Sequence[str]) -> list[str]:
    """`run MODEL -i a b` becomes `run MODEL -i a -i b`. In `run -i a MODEL`, the last word is the model."""
    if len(arguments) < 2 or arguments[1].startswith("-"):
        return list(arguments)
    repeated: list[str] = []
    for word in arguments:
        if len(repeated) > 1 and repeated[-2] in _LIST_OPTIONS and not word.startswith("-"):
            repeated.append(repeated[-2])
        repeated.append(word)
    return repeated
