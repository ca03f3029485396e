"""Writes one network in each format: residual blocks of three nodes, x + tanh(x @ w)."""

import pickle

import numpy as np
import onnx

from opregistry.formats.paddle.schema import DENSE_TENSOR, SCHEMA
from support import netdefs
from support.model_files import paddle_records
from support.tiny_models import write_mxnet

_PADDLE_FLOAT32 = 5


def _blocks(count):
    """The names of each block's input, weight, product, activation and output."""
    return [(f"x{i}", f"w{i:05}", f"fc{i}", f"tanh{i}", f"x{i + 1}") for i in range(count)]


def mxnet(folder, count, matrix):
    layers = []
    for x, w, fc, tanh, y in _blocks(count):
        layers += [
            ("FullyConnected", fc, [x, w], {"num_hidden": len(matrix), "no_bias": True}),
            ("Activation", tanh, [fc], {"act_type": "tanh"}),
            ("elemwise_add", y, [x, tanh], {}),
        ]
    write_mxnet(folder, layers, {w: matrix for _, w, *_ in _blocks(count)})


def _predict_net(folder, count):
    ops = []
    for x, w, fc, tanh, y in _blocks(count):
        ops += [netdefs.op("MatMul", f"{x} {w}", fc), netdefs.op("Tanh", fc, tanh)]
        ops += [netdefs.op("Add", f"{x} {tanh}", y)]
    inputs = " ".join(["x0", *(w for _, w, *_ in _blocks(count))])
    netdefs.write(folder / "predict_net.pb", netdefs.net(*ops, inputs=inputs, outputs=f"x{count}"))


def caffe2(folder, count, matrix):
    _predict_net(folder, count)
    net = netdefs.net(*netdefs.fills(w=matrix))
    # Messages that follow each other in a file are read as one.
    with (folder / "init_net.pb").open("wb") as stream:
        for _, w, *_ in _blocks(count):
            net.op[0].output[0] = w
            stream.write(net.SerializeToString())


def detectron(folder, count, matrix):
    _predict_net(folder, count)
    with (folder / "model.pkl").open("wb") as stream:
        pickle.dump({"blobs": {w: matrix.copy() for _, w, *_ in _blocks(count)}}, stream, 2)


def paddle(folder, count, matrix):
    def op(kind, output, **inputs):
        slots = [{"parameter": slot, "arguments": [name]} for slot, name in inputs.items()]
        return {"type": kind, "inputs": slots, "outputs": [{"parameter": "Out", "arguments": [output]}]}

    def variable(name, dims):
        kind = {"type": DENSE_TENSOR, "dense": {"tensor": {"data_type": _PADDLE_FLOAT32, "dims": dims}}}
        return {"name": name, "type": kind, "persistable": name != "x0"}

    ops, variables = [op("feed", "x0", X="feed")], [variable("x0", (-1, len(matrix)))]
    for x, w, fc, tanh, y in _blocks(count):
        ops += [op("matmul_v2", fc, X=x, Y=w), op("tanh", tanh, X=fc), op("elementwise_add", y, X=x, Y=tanh)]
        variables.append(variable(w, matrix.shape))
    ops.append(op("fetch", "fetch", X=f"x{count}"))
    program = SCHEMA.new("ProgramDesc", blocks=[{"vars": variables, "ops": ops}])
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())
    paddle_records(folder / "model.pdiparams", *[matrix] * count)


def old_onnx(folder, count, matrix):
    make, nodes = onnx.helper, []
    for x, w, fc, tanh, y in _blocks(count):
        nodes += [make.make_node("MatMul", [x, w], [fc]), make.make_node("Tanh", [fc], [tanh])]
        nodes += [make.make_node("Add", [x, tanh], [y])]
    ends = [
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", len(matrix)])]
        for name in ("x0", f"x{count}")
    ]
    weights = [onnx.numpy_helper.from_array(matrix, w) for _, w, *_ in _blocks(count)]
    graph = make.make_graph(nodes, "deep", *ends, weights)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 5)], ir_version=3)
    onnx.save(model, folder / "model.onnx")


WRITERS = {each.__name__: each for each in (mxnet, caffe2, detectron, paddle, old_onnx)}


def write(kind, folder, count, width):
    WRITERS[kind](folder, count, np.random.default_rng(0).standard_normal((width, width), np.float32) / width)
