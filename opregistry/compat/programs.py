"""Runs a program as the `python` command does."""

from __future__ import annotations

import importlib.util
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from opregistry import FileError
from opregistry.compat.serving import install


def run_program(program: str, arguments: Sequence[str] = (), *, is_module: bool = False) -> None:
    """Runs a script, or a module by its name, as `__main__`, with the old frameworks served."""
    if not is_module and not Path(program).exists():
        raise FileError(f"There is no script {program}.")
    install()
    sys.argv = [program, *arguments]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(program).resolve().parent))
    if not is_module:
        runpy.run_path(program, run_name="__main__")
    elif program.startswith(".") or importlib.util.find_spec(program.partition(".")[0]) is None:
        raise FileError(f"There is no module {program}.")
    else:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
