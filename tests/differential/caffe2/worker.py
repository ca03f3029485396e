"""Runs one operator in the real Caffe2, and then the operators that its gradient maker asks for."""

import os

import numpy as np
import torch
from caffe2.proto import caffe2_pb2
from caffe2.python import core, dyndep, utils, workspace
from google.protobuf import text_format

from differential import protocol

dyndep.InitOpsLibrary(os.path.dirname(torch.__file__) + "/lib/libcaffe2_detectron_ops_gpu.so")  # noqa: PTH120
workspace.GlobalInit(["caffe2", "--caffe2_log_level=3"])


def feed(name, array, scale, zero_point):
    if array.dtype.hasobject:
        array = np.array([each.encode() for each in array.flat], object).reshape(array.shape)
    if not scale:
        workspace.FeedBlob(name, array)
        return
    is_codes = array.dtype == np.uint8
    fill = core.CreateOperator(
        "Int8GivenTensorFill" if is_codes else "Int8GivenIntTensorFill",
        [],
        name,
        shape=list(array.shape),
        values=array.tobytes() if is_codes else array.ravel().tolist(),
        Y_scale=scale,
        Y_zero_point=zero_point,
    )
    workspace.RunOperatorOnce(fill)


def fetch(name):
    try:
        return np.array(workspace.FetchInt8Blob(name).data)
    except AssertionError:
        result = workspace.FetchBlob(name)
        if isinstance(result, np.ndarray) and result.dtype.hasobject:
            return np.array([each.decode() for each in result.flat], object).reshape(result.shape)
        return np.array(result) if isinstance(result, (np.ndarray, np.generic)) else None


def dense(gradient, like):
    if gradient is None:
        return np.zeros_like(like)
    if not isinstance(gradient, core.GradientSlice):
        return fetch(gradient).reshape(like.shape)
    total = np.zeros_like(like)
    np.add.at(total, fetch(gradient.indices), fetch(gradient.values))
    return total


def run_nets(files, inputs):
    for index, array in enumerate(inputs):
        feed(f"data{index}", array, 0, 0)
    for name in sorted(files):  # the init net first
        net = text_format.Parse(files[name], caffe2_pb2.NetDef())
        workspace.RunNetOnce(net)
    return [fetch(name) for name in net.external_output], None


def run(op, inputs, attributes, wanted, outputs=1, in_place=(), vouched=None, files=None):
    """`in_place` has a pair (output, input) for each blob that must be both. `vouched` lists outputs."""
    workspace.ResetWorkspace()
    if files:
        return run_nets(files, inputs)
    attributes = dict(attributes)
    outputs, engine = attributes.pop("num_outputs", outputs), attributes.pop("engine", "")
    grids = [attributes.pop(key, [0] * len(inputs)) for key in ("input_scales", "input_zero_points")]
    names, results = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(outputs)]
    for output, source in in_place:
        results[output] = names[source]
    for each in zip(names, inputs, *grids):  # noqa: B905
        feed(*each)
    if isinstance(attributes.get("values"), list) and "ByteString" in op:
        attributes["values"] = [bytes(attributes["values"])]
    elif op.endswith("Int8GivenTensorFill"):
        attributes["values"] = bytes(attributes["values"])
    arguments = [utils.MakeArgument(*each) for each in attributes.items()]
    operator = core.CreateOperator(op.partition("::")[2], names, results, arg=arguments, engine=engine)
    workspace.RunOperatorOnce(operator)
    values = [fetch(name) if vouched is None or i in vouched else None for i, name in enumerate(results)]

    heads = [f"dy{i}" if y is not None and y.dtype.kind == "f" else None for i, y in enumerate(values)]
    if not (wanted and any(heads)):
        return values, None
    for i, name in enumerate(heads):
        if name:
            workspace.FeedBlob(name, protocol.upstream(i, values[i].shape, values[i].dtype))
    try:
        backward, gradients = core.GradientRegistry.GetGradientForOp(operator, heads)
        workspace.RunOperatorsOnce(backward)
        if all(each is None for each in gradients):
            return values, None
        return values, [dense(gradients[index], inputs[index]) for index in wanted]
    except Exception:  # it has no gradient, or none for these types
        return values, None


def answer(*arguments, **options):
    try:
        return run(*arguments, **options)
    except RuntimeError as error:  # the operator's own text would crowd out the cause
        raise RuntimeError(str(error).partition("Error from operator")[0]) from None


if __name__ == "__main__":
    protocol.serve(answer)
