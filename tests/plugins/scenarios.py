"""python scenarios.py NAME PLUGIN: what test_plugins.py checks of each plugin."""

import ctypes
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

X = np.array([[-3, 0.25, 2], [1, -0.5, 4]], np.float32)


def close(got, want):
    np.testing.assert_allclose(
        got.detach().cpu() if hasattr(got, "detach") else got, want, rtol=1e-5, atol=1e-6
    )


def in_onnxruntime(model, library, **feeds):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def one_node_file(domain, op_type, dtype=onnx.TensorProto.FLOAT, **attributes):
    node = onnx.helper.make_node(op_type, ["x"], ["y"], domain=domain, **attributes)
    x, y = (onnx.helper.make_tensor_value_info(*each, None) for each in [("x", 1), ("y", dtype)])
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(domain, 1)]
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", [x], [y]), opset_imports=opsets, ir_version=8
    )


def like_a_built_in(name, attributes, reference, model):
    """Direct calls, gradients, torch.compile, and a legacy graph of that one operator."""
    import torch

    op, x = opregistry.lookup(name), torch.tensor(X, requires_grad=True)
    want = reference(x)
    [gradient] = torch.autograd.grad(want.square().sum(), x)
    want = want.detach().numpy()
    close(op(X, **attributes), want)
    [feed] = model.input_names
    module = model.to_torch({feed: X})
    compiled = torch.compile(lambda x: op(x, **attributes), fullgraph=True, backend="aot_eager")
    for function in (lambda x: op(x, **attributes), compiled, module):
        close(got := function(x), want)
        close(torch.autograd.grad(got.square().sum(), x)[0], gradient)
    close(model.run({feed: X})[0], want)
    native = model.to_onnx({feed: X}, native=True)
    close(in_onnxruntime(native, opregistry.ort_library_path(), **{feed: X[:1]})[0], want[:1])
    if "lowering" not in op.support:
        with pytest.raises(opregistry.Error, match="native"):
            model.to_onnx({feed: X})


def caffe2_model(folder, operator):
    (folder / "predict_net.pbtxt").write_text(
        f'op {{ input: "x" output: "y" {operator} }} external_input: "x" external_output: "y"'
    )
    return opregistry.load(folder / "predict_net.pbtxt", {})


def mxnet_model(folder, op, attributes):
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": op, "name": "y", "attrs": attributes, "inputs": [[0, 0, 0]]},
    ]
    (folder / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0, 0]]}))
    return opregistry.load(folder / "m-symbol.json", {})


def paddle_model(folder, op, exponent):
    from opregistry.formats.paddle.schema import SCHEMA

    def slot(name, variable):
        return {"parameter": name, "arguments": [variable]}

    def node(kind, x, out, *attrs):
        return {"type": kind, "inputs": [slot("X", x)], "outputs": [slot("Out", out)], "attrs": list(attrs)}

    column, role = {"name": "col", "type": 0, "i": 0}, {"name": "op_role", "type": 0, "i": 0}
    ops = [
        node("feed", "feed", "x", column),
        node(op, "x", "y", role, {"name": "exponent", "type": 1, "f": exponent}),
        node("fetch", "y", "fetch", column),
    ]
    matrix = {"type": 7, "dense": {"tensor": {"data_type": 5, "dims": [-1, 3]}}}
    variables = [{"name": "x", "type": matrix}]
    program = SCHEMA.new("ProgramDesc", blocks=[{"idx": 0, "parent_idx": -1, "ops": ops, "vars": variables}])
    (folder / "m.pdmodel").write_bytes(program.SerializeToString())
    return opregistry.load(folder / "m.pdmodel", {})


