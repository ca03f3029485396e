"""Standard nodes of every opset reach the builder's with their meaning intact."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import opregistry
from support.onnx_files import assert_same, check_every_route, loaded, normal, one_node, parse, stock

X = normal(2, 3, 3, 3)
C = normal(3)
PER_CHANNEL = C[:, None, None]
T = torch.tensor(X)


def f32(*numbers):
    return np.array(numbers, np.float32)


EARLY = {
    "axis": ("Add", 1, [X, C], {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]}, X + PER_CHANNEL),
    "axis with ones": ("Mul", 6, [X, C[:, None]], {"broadcast": 1, "axis": 3}, X * C),
    "no axis": ("Sub", 6, [X, C], {"broadcast": 1}, X - C),
    "comparison": ("Less", 1, [X, C], {"broadcast": 1, "axis": 2}, C[:, None] > X),
    "slope": ("PRelu", 6, [X, [C]], {}, np.where(X < 0, X * PER_CHANNEL, X)),
    "flattening": (
        "Gemm",
        3,
        [X, [normal(27, 3)], [C]],
        {"broadcast": 1},
        X.reshape(2, 27) @ normal(27, 3) + C,
    ),
    "shape": ("Reshape", 4, [X], {"shape": [0, -1]}, X.reshape(2, 27)),
    "channels": ("Concat", 3, [X, X], {}, np.concatenate([X, X], 1)),
    "type name": ("Cast", 6, [X], {"to": "DOUBLE"}, X.astype(np.float64)),
    "paddings": ("Pad", 1, [C], {"paddings": [1, 2], "value": 4.0}, np.pad(C, (1, 2), constant_values=4)),
    "scales": ("Upsample", 6, [X], {"height_scale": 2.0, "width_scale": 1.0}, X.repeat(2, 2)),
    "one axis": ("Tile", 1, [X, [np.float32(2)], [np.float32(1)]], {}, np.tile(X, (1, 2, 1, 1))),
    "constants": ("Selu", 1, [X], {}, 1.0507 * F.elu(T, 1.6732)),
    "training flag": ("Dropout", 6, [X], {"is_test": 1, "ratio": 0.3}, X),
    "two pads": (
        "MaxPool",
        1,
        [X],
        {"kernel_shape": [3, 3], "pads": [1, 1], "dilations": [1, 1]},
        F.max_pool2d(T, 3, 1, 1),
    ),
    "is_test": (
        "InstanceNormalization",
        1,
        [X, [C], [C]],
        {"is_test": 1, "spatial": 1},
        F.instance_norm(T) * torch.tensor(PER_CHANNEL) + torch.tensor(PER_CHANNEL),
    ),
}


@pytest.mark.parametrize("case", EARLY)
def test_opsets_before_7(case, tmp_path):
    op_type, opset, inputs, attributes, expected = EARLY[case]
    repairs = check_every_route(*one_node(op_type, opset, inputs, **attributes), expected, tmp_path)
    assert repairs[0] == f"Opset {opset} was upgraded to 17."


ROIS = f32([0, 0, 2, 1.5], [0.5, 0.2, 2, 2])
POSITIVE = np.abs(normal(3, 3, 3)) + 0.1
GRID = normal(2, 2, 2, 2)

# Stock onnxruntime runs these, so it is the reference.
VALID = [
    ("Softmax", 11, [X], 1, {}),
    ("LogSoftmax", 9, [X], 1, {"axis": 2}),
    ("Hardmax", 11, [X], 1, {"axis": 0}),
    ("Clip", 9, [X], 1, {"max": 0.5}),
    ("Slice", 9, [X], 1, {"starts": [1, 0], "ends": [2, -1]}),
    ("TopK", 9, [X], 2, {"k": 2, "axis": 1}),
    ("Pad", 10, [X], 1, {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    ("Split", 11, [X], 2, {"axis": 1, "split": [1, 2]}),
    ("Squeeze", 11, [X[:1]], 1, {}),
    ("Unsqueeze", 11, [X], 1, {"axes": [-1, 0]}),
    ("ReduceSum", 11, [X], 1, {"axes": [1], "keepdims": 0}),
    ("Upsample", 7, [X], 1, {"scales": [1.0, 1.0, 1.5, 2.0], "mode": "linear"}),
    ("Upsample", 9, [X, [f32(1, 1, 2.5, 2)]], 1, {}),
    ("Resize", 10, [normal(1, 1, 7, 4), [f32(1, 1, 0.6, 1.5)]], 1, {}),
    ("Resize", 11, [X, [f32()], [f32()], [np.array([2, 3, 5, 4])]], 1, {"mode": "linear"}),
    ("Scatter", 9, [C, [np.array([2, 0])], f32(7, 8)], 1, {}),
    ("RoiAlign", 10, [X, ROIS, np.array([1, 0])], 1, {"output_height": 2, "sampling_ratio": 2}),
    ("BatchNormalization", 7, [X, [POSITIVE], [POSITIVE], [POSITIVE], [POSITIVE]], 1, {"spatial": 0}),
    ("ReduceMean", 18, [X, [np.array([-1, 1])]], 1, {}),
    ("ReduceMax", 20, [X], 1, {"keepdims": 0}),
    ("Split", 18, [normal(7)], 3, {"num_outputs": 3}),
    ("Pad", 19, [X, [np.array([1, 0, 2, 1])], None, [np.array([-1, 1])]], 1, {}),
    ("GridSample", 20, [X, GRID], 1, {}),
    ("Gelu", 20, [X], 1, {"approximate": "tanh"}),
    ("Mish", 18, [X], 1, {}),
    ("GroupNormalization", 21, [X, [C], [C]], 1, {"num_groups": 3}),
    ("RMSNormalization", 23, [X, [C]], 1, {}),
    ("Cast", 21, [X], 1, {"to": 6, "saturate": 1}),
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "outputs", "attributes"), VALID)
def test_later_opsets(op_type, opset, inputs, outputs, attributes, tmp_path):
    model, feeds = one_node(op_type, opset, inputs, outputs, **attributes)
    expected = stock(model, feeds)
    # A removed operator that changes nothing sends the whole file through the builder.
    model.graph.node[0].input[0] = "same"
    model.graph.node.insert(0, onnx.helper.make_node("Scale", ["x0"], ["same"], domain="opregistry.onnx"))
    assert check_every_route(model, feeds, expected, tmp_path)


def test_a_newer_opset_is_kept_and_the_lowerings_follow_it(tmp_path):
    model = parse(
        """g (float[N, 4] x) => (float[N, 4] y) {
            normal = opregistry.onnx.MeanVarianceNormalization <across_channels = 1> (x)
            y = Mish (normal)
        }""",
        20,
    )
    x = normal(3, 4)
    check_every_route(model, {"x": x}, F.mish(torch.tensor((x - x.mean()) / x.std())), tmp_path)
    ported = loaded(model, tmp_path).to_onnx()
    assert (ported.opset_import[0].version, ported.graph.node[-1].op_type) == (20, "Mish")


def test_what_opset_17_cannot_say_is_refused_for_torch_by_name(tmp_path):
    model, feeds = one_node("Resize", 18, [X, None, [f32(1, 1, 0.5, 0.5)]], mode="linear", antialias=1)
    with pytest.raises(opregistry.UnsupportedError, match="Resize: attribute antialias=1"):
        loaded(model, tmp_path).to_torch(feeds)


def test_no_opset_untyped_attributes_and_stale_shapes(tmp_path):
    model = parse(
        """g (float[2, 3, 3, 3] x, float[3] b) => (float[2, 3, 3, 3] y) <float[9] sum> {
            y = LeakyRelu <alpha = 0.5> (sum)
            sum = Add <broadcast = 1, axis = 1> (x, b)
        }""",
        None,
        {"b": C},
    )
    for node in model.graph.node:
        for attribute in node.attribute:
            attribute.ClearField("type")
    repairs = check_every_route(model, {"x": X}, F.leaky_relu(torch.tensor(X + PER_CHANNEL), 0.5), tmp_path)
    assert "names no opset" in repairs[1] and "no type" in repairs[0]


def test_a_recurrent_layer_with_no_direction_axis(tmp_path):
    layer, x = torch.nn.RNN(3, 4, bias=False, nonlinearity="relu"), normal(5, 2, 3)
    weights = [[weight.detach().numpy()] for weight in layer.parameters()]
    model, feeds = one_node(
        "RNN", 6, [x, *weights], 2, hidden_size=4, activations=["relu"], output_sequence=1
    )
    check_every_route(model, feeds, layer(torch.tensor(x)), tmp_path)


def test_weights_train_and_settings_do_not(tmp_path):
    model = parse(
        """g (float[N, 3, 3, 3] x) => (float[N, 3, 6, 6] y) {
            normal = BatchNormalization (x, gamma, beta, mean, variance)
            y = Upsample (normal, scales)
        }""",
        9,
        {"gamma": C, "beta": C, "mean": C, "variance": C * C, "scales": f32(1, 1, 2, 2)},
    )
    module = loaded(model, tmp_path).to_torch().train()
    module(T).square().sum().backward()
    assert [parameter.grad is not None for parameter in module.parameters()] == [True, True]
    assert_same(module(T).mean((0, 2, 3)), C)


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "message"),
    [
        ("Relu", 6, [X], {"slope": 1}, "no attribute slope at opset 6"),
        ("Concat", 6, [X], {"axis": "C"}, "axis must be of type int"),
        ("Add", 6, [X], {}, "cannot take 1 inputs"),
        ("Slice", 6, [X], {"ends": [1]}, "starts is required"),
        ("Cast", 1, [X], {"to": "WORD"}, "'WORD', which is no type"),
        ("Add", 6, [X, normal(3, 3)], {"broadcast": 1, "axis": 3}, "does not fit"),
    ],
)
def test_a_bad_node_is_named(op_type, opset, inputs, attributes, message):
    model, _ = one_node(op_type, opset, inputs, **attributes)
    with pytest.raises(opregistry.Error, match=f"{op_type}: .*{message}.*node 'y0'"):
        opregistry.InferenceSession(model.SerializeToString())
