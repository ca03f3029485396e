"""One small model, relu(x @ w.T + b), in each format. A writer returns the graph's file and the weights'."""

import json
import pickle
import struct

import numpy as np
import onnx

from opregistry.formats.paddle.schema import DENSE_TENSOR, SCHEMA
from support import netdefs
from support.mxnet_files import Symbol
from support.tiny_models import random

X = random(2, 3)
WEIGHTS = {"fc_b": random(4), "fc_w": random(4, 3)}
EXPECTED = np.maximum(X @ WEIGHTS["fc_w"].T + WEIGHTS["fc_b"], 0)

_FLOAT32, _BOOLEAN = 5, 6


def mxnet(folder, weights):
    symbol = Symbol()
    dense = symbol.op("FullyConnected", *map(symbol.var, ("x", "fc_w", "fc_b")), num_hidden=4)
    return symbol.save(folder, symbol.op("relu", dense), weights=weights), folder / "model-0000.params"


def _caffe2_net(file):
    ops = netdefs.op("FC", "x fc_w fc_b", "fc"), netdefs.op("Relu", "fc", "y")
    return netdefs.write(file, netdefs.net(*ops, inputs="x fc_w fc_b", outputs="y"))


def caffe2(folder, weights):
    init = netdefs.write(folder / "init_net.pb", netdefs.net(*netdefs.fills(**weights)))
    return _caffe2_net(folder / "predict_net.pb"), init


def caffe2_text(folder, weights):
    (folder / "model.pkl").write_bytes(pickle.dumps({"blobs": weights}, 2))
    return _caffe2_net(folder / "predict_net.pbtxt"), folder / "model.pkl"


def caffe2_minidb(folder, weights):
    blobs = [netdefs.tensor_blob(*each) for each in weights.items()]
    return _caffe2_net(folder / "predict_net.pb"), netdefs.minidb(folder / "model.minidb", *blobs)


def paddle_records(file, *arrays):
    descs = [
        SCHEMA.new("TensorDesc", data_type=_FLOAT32, dims=each.shape).SerializeToString() for each in arrays
    ]
    file.write_bytes(
        b"".join(
            struct.pack("<IQII", 0, 0, 0, len(desc)) + desc + array.tobytes()
            for desc, array in zip(descs, arrays, strict=True)
        )
    )
    return file


def _program_desc(file):
    def op(kind, output, **inputs):
        slots = [{"parameter": slot, "arguments": [name]} for slot, name in inputs.items()]
        return {"type": kind, "inputs": slots, "outputs": [{"parameter": "Out", "arguments": [output]}]}

    def variable(name, dims):
        kind = {"type": DENSE_TENSOR, "dense": {"tensor": {"data_type": _FLOAT32, "dims": dims}}}
        return {"name": name, "type": kind, "persistable": name in WEIGHTS}

    transposed = {"attrs": [{"name": "trans_y", "type": _BOOLEAN, "b": True}]}
    ops = [
        op("feed", "x", X="feed"),
        op("matmul_v2", "product", X="x", Y="fc_w") | transposed,
        op("elementwise_add", "fc", X="product", Y="fc_b"),
        op("relu", "y", X="fc"),
        op("fetch", "fetch", X="y"),
    ]
    variables = [variable("x", (-1, 3)), *(variable(name, each.shape) for name, each in WEIGHTS.items())]
    file.write_bytes(SCHEMA.new("ProgramDesc", blocks=[{"vars": variables, "ops": ops}]).SerializeToString())
    return file


def paddle_1(folder, weights):
    files = [paddle_records(folder / name, array) for name, array in weights.items()]
    return _program_desc(folder / "__model__"), files[-1]


def paddle_2(folder, weights):
    return _program_desc(folder / "model.pdmodel"), paddle_records(
        folder / "model.pdiparams", *weights.values()
    )


def paddle_3(folder, weights):
    def result(number, dims):
        return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims]}}

    def op(kind, number, *inputs, **attributes):
        listed = [{"N": name, "AT": {"#": "0.a", "D": value}} for name, value in attributes.items()]
        operands = [{"%": each} for each in inputs]
        return {"#": f"1.{kind}", "A": listed, "I": operands, "O": [result(number, [-1, 4 if inputs else 3])]}

    ops = [
        {"#": "p", "A": [0, 1, 1, "fc_w"], "O": result(1, [4, 3])},
        {"#": "p", "A": [0, 1, 1, "fc_b"], "O": result(2, [4])},
        op("data", 3, name="x"),
        op("matmul", 4, 3, 1, transpose_y=True),
        op("add", 5, 4, 2),
        op("relu", 6, 5),
        op("fetch", 7, 6, name="y", col=0),
    ]
    document = {"base_code": {"version": 1}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}}
    (folder / "model.json").write_text(json.dumps(document))
    return folder / "model.json", paddle_records(folder / "model.pdiparams", *weights.values())


def onnx_external(folder, weights):
    text = "g (float[N, 3] x) => (float[N, 4] y) { fc = Gemm <transB = 1> (x, fc_w, fc_b) y = Relu (fc) }"
    model = onnx.helper.make_model(
        onnx.parser.parse_graph(text), opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return folder / "model.onnx", folder / "data"


WRITERS = [mxnet, caffe2, caffe2_text, caffe2_minidb, paddle_1, paddle_2, paddle_3, onnx_external]
