"""A small file cannot ask for much."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.io import limits
from support import model_files, netdefs, onnx_files
from support.mxnet_files import Symbol

HUGE = 10**12
IMAGE = np.ones((1, 2, 3, 3), np.float32)


def assert_refused(path, feeds):
    for use in (opregistry.Model.run, opregistry.Model.to_onnx, opregistry.Model.to_torch):
        with pytest.raises(opregistry.Error, match="limit"):
            use(opregistry.load(path), feeds)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("_ones", 0, {"shape": (10**6, 10**6)}),
        ("_arange", 0, {"start": 0, "stop": HUGE}),
        ("tile", 1, {"reps": (10**6, 10**6)}),
        ("repeat", 1, {"repeats": HUGE, "axis": 0}),
        ("one_hot", 1, {"depth": HUGE}),
        ("Pad", 1, {"mode": "constant", "pad_width": (0, 0, 0, 0, 0, 10**6, 0, 10**6)}),
        ("UpSampling", 1, {"scale": 10**6, "sample_type": "nearest", "num_args": 1}),
        ("_npi_dsplit", 1, {"sections": HUGE}),
        ("Reshape", 1, {"shape": (1,) * 99 + (-1,)}),
    ],
)
def test_a_huge_tensor_in_mxnet(tmp_path, op, inputs, attributes):
    symbol = Symbol()
    head = symbol.op(op, *[symbol.var("data") for _ in range(inputs)], **attributes)
    assert_refused(symbol.save(tmp_path, head), {"data": IMAGE} if inputs else {})


@pytest.mark.parametrize(
    "op",
    [netdefs.op("ConstantFill", "", "y", shape=[HUGE]), netdefs.op("Tile", "x", "y", tiles=HUGE, axis=0)],
    ids=lambda op: op.type,
)
def test_a_huge_tensor_in_caffe2(tmp_path, op):
    predict = netdefs.net(op, netdefs.op("Add", "x y", "z"), outputs="z")
    assert_refused(netdefs.write(tmp_path / "predict_net.pb", predict), {"x": IMAGE})


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("ConstantOfShape", [[np.array([HUGE])]]),
        ("Range", [[np.int64(0)], [np.int64(HUGE)], [np.int64(1)]]),
        ("Tile", [IMAGE, [np.array([1, 1, 10**6, 10**6])]]),
    ],
)
def test_a_huge_tensor_in_a_valid_onnx_file(tmp_path, op, inputs):
    model, feeds = onnx_files.one_node(op, 13, inputs)
    with pytest.raises(opregistry.Error, match="limit"):
        onnx_files.loaded(model, tmp_path).run(feeds)


def test_a_size_past_64_bits():
    x, ranks = np.ones((1, 4), np.float32), [HUGE] * 3
    with pytest.raises(opregistry.Error, match="64 bits"):
        opregistry.lookup("caffe2::TT")(x, x[0], x[0], inp_sizes=[2, 2], out_sizes=[2, 2], tt_ranks=ranks)


@pytest.mark.parametrize("start_axis", [-HUGE, -1, 4])
def test_a_mask_that_starts_outside_the_data(start_axis):
    fill = opregistry.lookup("mxnet::_npi_boolean_mask_assign_scalar")
    with pytest.raises(opregistry.Error, match="does not fit"):
        fill(IMAGE, np.ones(3, bool), value=0.0, start_axis=start_axis)


def test_the_fills_of_an_init_net_count_together(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_FILLED_ELEMENTS", 250)
    fills = [netdefs.op("ConstantFill", "", name, shape=[100], value=1.0) for name in "abc"]
    assert list(opregistry.load_weights(netdefs.write(tmp_path / "init_net.pb", netdefs.net(*fills)))) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("write", model_files.WRITERS)
def test_too_many_nodes(tmp_path, monkeypatch, write):
    graph, _ = write(tmp_path, model_files.WEIGHTS)
    monkeypatch.setattr(limits, "MOST_NODES", 1)
    with pytest.raises(opregistry.FileError, match=f"{graph.name}.* nodes, and the limit is 1"):
        opregistry.load(graph)


@pytest.mark.parametrize(("levels", "cause"), [(30, "nodes, and the limit"), (0, "nest too deeply")])
def test_onnx_functions_that_multiply_or_call_themselves(tmp_path, levels, cause):
    model = onnx_files.parse("g (float[1] x) => (float[1] y) { y = my.f0 (x) }", 13, my=1)
    for level in range(levels + 1):
        callee = f"my.f{level + 1}" if level < levels else "Relu" if levels else "my.f0"
        text = '<domain: "my", opset_import: ["": 13, "my": 1]> '
        text += f"f{level} (x) => (y) {{ t = {callee} (x) y = {callee} (t) }}"
        model.functions.append(onnx.parser.parse_function(text))
    with pytest.raises(opregistry.FileError, match=f"model.onnx.*{cause}"):
        onnx_files.loaded(model, tmp_path)


def test_deep_branches_take_no_exponential_time(tmp_path):
    body = "y0 = Neg (x)"
    for level in range(28):
        otherwise = f"e () => (float[1] e{level}) {{ e{level} = Abs (x) }}"
        then = f"t () => (float[1] y{level}) {{ {body} }}"
        body = f"y{level + 1} = If (c) <then_branch = {then}, else_branch = {otherwise}>"
    model = onnx_files.parse(f"g (float[1] x, bool c) => (float[1] y28) {{ {body} }}", 13)
    assert onnx_files.loaded(model, tmp_path, outputs=["y28"]).input_names == ["x", "c"]


def test_the_page_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", page)}
    assert stated == {value for name, value in vars(limits).items() if name.startswith("MOST_")}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("mxnet::_contrib_AdaptiveAvgPooling2D", 1, {"output_size": HUGE}),
        ("caffe2::EQ", 2, {"broadcast": 1, "axis": HUGE}),
        ("paddle::maxout", 1, {"groups": HUGE}),
        ("paddle::max_pool2d_with_index", 1, {"kernel_size": [HUGE, HUGE]}),
        ("paddle.fluid::im2sequence", 1, {"kernels": [HUGE, HUGE]}),
    ],
)
def test_an_attribute_that_would_be_spelled_out(name, inputs, attributes):
    with pytest.raises(opregistry.Error, match="limit"):
        opregistry.lookup(name)(*[IMAGE] * inputs, **attributes)
