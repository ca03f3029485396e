"""Checks of a written model.py."""

import shutil
import subprocess

import pytest


def assert_ruff_clean(file):
    if not (ruff := shutil.which("ruff")):
        pytest.skip("ruff is not installed")
    for action in (["check"], ["format", "--diff"]):
        result = subprocess.run(
            [ruff, *action, "--isolated", "--no-cache", file], capture_output=True, text=True, cwd=file.parent
        )
        assert result.returncode == 0, result.stdout
