"""Small models for the tests of the command line and of porting."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

EXAMPLE = Path(__file__).parents[2] / "examples" / "shapes"


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def write_mxnet(folder, layers, weights, heads=None):
    """A layer is (operator, name, input names, attributes). The weights must be float32."""
    nodes, indices = [], {}

    def reference(name):
        if name not in indices:
            indices[name] = len(nodes)
            nodes.append({"op": "null", "name": name, "inputs": []})
        return [indices[name], 0, 0]

    for op, name, inputs, attributes in layers:
        node = {"op": op, "name": name, "inputs": [reference(each) for each in inputs]}
        indices[name] = len(nodes)
        nodes.append(node | {"attrs": {key: str(value) for key, value in attributes.items()}})
    symbol = {"nodes": nodes, "heads": [reference(name) for name in heads or [layers[-1][1]]]}
    symbol["arg_nodes"] = [index for index, node in enumerate(nodes) if node["op"] == "null"]
    symbol["attrs"] = {"mxnet_version": ["int", 10901]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model-symbol.json").write_text(json.dumps(symbol))
    with (folder / "model-0000.params").open("wb") as stream:
        stream.write(struct.pack("<3Q", 0x112, 0, len(weights)))
        for array in weights.values():
            stream.write(
                struct.pack(f"<IiI{array.ndim}q3i", 0xF993FAC9, 0, array.ndim, *array.shape, 1, 0, 0)
            )
            stream.write(array.tobytes())
        stream.write(struct.pack("<Q", len(weights)))
        for name in (f"arg:{name}".encode() for name in weights):
            stream.write(struct.pack("<Q", len(name)) + name)
    return folder


def write_classifier(folder):
    """It takes only images of 3 by 12 by 12."""
    layers = [
        (
            "Convolution",
            "conv",
            ["data", "conv_weight"],
            {"kernel": (3, 3), "num_filter": 4, "no_bias": True},
        ),
        ("Activation", "relu", ["conv"], {"act_type": "relu"}),
        ("FullyConnected", "fc", ["relu", "fc_weight", "fc_bias"], {"num_hidden": 6}),
    ]
    weights = {"conv_weight": random(4, 3, 3, 3), "fc_weight": random(6, 400), "fc_bias": random(6)}
    return write_mxnet(folder, layers, weights)


def run_checked(proto, feeds):
    """In stock onnxruntime, after ONNX's full check."""
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def sizes_of(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
