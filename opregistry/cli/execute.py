"""`exec`. Everything after the script is the script's, and so are its errors and its exit status."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from opregistry.cli import terminal
from opregistry.cli.plugins import load_named_plugins
from opregistry.errors import Error, FileError


def program_place(arguments: Sequence[str]) -> int | None:
    """Where the script or the module stands, past `exec` and our own options. None for any other command."""
    if arguments[:1] != ["exec"]:
        return None
    place = 1
    while place < len(arguments) and arguments[place].startswith(("--plugin", "--replace")):
        place += 1 + (arguments[place] == "--plugin")
    place += arguments[place : place + 1] == ["-m"]
    return place if place < len(arguments) and not arguments[place].startswith("-") else None


def execute(arguments: Sequence[str], place: int) -> None:
    from opregistry.compat import run_program

    try:
        load_named_plugins(arguments[1:place])
    except Error as error:
        sys.exit(terminal.report(error))
    try:
        run_program(arguments[place], arguments[place + 1 :], is_module=arguments[place - 1] == "-m")
    except FileError as error:
        sys.exit(terminal.report(error))
