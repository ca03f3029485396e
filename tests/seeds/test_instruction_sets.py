"""The other tests use the widest instructions that this processor has. These run them on the narrower."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from opregistry.core import _core

ORDER = ["baseline", "avx2", "avx512"]


@pytest.mark.parametrize("isa", ORDER[: ORDER.index(_core.cpu_isa())])
def test_narrower(isa):
    environment = os.environ | {"OPREGISTRY_CPU_ISA": isa}
    report = "from opregistry.core import _core; print(_core.cpu_isa())"
    assert subprocess.check_output([sys.executable, "-c", report], env=environment, text=True).strip() == isa
    chosen = "cpu and not lowering and not frontend and not test_req"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent,
        "-k",
        chosen,
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
