"""Asks Caffe2 for its modules, its protobuf messages, and the operators that brew's helpers add."""

import ast
import contextlib
import importlib
import inspect

from caffe2.proto import caffe2_pb2
from caffe2.python import brew, cnn
from google.protobuf import descriptor_pb2, json_format
from introspection import answer, dotted, public_names, references, signature_of

MODULES = (
    "checkpoint control data_parallel_model dyndep gru_cell layer_model_helper memonger model_helper muji"
    " net_builder net_drawer net_printer optimizer rnn_cell schema scope timeout_guard transformations"
    " modeling.initializers modeling.parameter_info models.resnet onnx.backend onnx.frontend onnx.helper"
    " predictor.mobile_exporter predictor.predictor_exporter predictor.predictor_py_utils predictor_constants"
)


def described(function):
    calls = [
        ("caffe2", node.attr, depth)
        for depth, node in references(function, "caffe2")
        if isinstance(node, ast.Attribute) and dotted(node.value).rpartition(".")[2] == "net"
    ]
    signature, defaults = signature_of(function)
    return {"calls": calls, "signature": signature, "defaults": defaults}


def source_names():
    for name, helper in brew.__class__._registry.items():
        yield "caffe2.python.brew." + name, described(helper)
    for name, method in vars(cnn.CNNModelHelper).items():
        if inspect.isfunction(method) and name[0].isupper():
            paths = [
                dotted(node) for _, node in references(method, "caffe2") if isinstance(node, ast.Attribute)
            ]
            helpers = [brew.__class__._registry.get(path[len("brew.") :]) for path in paths]
            record = described(next(filter(None, helpers), method))
            yield "caffe2.python.cnn.CNNModelHelper." + name, dict(record, signature="")


for each in MODULES.split():
    with contextlib.suppress(ImportError):
        importlib.import_module("caffe2.python." + each)
FILE = descriptor_pb2.FileDescriptorProto.FromString(caffe2_pb2.DESCRIPTOR.serialized_pb)
answer(
    modules=dict(public_names("caffe2", 4), **{"caffe2.python.brew": sorted(brew.__class__._registry)}),
    names=dict(source_names()),
    messages=json_format.MessageToDict(FILE),
)
