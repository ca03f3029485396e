"""What the recordings of the real frameworks cannot show: refusals, and how models are compiled."""

import abc
import importlib
from pathlib import Path

import numpy as np
import pytest

import opregistry
from opregistry.compat import running
from opregistry.compat.serving import FRAMEWORKS, table

pytestmark = pytest.mark.usefixtures("installed")

BRANCHES = Path(__file__).parents[1] / "paddle" / "programs" / "branches_3"
X = np.float32([[1, -2, 3]])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_real_module_can_be_imported_and_no_other(framework):
    for path in table(framework):
        assert not hasattr(importlib.import_module(path), "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"{framework}.no_such_module")


@pytest.mark.parametrize(
    ("call", "way_forward"),
    [
        ("mxnet.gluon.nn.Dense", "SymbolBlock.imports"),
        ("mxnet.gluon.Trainer", "--to torch"),
        ("mxnet.autograd.record", "--to torch"),
        ("mxnet.io.ImageRecordIter", "NumPy"),
        ("paddle.nn.Linear", "paddle.jit.load"),
        ("paddle.fluid.layers.fc", "save_inference_model"),
        ("paddle.optimizer.Adam", "--to torch"),
        ("caffe2.python.brew.conv", "Predictor"),
    ],
)
def test_what_is_not_covered_can_be_named_and_subclassed_but_not_called(call, way_forward):
    module, _, name = call.rpartition(".")
    uncovered = getattr(importlib.import_module(module), name)
    for each in (uncovered, type("Mine", (uncovered,), {})):
        with pytest.raises(opregistry.UnsupportedError, match=f"{call} is not covered.*{way_forward}"):
            each(3)
    assert not hasattr(uncovered, "anything")


def test_a_star_import_brings_modules_and_operators():
    names = {}
    exec("from mxnet import *; from mxnet.ndarray import *", names)
    assert names["relu"](names["nd"].array([-1, 2])).asnumpy().tolist() == [0, 2]
    assert names["gluon"].SymbolBlock


def test_what_programs_make_at_import_is_refused_only_when_it_is_used():
    import paddle

    class Abstract(paddle.nn.Layer, metaclass=abc.ABCMeta):
        def __init__(self, start=paddle.nn.initializer.Constant(0)):  # noqa: B008
            self.start = start

    with pytest.raises(opregistry.UnsupportedError, match=r"paddle\.nn\.Layer"):
        Abstract()
    with pytest.raises(opregistry.UnsupportedError, match=r"initializer\.Constant"):
        paddle.nn.initializer.Constant(0)(paddle.ones([1]))


def test_a_network_that_would_run_differently_in_training_is_refused():
    import mxnet as mx

    module = mx.mod.Module(mx.sym.Dropout(mx.sym.var("data")), label_names=None)
    module.bind([("data", X.shape)])
    module.init_params()
    with pytest.raises(opregistry.UnsupportedError, match="is_train=False"):
        module.forward(mx.io.DataBatch([mx.nd.array(X)]))
    with pytest.raises(opregistry.UnsupportedError, match=r"Module\.fit"):
        module.fit(None)


def test_a_caffe2_operator_that_a_model_would_drop_is_refused():
    from caffe2.python import core, workspace

    workspace.FeedBlob("holds", np.array([False]))
    with pytest.raises(opregistry.UnsupportedError, match="Assert"):
        workspace.RunOperatorOnce(core.CreateOperator("Assert", "holds", []))


@pytest.fixture
def compiled(monkeypatch):
    """The settings of each compilation, on a machine that seems to have two GPUs and computes on the CPU."""
    calls, compile_ = [], opregistry.Model.compile

    def recording(model, feeds, **settings):
        calls.append(settings)
        return compile_(model, feeds)

    monkeypatch.setattr(opregistry.Model, "compile", recording)
    monkeypatch.setattr(running, "gpu_count", lambda: 2)
    return calls


def test_paddles_switches_reach_the_engine(compiled):
    import paddle
    from paddle import inference

    config = inference.Config(str(BRANCHES), "model")
    config.enable_use_gpu(100, 1)
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Half)
    config.set_cpu_math_library_num_threads(3)
    predictor = inference.create_predictor(config)
    for each in (predictor, predictor.clone()):
        [result] = each.run([paddle.to_tensor(X)])
        np.testing.assert_array_equal(result.numpy(), opregistry.load(BRANCHES).run({"x0": X})[0])
    assert compiled == [{"device": "cuda:1", "precision": "float16", "threads": 3}]


def test_a_gpu_context_reaches_the_engine(compiled):
    import mxnet as mx
    from caffe2.proto import caffe2_pb2
    from caffe2.python import core, workspace

    [result] = mx.sym.relu(mx.sym.var("data")).eval(mx.gpu(), data=mx.nd.array(X, mx.gpu()))
    assert (result.asnumpy().tolist(), result.context) == ([[1, 0, 3]], mx.gpu())
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1)):
        workspace.FeedBlob("x", X)
        workspace.RunOperatorOnce(core.CreateOperator("Relu", "x", "y"))
    assert [each["device"] for each in compiled] == ["cuda", "cuda:1"]


def test_a_network_runs_on_a_device(device):
    import mxnet as mx

    ctx, folder = (
        mx.gpu() if device == "cuda" else mx.cpu(),
        Path(__file__).parents[2] / "examples" / "shapes",
    )
    image = np.load(folder / "star.npy")
    scores = mx.model.FeedForward.load(str(folder / "shapes"), 0, ctx).predict(image)
    np.testing.assert_allclose(scores, opregistry.load(folder).run({"data": image})[0], atol=1e-4)


@pytest.fixture
def loaded(monkeypatch):
    """It grows by one for each model that is made."""
    loaded, loads = [], opregistry.loads
    monkeypatch.setattr(
        opregistry, "loads", lambda *a, **k: loaded.append(1) or loads(*a, **k), raising=False
    )
    return loaded


def test_binding_to_the_same_weights_again_compiles_nothing(loaded):
    import mxnet as mx

    net, weight = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("w")), mx.nd.array([2])
    results = [net.eval(data=mx.nd.ones(size), w=weight)[0].asnumpy().tolist() for size in (1, 2)]
    assert (results, len(loaded)) == ([[2], [2, 2]], 1)


def test_a_weight_that_keeps_changing_stops_causing_compilations(loaded):
    import mxnet as mx

    weight = mx.nd.zeros((1, 3))
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    executor = net.bind(mx.cpu(), {"data": mx.nd.array(X), "fc_weight": weight})
    for step in range(6):
        weight[0][:] = step
        assert executor.forward()[0].asscalar() == 2 * step
    assert len(loaded) == 3


def test_an_executor_fetches_an_inner_variable_with_its_lod():
    from paddle import fluid

    executor, folder = fluid.Executor(), BRANCHES.with_name("sentiment_1")
    program, *_ = fluid.io.load_inference_model(str(folder), executor)
    words = fluid.create_lod_tensor([[4, 2], [1]], [[2, 1]])
    [rows] = executor.run(program, {"words": words}, ["embedding_0.tmp_0"], return_numpy=False)
    np.testing.assert_array_equal(rows, opregistry.load(folder).weights["embedding_0.w_0"][[4, 2, 1]])
    assert rows.lod() == [[0, 2, 3]]
