"""Models and calls recorded in the real frameworks. They lie outside the project, and run where present."""

import json
import runpy
from pathlib import Path

import pytest
import torch

import opregistry

SHARED = Path(__file__).parents[3] / "shared"
ROUTES = ["run", "standard", "native", "library", "torch", "numpy", "autograd"]

# Cases that a route must refuse, with a part of the message.
REFUSED = {}


def case_names():
    files = sorted((SHARED / "corpus").glob("*/*/*/case.json"))
    return ["/".join(file.parent.parts[-3:]) for file in files if "unscored" not in file.parts]


@pytest.fixture(scope="module")
def checker():
    return runpy.run_path(str(SHARED / "check_corpus.py"), run_name=__name__)


@pytest.mark.parametrize("name", case_names())
def test_case(name, checker):
    folder = SHARED / "corpus" / name
    case = checker["Case"](folder, json.loads((folder / "case.json").read_text()))
    check = checker["check_call" if "op" in case.meta else "check_model"]
    routes = [route for route in ROUTES if checker["applies"](case, route)]
    assert routes
    for route in routes:
        if (name, route) in REFUSED:
            with pytest.raises(opregistry.Error, match=REFUSED[name, route]):
                check(case, route, "cpu")
            continue
        check(case, route, "cpu")
        if route in ("torch", "autograd") and torch.cuda.is_available():
            torch.backends.cudnn.allow_tf32 = False
            check(case, route, "cuda")
