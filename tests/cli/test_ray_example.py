import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opregistry
from support.tiny_models import EXAMPLE


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs ray[data]")
def test_a_model_is_mapped_over_files_and_past_a_bad_one():
    Path("bad.png").write_text("words")
    files = [EXAMPLE / "star.png", "bad.png", EXAMPLE / "star.npy"]
    arguments = [EXAMPLE.with_name("map_with_ray.py"), EXAMPLE, *files, "-o", "out", "--workers", "1"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert (done.returncode, "Ran 2 of 3 files." in done.stdout) == (2, True), done.stderr
    assert "bad.png is neither" in done.stderr
    model = opregistry.load(EXAMPLE)
    for name in "star.png", "star.npy":
        [expected] = model.run(model.input_reader().read(EXAMPLE / name))
        np.testing.assert_allclose(np.load(f"out/{name}.npz")["softmax_output"], expected, atol=1e-6)
