"""Runs the command line in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from opregistry.cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str


def command(*arguments, status=0):
    """Fails the test on another exit status than `status`, or on an exception that is not an Error."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exited:
        main([str(argument) for argument in arguments])
    finished = Finished(exited.value.code or 0, out.getvalue(), err.getvalue())
    assert finished.status == status, finished.out + finished.err
    assert "Unexpected" not in finished.err, finished.err
    return finished
