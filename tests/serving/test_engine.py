from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import opregistry
from opregistry.backends.torch.convert import viewed_as_tensor
from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.serving.index_checks import IndexChecks
from opregistry.execution.runner import examples_of
from opregistry.graph import checks
from opregistry.graph.control_flow import branch, loop
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.io import onnxruntime_package
from opregistry.passes import pipelines
from support.tiny_models import EXAMPLE, random

RECORDING = np.load(EXAMPLE / "recording.npz")
IMAGES, SCORES = RECORDING["in:data"], RECORDING["out:0"]


def test_results_stay_as_batches_alternate_across_threads(device):
    engine = opregistry.load(EXAMPLE).compile({"data": IMAGES}, device=device, threads=1)
    chosen = [slice(None), slice(0, 1), slice(1, 2), slice(None, None, -1)] * 6
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda rows: engine.run({"data": IMAGES[rows]}), chosen))
    for rows, [got] in zip(chosen, results, strict=True):
        np.testing.assert_allclose(got, SCORES[rows], atol=1e-5, strict=True)


def test_tensors_on_the_device_give_tensors_there(device):
    engine = opregistry.load(EXAMPLE).compile({"data": IMAGES}, device=device)
    images = torch.tensor(IMAGES, device=device)
    [first], [second] = engine.run({"data": images}), engine.run({"data": images.flip(0)})
    torch.testing.assert_close(
        [first, second.flip(0)], [torch.tensor(SCORES, device=device)] * 2, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_less_precision_needs_a_gpu(device, precision):
    model = opregistry.load(EXAMPLE)
    if device == "cpu":
        with pytest.raises(opregistry.Error, match="needs a GPU"):
            model.compile({"data": IMAGES}, precision=precision)
    else:
        [got] = model.compile({"data": IMAGES}, device=device, precision=precision).run({"data": IMAGES})
        np.testing.assert_allclose(got, SCORES, atol=1e-2, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "must be one of float32"),
        ({"threads": 0}, "1 or more"),
        ({"providers": ["NoSuchProvider"]}, "has no NoSuchProvider. It has .*CPU"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(opregistry.Error, match=message):
        opregistry.load(EXAMPLE).compile({"data": IMAGES}, **options)


def test_openvino_gives_the_same_numbers_and_leaves_other_shapes(monkeypatch):
    if not opregistry.execution.engine.openvino.is_installed():
        pytest.skip("no OpenVINO")
    monkeypatch.setattr("opregistry.execution.engine._is_faster", lambda *_: True)
    engine = opregistry.load(EXAMPLE).compile({"data": IMAGES})
    assert engine.backend == "openvino"
    results = [engine.run({"data": each})[0] for each in (IMAGES, IMAGES[::-1], IMAGES[:1])]
    for got, expected in zip(results, (SCORES, SCORES[::-1], SCORES[:1]), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_with_no_onnxruntime_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(onnxruntime_package, "is_installed", lambda: False)
    model = opregistry.load(EXAMPLE)
    assert model.to_onnx().graph.node
    with pytest.raises(opregistry.Error, match=r"\[cpu\] or \[gpu\] extra"):
        model.run({"data": IMAGES})


def served(model, x, precision="float32"):
    """The operators after the passes for a GPU, and the result."""
    lowered = lower(model._source, Target("torch", False, serves=True), examples_of({"x": x}))
    pipelines.for_gpu(lowered, precision)
    return lowered.model.graph, to_module(lowered)(torch.from_numpy(x)).detach().numpy()


def test_a_loop_keeps_neither_a_trivial_branch_nor_a_constant_product(model_of):
    def build(g, x):
        def body(_, total, factor):
            [factor] = branch(g, g.sum(total) > 0, lambda: [factor + 1], lambda: [factor])
            return [total + factor * (x @ random(4, 4)), factor]

        return loop(g, body, [x, g.const(1.0)], count=3)[0]

    model = model_of(build)
    for x in random(2, 4), -random(2, 4):
        graph, got = served(model, x)
        assert [node.op_type for node in graph][:2] == ["MatMul", "Loop"]
        assert "If" not in {node.op_type for node in graph.all_nodes()}
        np.testing.assert_allclose(got, model.run({"x": x})[0], rtol=1e-5)


def test_float16_spares_what_follows_the_last_layer(model_of):
    def build(g, x):
        hidden = g.Relu(g.Conv(x, random(5, 3, 3, 3)))
        return g.Conv(hidden, random(2, 5, 1, 1)) + random(1, 1, 4, 4) * 1e3

    model, x = model_of(build), random(1, 3, 6, 6)
    graph, got = served(model, x, "float16")
    assert [(node.op_type, node.outputs[0].dtype.name) for node in graph if node.op_type != "Cast"] == [
        *[("Conv", "FLOAT16"), ("Relu", "FLOAT16"), ("Conv", "FLOAT16"), ("Add", "FLOAT")]
    ]
    np.testing.assert_allclose(got, model.run({"x": x})[0], atol=0.05)


def test_a_bad_id_is_an_error_after_replays_and_harms_no_later_run(model_of, device):
    table = random(5, 3)
    model = model_of(lambda g, x: g.Tanh(g.Gather(g.const(table), checks.in_range(g, x, 5, "an id")) * 2))
    good, bad = {"x": np.array([4, 0])}, {"x": np.array([1, 5])}
    for run in model.compile(good, device=device).run, lambda feeds: model.run(feeds, device=device):
        for _ in range(3):
            np.testing.assert_allclose(run(good)[0], np.tanh(2 * table[[4, 0]]), atol=1e-6)
            with pytest.raises(opregistry.Error, match="an id is out of range"):
                run(bad)


def test_index_checks_report_late_and_then_forget():
    late, ids = IndexChecks(2, torch.device("cpu")), torch.tensor([1, 7])
    with pytest.raises(opregistry.Error, match="second"), late.reported():
        assert late.require_index(ids, ids < 9, "first").tolist() == [1, 7]
        assert late.require_index(ids, ids < 5, "second").tolist() == [0, 0]
    with late.reported():
        late.require_index(ids, ids < 9, "second")


def test_one_row_taken_backwards_becomes_a_tensor():
    assert viewed_as_tensor(np.float32([[1, 2]])[::-1]).tolist() == [[1, 2]]
