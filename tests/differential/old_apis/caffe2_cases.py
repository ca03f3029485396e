# ruff: noqa: E501, F401
import pickle

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, model_helper, utils, workspace
from caffe2.python.onnx import backend
from caffe2.python.workspace import FeedBlob, FetchBlob, FetchBlobs, RunNet, RunNetOnce, RunOperatorOnce
from google.protobuf import text_format
from onnx import helper

Op = core.CreateOperator


def values(*shape):
    return np.random.RandomState(sum(shape)).randint(-8, 9, shape).astype("float32") / 4


def fresh():
    workspace.SwitchWorkspace("default")
    workspace.ResetWorkspace()
    FeedBlob("x", values(2, 3))
    return {}


def nets(factor=1):
    init, net = core.Net("init"), core.Net("predict")
    for name, shape in (("w", (2, 3, 2, 2)), ("b", (2,)), ("fc_w", (3, 2)), ("fc_b", (3,))):
        init.GivenTensorFill([], name, shape=shape, values=values(*shape) * factor)
    init.ConstantFill([], "data", shape=[1])
    conv = net.Conv(["data", "w", "b"], "conv", kernel=2)
    pool = conv.Relu([], conv).AveragePool([], "pool", global_pooling=True)
    net.AddExternalOutput(net.Softmax(net.FC([pool, "fc_w", "fc_b"], "fc"), "prob"))
    return init.Proto(), net.Proto()


def created():
    init, net = nets()
    RunNetOnce(init)
    workspace.CreateNet(net)
    return net


def run(net, data, *names):
    FeedBlob("data", data)
    RunNet(net.name)
    return FetchBlobs(names)


def scoped():
    with core.NameScope("gpu_0"), core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, 0)):
        FeedBlob(core.ScopedName("x"), values(4))
        op = Op("Relu", "x", [core.BlobReference("y")])
    RunOperatorOnce(op)
    return list(op.input), list(op.output), op.HasField("device_option"), FetchBlob("y")


def branching():
    then, otherwise = core.Net("then"), core.Net("else")
    then.Relu("x", "y")
    otherwise.Negative("x", "y")
    return Op("If", ["test", "x"], ["y"], then_net=then.Proto(), else_net=otherwise.Proto())


def relu_in_onnx():
    a, b = (helper.make_tensor_value_info(name, 1, [2, 3]) for name in "ab")
    graph = helper.make_graph([helper.make_node("Relu", ["a"], ["b"])], "g", [a], [b])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4)


def quantized():
    grid = {"Y_scale": 0.125, "Y_zero_point": 100}
    return [
        Op("Int8GivenTensorFill", [], "w", shape=[2, 3], values=bytes([90, 100, 110, 120, 95, 99]), **grid),
        Op("Int8GivenIntTensorFill", [], "b", shape=[2], values=[64, -64], Y_scale=0.125**2, Y_zero_point=0),
        Op("Int8Quantize", "x", "q", **grid),
        Op("Int8FC", ["q", "w", "b"], "fc", Y_scale=0.0625, Y_zero_point=128),
        Op("Int8Dequantize", "fc", "y"),
    ]


