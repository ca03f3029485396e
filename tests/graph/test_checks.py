"""A check stops the run on every back end, and costs the graph none of what is known of it."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

import opregistry
from opregistry.backends.onnxruntime.session import Session
from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.runtime.checks import require
from opregistry.backends.torch.serving.server import Server
from opregistry.graph import checks
from opregistry.passes import pipelines
from opregistry.passes.data_dependence import data_dependence
from support.built_graphs import built

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)


def look_up(g, ids):
    return g.Gather(g.const(TABLE), checks.in_range(g, ids, 5, "an id of a/b"))


def simplified_at_opset_11(lowered):
    pipelines.for_file(lowered, 11, ())
    return Session(lowered)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("runtime", "compile"),
    [("onnx", Session), ("onnx", simplified_at_opset_11), ("torch", lambda x: Server(x, "cpu"))],
)
def test_ids_outside_their_table(runtime, compile, dtype):
    good = np.array([[0, 4], [1, 1]], dtype)
    run = compile(built(look_up, [good], runtime=runtime))
    np.testing.assert_array_equal(run({"input0": good})[0], TABLE[good])
    assert run({"input0": good[:0]})[0].shape == (0, 2, 2)
    for bad in (-1, 5):
        with pytest.raises(opregistry.Error, match=r"an id of a.b is out of range.*less than 5"):
            run({"input0": np.array([[0, bad]], dtype)})


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float16, np.float32, np.float64])
def test_the_value_passes_unchanged(dtype):
    x, flag = np.array([-0.0, 3]).astype(dtype), np.array(True)
    run = Session(built(lambda g, x, flag: checks.require(g, x, flag, "no"), [x, flag], runtime="onnx"))
    assert run({"input0": x, "input1": flag})[0].tobytes() == x.tobytes()
    with pytest.raises(opregistry.Error, match=r"failed: no$"):
        run({"input0": x, "input1": np.array(False)})


def test_passes_can_tell_a_check_and_sizes_stay_known():
    model = built(look_up, [np.zeros((3, 1), np.int64)], free=False, runtime="onnx").model
    assert not data_dependence(model.graph).nodes
    [gate] = filter(checks.is_gate, model.graph)
    assert gate.inputs[0] is model.graph.inputs[0]
    inferred = onnx.shape_inference.infer_shapes(ir.to_proto(model)).graph
    [declared] = (value for value in inferred.value_info if value.name == gate.outputs[0].name)
    assert [dim.dim_value for dim in declared.type.tensor_type.shape.dim] == [3, 1]


def test_constants_are_checked_at_once():
    assert [node.op_type for node in built(lambda g: look_up(g, g.const([4])), []).model.graph] == [
        "Identity"
    ]
    with pytest.raises(opregistry.Error, match="out of range"):
        built(lambda g: look_up(g, g.const([-1])), [])


def test_tracers_keep_the_check():
    good, bad = torch.tensor([0, 4]), torch.tensor([0, -1])
    module = to_module(built(look_up, [good.numpy()]))
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for traced in (compiled, torch.export.export(module, (good,)).module()):
        assert torch.equal(traced(good), module(good))
        with pytest.raises(RuntimeError, match="out of range"):
            traced(bad)
    for traced in (torch.fx.symbolic_trace, torch.vmap):
        natural = traced(lambda x: require(x, x >= 0, "negative"))
        assert torch.equal(natural(good), good)
        with pytest.raises((RuntimeError, opregistry.Error), match="negative"):
            natural(bad)
