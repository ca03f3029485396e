"""Models and calls recorded in the real frameworks. They lie outside the project, and run where present."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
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
    case, _ = model_case(name, checker)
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


def model_case(name, checker):
    folder = SHARED / "corpus" / name
    case = checker["Case"](folder, json.loads((folder / "case.json").read_text()))
    return case, list(case.samples())


def graph_outputs(outputs, part):
    """The cases did not record the lengths that follow."""
    return outputs[: len(part("out"))]


GRAPHS = [name for name in case_names() if "/kernels/" not in name]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@needs_gpu
@pytest.mark.parametrize("name", GRAPHS)
def test_replayed_on_the_gpu(name, checker):
    case, samples = model_case(name, checker)
    model = opregistry.load(case.model, outputs=case.meta.get("outputs"))
    for part, outputs in [(part, model.run(part("in"), device="cuda")) for part in samples * 4]:
        case.expect_outputs(graph_outputs(outputs, part), part("out"))


@pytest.mark.parametrize("name", [name for name in GRAPHS if "/models/" in name])
def test_compiled(name, checker, device):
    case, samples = model_case(name, checker)
    model = opregistry.load(case.model, outputs=case.meta.get("outputs"))
    engine = model.compile(samples[0]("in"), device=device)
    for part, outputs in [(part, engine.run(part("in"))) for part in samples * 3]:
        case.expect_outputs(graph_outputs(outputs, part), part("out"))


@pytest.mark.skipif("CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="CPU only")
@pytest.mark.parametrize("route", ["standard", "native", "library"])
@pytest.mark.parametrize("name", GRAPHS)
def test_on_onnxruntimes_cuda_provider(name, route, checker):
    case, samples = model_case(name, checker)
    if not checker["applies"](case, route):
        pytest.skip("the library alone does not run it")
    message = str(case.model)
    if route != "library":
        model = opregistry.load(case.model, outputs=case.meta.get("outputs"))
        if route == "native" and not model.core_nodes(samples[0]("in"), native=True):
            pytest.skip("it is the standard file")
        message = model.to_onnx(samples[0]("in"), native=route == "native").SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if route != "standard":
        options.register_custom_ops_library(opregistry.ort_library_path())
    provider = "CUDAExecutionProvider", {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    session = onnxruntime.InferenceSession(message, options, [provider], enable_fallback=0)
    assert provider[0] in session.get_providers()
    for part in samples:
        outputs = session.run(
            None, {each.name: np.asarray(part("in")[each.name]) for each in session.get_inputs()}
        )
        case.expect_outputs(graph_outputs(outputs, part), part("out"))