CASES = """
# Blobs
array = values(2); FeedBlob("a", array); array[:] = 0; FetchBlob("a")[:] = 1; FeedBlob("d", np.float64([1])); FeedBlob("s", "text"); FetchBlobs(["a", "d", "s"]), workspace.Blobs(), workspace.HasBlob("a"), workspace.HasBlob("z")
FeedBlob("t", np.array([b"a", b"bc"], object)); workspace.CreateBlob("e"); workspace.blobs["n"] = np.int32([1]); FetchBlobs(["t", "e"]), workspace.blobs["n"]
FetchBlob("absent")  # refused
FeedBlob("a", [1, 2])  # refused
workspace.SwitchWorkspace("other", True); inside = workspace.HasBlob("x"), workspace.CurrentWorkspace(); workspace.SwitchWorkspace("default"); inside, workspace.HasBlob("x")
# Operators
RunOperatorOnce(Op("Relu", ["x"], ["x"])); RunOperatorOnce(Op("Scale", "x", "y", scale=2.0)); FetchBlobs(["x", "y"])
RunOperatorOnce(Op("TopK", "x", ["values", "places"], k=2)); RunOperatorOnce(Op("Reshape", "x", ["y", "old"], shape=(-1,))); RunOperatorOnce(Op("Concat", ["x", "x"], ["z", "sizes"], axis=1)); FetchBlobs(["values", "places", "y", "old", "z", "sizes"])
op = Op("Add", ["x", "x"], "x"); [RunOperatorOnce(op) for _ in range(4)]; FetchBlob("x")
workspace.RunOperatorsOnce([Op("ConstantFill", [], "a", shape=[2], value=1.5), Op("ConstantFill", [], "b", shape=[1], value=2), Op("ConstantFill", [], "c", value=3, dtype=core.DataType.INT32), Op("ConstantFill", "x", "d", value=1.0), Op("GivenTensorInt64Fill", [], "e", shape=[2], values=np.int64([1, 2**40])), Op("GivenTensorBoolFill", [], "f", shape=[2], values=[True, False]), Op("GivenTensorStringFill", [], "g", shape=[1], values=["a"])]); FetchBlobs("abcdefg")
RunOperatorOnce(Op("XavierFill", [], "w", shape=[2, 3])); FetchBlob("w").shape, FetchBlob("w").dtype.name
RunOperatorOnce(Op("Relu", "absent", "y"))  # refused
RunOperatorOnce(Op("NoSuchOperator", "x", "y"))  # refused
FeedBlob("z", values(5)); RunOperatorOnce(Op("Add", ["x", "z"], "y"))  # refused
op = branching(); [(FeedBlob("test", np.array(test)), RunOperatorOnce(op), FetchBlob("y")) for test in (True, False)]
op = branching(); op.arg[0].n.op.extend([Op("Exp", "y", "only")]); net = caffe2_pb2.NetDef(op=[Op("Copy", "given", "test"), op, Op("Negative", "y", "z")]); [(FeedBlob("given", np.array(test)), RunNetOnce(net), FetchBlobs(["z", "only"])) for test in (True, False)]
workspace.RunOperatorsOnce(quantized()); FetchBlob("y"), workspace.FetchInt8Blob("fc"), workspace.FetchInt8BlobRealVal("q")
ops = quantized(); RunNetOnce(caffe2_pb2.NetDef(op=ops[:2])); RunNetOnce(caffe2_pb2.NetDef(op=ops[2:])); FetchBlob("y"), workspace.FetchInt8Blob("q")
scoped()
op = Op("Conv", ["a"], "b", engine="CUDNN", order="NCHW", pads=[1, 2], f=0.5, on=True, none=None, names=["a"], n=np.int32(3)); op.ClearField("debug_info"); op.SerializeToString().hex(), list(utils.MakeArgument("k", np.float32([1])).floats)
core.IsOperator("Relu"), core.IsOperator("Nonsense"), caffe2_pb2.CUDA, caffe2_pb2.PROTO_CPU, caffe2_pb2.TensorProto.FLOAT16, caffe2_pb2.TensorProto().data_type, hasattr(core.Net("n"), "Nonsense")
# Nets
net = created(); run(net, values(1, 3, 4, 4), "prob"), run(net, values(2, 3, 3, 5), "prob"), list(net.external_input), workspace.Blobs()
net = created(); first = run(net, values(1, 3, 3, 3), "prob"); FeedBlob("data", values(2, 3, 3, 3)); FeedBlob("w", values(2, 3, 2, 2) * 0); first, FetchBlobs(["conv", "pool", "fc"]), run(net, values(1, 3, 2, 2), "conv", "prob")
net = created(); [(FeedBlob("fc_b", values(3) * k), run(net, values(1, 3, 2, 2), "prob")) for k in range(4)], RunNetOnce(nets(2)[0]), run(net, values(1, 3, 2, 2), "prob")
net = created(); workspace.CreateNet(net)  # refused
net = created(); workspace.CreateNet(net, overwrite=True); del net.op[1:]; run(net, values(1, 3, 2, 2), "prob")
RunNet("absent")  # refused
net = core.Net("counter"); FeedBlob("total", np.zeros((2, 3), "float32")); net.Add(["total", "x"], "total"); y = net.Negative("total"); workspace.CreateNet(net); RunNet(net, 3); FetchBlobs(["total", y])
net = core.Net("later"); net.Relu("x", "y"); net.ConstantFill([], "x", shape=[1], value=5.0); RunNetOnce(net); FetchBlobs("xy")
init, net = nets(); p = workspace.Predictor(init.SerializeToString(), net.SerializeToString()); other = workspace.Predictor(nets(2)[0], net); p.run([values(1, 3, 3, 3)]), other.run([values(1, 3, 3, 3)]), p.run({"data": values(2, 3, 2, 2)}), workspace.HasBlob("pool")
init, net = nets(); workspace.Predictor(init, net).run(values(1, 1, 3, 3, 3))
init, net = nets(); parsed = text_format.Merge(str(net), caffe2_pb2.NetDef()); RunNetOnce(init.SerializeToString()); FeedBlob("data", values(1, 3, 2, 2)); RunNetOnce(core.Net(pickle.loads(pickle.dumps(parsed)))); FetchBlob("prob")
init, net = nets(); model = model_helper.ModelHelper(name="m"); model.net = core.Net(net); model.param_init_net = core.Net(init); RunNetOnce(model.param_init_net); workspace.CreateNet(model.net); run(model.Proto(), values(1, 3, 2, 2), "prob")
prepared = backend.prepare(relu_in_onnx()); prepared.run(values(2, 3))[0], prepared.run({"a": -values(2, 3)}).b, list(backend.run_model(relu_in_onnx(), [values(2, 3)]))
core.Net("twice").Name(), core.Net("twice").Name()
"""
