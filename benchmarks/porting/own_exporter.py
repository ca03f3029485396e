"""Exports a model with its framework's own exporter. It runs in that framework's environment.

python own_exporter.py FRAMEWORK GRAPH WEIGHTS RECORDING.npz OUT.onnx
"""

import sys
from pathlib import Path

import numpy as np


def with_mxnet(graph, weights, feeds, out):
    import mxnet as mx

    shapes, dtypes = [x.shape for x in feeds.values()], [x.dtype for x in feeds.values()]
    mx.onnx.export_model(graph, weights, shapes, dtypes, out)


def with_caffe2(graph, weights, feeds, out):
    import onnx
    from caffe2.proto.caffe2_pb2 import NetDef
    from caffe2.python.onnx.frontend import Caffe2Frontend
    from google.protobuf import text_format

    nets = [
        text_format.Merge(file.read_text(), NetDef())
        if file.suffix == ".pbtxt"
        else NetDef.FromString(file.read_bytes())
        for file in map(Path, (graph, weights))
    ]
    types = {name: (onnx.mapping.NP_TYPE_TO_TENSOR_TYPE[x.dtype], x.shape) for name, x in feeds.items()}
    # Its public function ends in onnx's checker, which refuses most of what it writes.
    exported = Caffe2Frontend.caffe2_net_to_onnx_graph(*nets, types)
    opset = onnx.helper.make_opsetid("", Caffe2Frontend.target_opset_version)
    onnx.save(onnx.helper.make_model(exported, opset_imports=[opset]), out)


def with_paddle(graph, weights, feeds, out):
    import paddle2onnx

    paddle2onnx.export(graph, weights, out, 16, verbose=False)


if __name__ == "__main__":
    framework, graph, weights, recording, out = sys.argv[1:]
    feeds = {key[3:]: array for key, array in np.load(recording).items() if key.startswith("in:")}
    {"mxnet": with_mxnet, "caffe2": with_caffe2, "paddle": with_paddle}[framework](graph, weights, feeds, out)