def pir_model(folder, op, exponent):
    def result(number, dims):
        return [{"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims, "NCHW", [], 0]}}]

    def attribute(name, kind, value):
        return {"N": name, "AT": {"#": f"0.a_{kind}", "D": value}}

    ops = [
        {"#": "1.data", "A": [attribute("name", "str", "x")], "I": [], "O": result(1, [-1, 3])},
        {
            "#": f"3.{op}",
            "A": [attribute("exponent", "f32", exponent)],
            "I": [{"%": 1}],
            "O": result(2, [-1]),
        },
        {
            "#": "1.fetch",
            "A": [attribute("name", "str", "y"), attribute("col", "i32", 0)],
            "I": [{"%": 2}],
            "O": result(3, [-1]),
        },
    ]
    program = {"regions": [{"blocks": [{"args": [], "ops": ops}]}]}
    (folder / "m.json").write_text(
        json.dumps({"base_code": {"magic": "pir", "version": 1}, "program": program})
    )
    return opregistry.load(folder / "m.json", {})


def caffe2_soft_clip(plugin):
    assert opregistry.load_plugin(plugin) == ["caffe2::SoftClip", "caffe2::SoftClipGradient"]
    op = opregistry.lookup("SoftClip")
    assert (op.inputs, op.outputs, op.devices) == (("X",), ("Y",), ("cpu",)) and "smoothly" in op.quirk
    model = caffe2_model(plugin.parent, 'type: "SoftClip" arg { name: "limit" f: 2 }')
    like_a_built_in("SoftClip", {"limit": 2.0}, lambda x: 2 * (x / 2).tanh(), model)
    for inputs, attributes, message in [
        ([X], {"limit": -1}, "limit_ > 0"),
        ([X, X], {}, "at most 1"),
        ([X.astype(float)], {}, "float64"),
    ]:
        with pytest.raises(opregistry.Error, match=message):
            op(*inputs, **attributes)
    wrong_type = one_node_file("opregistry.caffe2", "SoftClip", onnx.TensorProto.FLOAT16)
    with pytest.raises(Exception, match="the graph says float16"):
        in_onnxruntime(wrong_type, opregistry.ort_library_path(), x=X)


def mxnet_shrink(plugin):
    import torch.nn.functional as F

    opregistry.load_plugin(plugin)
    model = mxnet_model(plugin.parent, "_contrib_shrink", {"amount": "0.75", "lr_mult": "2"})
    like_a_built_in("_contrib_shrink", {"amount": 0.75}, lambda x: F.softshrink(x, 0.75), model)
    op = opregistry.lookup("_contrib_shrink")
    assert op(X.astype(np.float16)).tolist() == [[-2.5, 0, 1.5], [0.5, 0, 3.5]]
    for attributes, message in [({"amount": -1}, "cannot be '-1'"), ({"amout": 1}, "no attribute amout")]:
        with pytest.raises(opregistry.Error, match=message):
            op(X, **attributes)


def paddle_row_power(plugin):
    opregistry.load_plugin(plugin)
    like_a_built_in(
        "row_power", {"exponent": 3.0}, lambda x: (x**3).sum(1), paddle_model(plugin.parent, "row_power", 3)
    )
    close(pir_model(plugin.parent, "row_power", 2.0).run({"x": X})[0], (X**2).sum(1))
    with pytest.raises(opregistry.Error, match="exponent is required"):
        opregistry.lookup("row_power")(X)


def assorted(plugin):
    opregistry.load_plugin(plugin)
    positives, affine = opregistry.lookup("Positives"), opregistry.lookup("my_affine")
    kept, total = positives(X.astype(np.int32), _outputs=2)
    assert (positives(X).tolist(), kept.tolist(), total) == ([0.25, 2, 1, 4], [2, 1, 4], 7)
    with pytest.raises(opregistry.Error, match="Positives: asked to fail"):
        positives(X, fail=1)
    model = caffe2_model(plugin.parent, 'type: "Positives"')
    assert model.run({"x": X})[0].tolist() == [0.25, 2, 1, 4]
    with pytest.raises(opregistry.Error, match=r"plugins\.declare"):
        affine(X, scale=2, shift=1)
    plugins.declare("Positives", outputs=lambda inputs, attributes: [(inputs[0][0], [-1])])
    plugins.declare("my_affine", outputs=lambda inputs, attributes: inputs, attributes=["scale", "shift"])
    assert caffe2_model(plugin.parent, 'type: "Positives"').run({"x": X})[0].tolist() == [0.25, 2, 1, 4]
    close(affine(X, shift=1, scale=2), 2 * X + 1)
    with pytest.raises(opregistry.Error, match=r"scale is 0 for a tensor of \[2, 3\]"):
        affine(X, scale=0, shift=0)


def own_relu(plugin):
    with pytest.raises(opregistry.Error, match="already an operator caffe2::Relu"):
        opregistry.load_plugin(plugin)
    close(opregistry.lookup("caffe2::Relu")(X), X.clip(0))
    opregistry.load_plugin(plugin, replace=True)
    close(opregistry.lookup("caffe2::Relu")(X), 2 * X)
    close(caffe2_model(plugin.parent, 'type: "Relu"').run({"x": X})[0], 2 * X)


def lowerings(plugin):
    assert opregistry.load_plugin(plugin) == ["caffe2::Bend", "mxnet::Custom.scaled_tanh"]
    model = mxnet_model(plugin.parent, "Custom", {"op_type": "scaled_tanh", "scale": "3"})
    like_a_built_in("Custom.scaled_tanh", {"scale": 3.0}, lambda x: 3 * x.tanh(), model)
    assert not any(node.domain for node in model.to_onnx({"x": X}).graph.node)

    def negate(g: plugins.Builder, x: plugins.Value) -> plugins.Value:
        return -x

    plugins.caffe2.op("Python.negate")(negate)
    model = caffe2_model(plugin.parent, 'type: "Python" arg { name: "token" s: "negate:3" }')
    close(model.run({"x": X})[0], -X)
    with pytest.raises(opregistry.Error, match="already an operator caffe2::Abs"):
        plugins.caffe2.op("Abs")(negate)


def on_gpu(plugin):
    import torch

    opregistry.load_plugin(plugin)
    x = torch.tensor(X, device="cuda")
    close(opregistry.lookup("triple")(x.half()), 3 * X)
    close(opregistry.lookup("plus_two")(x), X + 2)
    with pytest.raises(opregistry.Error, match="no cpu kernel"):
        opregistry.lookup("triple")(X)


def detectron(plugin):
    shared = Path(__file__).parents[3] / "shared"
    opregistry.load_plugin(plugin, replace=True)
    assert opregistry.lookup("SoftmaxFocalLoss").devices == ("cuda",)
    checker = runpy.run_path(str(shared / "check_corpus.py"))
    files = sorted(shared.glob("corpus/caffe2/kernels/SoftmaxFocalLoss*/case.json"))
    assert files
    for file in files:
        checker["check_call"](checker["Case"](file.parent, json.loads(file.read_text())), "autograd", "cuda")


def c_interface(plugin):
    library = sys.argv[3]
    load = ctypes.CDLL(library).opregistry_load_plugin
    load.restype = ctypes.c_char_p
    assert b"Cannot load" in load(b"absent.so", 0) and load(bytes(plugin), 0) is None
    close(
        in_onnxruntime(one_node_file("org.pytorch._caffe2", "SoftClip", limit=2.0), library, x=X)[0],
        2 * np.tanh(X / 2),
    )
    assert "opregistry" not in sys.modules


if __name__ == "__main__":
    if sys.argv[1] != "c_interface":
        import opregistry
        from opregistry import plugins
    globals()[sys.argv[1]](Path(sys.argv[2]))
