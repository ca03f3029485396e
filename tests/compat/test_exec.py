"""`opregistry exec` and `install`."""

import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import opregistry

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"

WITH_CHILDREN = """
import multiprocessing, subprocess, sys
import mxnet as mx
import numpy as np
from beside import VALUE

def predict(model, x):
    return model.predict(x)

if __name__ == "__main__":
    model, x = mx.model.FeedForward.load(sys.argv[1], 0), np.load(sys.argv[2])
    here = predict(model, x)
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert (pool.apply(predict, (model, x)) == here).all()
    subprocess.run([sys.executable, "-c", "from paddle.inference import Config"], check=True)
    print(here.argmax(), VALUE, sys.argv[3:], np.float(1), "torch" in sys.modules)
    sys.exit(7)
"""


def run(*arguments, folder=None):
    command = [sys.executable, "-m", "opregistry", "exec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=300)


def test_a_script_has_its_arguments_neighbours_children_and_exit_status(tmp_path):
    (tmp_path / "old.py").write_text(WITH_CHILDREN)
    (tmp_path / "beside.py").write_text("VALUE = 5")
    done = run(
        tmp_path / "old.py", SHAPES / "shapes", SHAPES / "star.npy", "--help", "--plugin", "-i", "a", "b"
    )
    [scores] = opregistry.load(SHAPES).run({"data": np.load(SHAPES / "star.npy")})
    assert done.stdout == f"{scores.argmax()} 5 ['--help', '--plugin', '-i', 'a', 'b'] 1.0 False\n", (
        done.stderr
    )
    assert done.returncode == 7


def test_a_module_runs_and_its_errors_keep_their_traceback(tmp_path):
    (tmp_path / "old.py").write_text("import caffe2, sys\nraise KeyError(sys.argv[1:])")
    done = run("-m", "old", "-m", folder=tmp_path)
    assert done.returncode == 1
    assert 'old.py", line 2' in done.stderr
    assert done.stderr.endswith("KeyError: ['-m']\n")


@pytest.mark.parametrize("arguments", [["absent.py"], ["-m", "absent"]])
def test_a_missing_program_is_bad_input(arguments):
    done = run(*arguments)
    assert done.returncode == 2
    assert "There is no" in done.stderr


def test_nothing_is_served_until_it_is_asked_for():
    probe = "import opregistry.compat, sys; print([each for each in sys.meta_path + sys.path if 'compat.' in str(each) or 'on_path' in str(each)])"  # noqa: E501
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "[]\n"


def test_a_real_framework_that_is_already_imported_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", ModuleType("paddle"))
    with pytest.raises(opregistry.Error, match="The real paddle is already imported"):
        opregistry.compat.install()
