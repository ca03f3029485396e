import numpy as np
import pytest

from support.tiny_models import random, write_classifier


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder holds a classifier in net/, and an input for it in x.npy."""
    monkeypatch.chdir(tmp_path)
    write_classifier(tmp_path / "net")
    np.save("x.npy", random(1, 3, 12, 12))
    return tmp_path
