import os
import sys

import pytest

import opregistry.compat
from opregistry.compat.serving import FRAMEWORKS


@pytest.fixture
def installed(monkeypatch):
    """The old APIs are served during one test."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    opregistry.compat.install()
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in FRAMEWORKS]:
        del sys.modules[name]
