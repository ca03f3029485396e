"""What the reader must see in a program as a whole: assertions, complex inputs and the LoDs to ask for."""

import numpy as np
import pytest
import torch

import opregistry
from support.paddle_files import op, program_desc

VECTOR, FLAG = ("float32", [-1]), ("bool", [1])
DOUBLED = op("scale", X="x", Out="y", scale=2.0)
YES, NO, X = np.array([True]), np.array([False]), np.float32([1, 2])


def load(folder, *arguments, era="2.6", **options):
    return opregistry.load(program_desc(folder, *arguments, **options), era=era)


@pytest.fixture(params=["run", "torch"])
def run(request):
    def in_torch(model, **feeds):
        return model.to_torch(feeds)(*(torch.tensor(feeds[name]) for name in model.input_names))

    return in_torch if request.param == "torch" else lambda model, **feeds: model.run(feeds)[0]


def test_an_assertion_stops_the_run(tmp_path, run):
    model = load(
        tmp_path, [op("assert", Cond="ok", Data="x", summarize=3), DOUBLED], {"x": VECTOR, "ok": FLAG}
    )
    assert model.output_names == ["y"]
    assert run(model, x=X, ok=YES).tolist() == [2, 4]
    with pytest.raises(opregistry.Error, match="an assertion failed"):
        run(model, x=X, ok=NO)


@pytest.mark.parametrize(
    "condition",
    [op("logical_not", X="enter", Out="ok"), op("fill_constant", Out="ok", shape=[1], dtype=0, value=0.0)],
    ids=["computed", "constant"],
)
def test_an_assertion_counts_only_in_a_branch_that_runs(tmp_path, run, condition):
    ops = [op("conditional_block", Cond="enter", sub_block=1, is_scalar_condition=True), DOUBLED]
    model = load(tmp_path, ops, {"x": VECTOR, "enter": FLAG}, inner=[[condition, op("assert", Cond="ok")]])
    assert run(model, x=X, enter=NO).tolist() == [2, 4]
    with pytest.raises(opregistry.Error, match="an assertion failed"):
        run(model, x=X, enter=YES)


def test_an_assertion_stops_a_loop_that_would_not_end(tmp_path):
    body = [op("scale", X="x", Out="x", scale=2.0), op("less_than", X="x", Y="most", Out="ok")]
    ops = [op("while", Condition="go", sub_block=1), DOUBLED]
    inputs = {"x": ("float32", [1]), "most": ("float32", [1]), "go": FLAG}
    model = load(tmp_path, ops, inputs, inner=[[*body, op("assert", Cond="ok")]])
    feeds = {"x": X[:1], "most": np.float32([9])}
    assert model.run(feeds | {"go": NO})[0].tolist() == [2]
    with pytest.raises(opregistry.Error, match="an assertion failed"):
        model.run(feeds | {"go": YES})


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype("float32")


Z, W = np.array([[1 + 2j, -0.5j], [3, 1 - 1j]]), np.array([[2 - 1j, 1j], [1e25 + 1e25j, -4]])


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (op("elementwise_mul", X="z", Y="w", Out="y"), pairs(Z * W)),
        (op("elementwise_div", X="z", Y="w", Out="y"), pairs(Z / W)),
        (op("dot", X="z", Y="z", Out="y"), pairs((Z * Z).sum(1))),
        (op("kron", X="z", Y="z", Out="y"), pairs(np.kron(Z, Z))),
        (op("exp", X="z", Out="y"), pairs(np.exp(Z))),
        *(
            (op(name, X="z", Out="y"), pairs(getattr(np, name)(Z)))
            for name in ("expm1", "log", "sqrt", "square", "reciprocal", "sin", "cos", "tan", "sinh", "cosh")
        ),
        (op("tanh", X="w", Out="y"), pairs(np.tanh(W))),
        (op("sqrt", X="w", Out="y"), pairs(np.sqrt(W))),
        (op("silu", X="z", Out="y"), pairs(Z / (1 + np.exp(-Z)))),
        (op("elementwise_pow", X="z", Y="z", Out="y"), pairs(Z**Z)),
        (op("fill_any_like", X="z", Out="y", value=2.0), pairs(Z * 0 + 2)),
        (op("fill_constant", Out="y", shape=[2], value=3.0, dtype=23), pairs(np.full(2, 3 + 0j))),
        (
            op("pad", X="z", Out="y", paddings=[0, 1, 1, 0], pad_value=2.0),
            pairs(np.pad(Z, [(0, 1), (1, 0)], constant_values=2)),
        ),
        (
            op("set_value", Input="z", ValueTensor="w", Out="y", axes=[0], starts=[0], ends=[2], steps=[1]),
            pairs(W),
        ),
        (op("conj", X="z", Out="y"), pairs(Z.conj())),
        (op("tril_triu", X="z", Out="y", lower=True, diagonal=0), pairs(np.tril(Z))),
        (op("cumsum", X="z", Out="y", axis=-1), pairs(Z.cumsum(1))),
        (op("index_select", X="z", Index="i", Out="y", dim=1), pairs(Z[:, [1, 1, 0]])),
        (op("abs", X="z", Out="y"), np.abs(Z)),
        (op("size", Input="z", Out="y"), np.array(4)),
    ],
    ids=lambda each: each["type"] if isinstance(each, dict) else "",
)
def test_a_complex_input_is_fed_as_pairs(tmp_path, operator, expected):
    model = load(tmp_path, [operator], dict.fromkeys("zw", ("complex64", [-1, 2])) | {"i": ("int64", [3])})
    [y] = model.run({"z": pairs(Z), "w": pairs(W), "i": np.int64([1, 1, 0])})
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, rtol=1e-5)


def test_the_angle_of_a_real_frequency_or_of_silence_is_not_left_to_rounding(tmp_path, run):
    transform = op("fft_r2c", X="x", Out="z", axes=[1], normalization="backward", forward=True, onesided=True)
    model = load(tmp_path, [transform, op("angle", X="z", Out="y")], {"x": ("float32", [-1, 12])})
    x = np.random.default_rng(0).normal(size=(16, 12)).astype("f")
    x[0] = 0
    np.testing.assert_allclose(run(model, x=x), np.angle(np.fft.rfft(x) + 0), atol=1e-5)


def test_a_real_function_refuses_a_complex_input(tmp_path):
    model = load(tmp_path, [op("asin", X="z", Out="y")], {"z": ("complex64", [-1, 2])})
    with pytest.raises(opregistry.UnsupportedError, match="does not take complex"):
        model.run({"z": pairs(Z)})


def test_proposals_that_are_fed_stay_with_their_images(tmp_path):
    collect = op(
        "collect_fpn_proposals", MultiLevelRois="r", MultiLevelScores="s", FpnRois="y", post_nms_topN=3
    )
    model = load(tmp_path, [collect], {"r": ("float32", [-1, 4], 1), "s": ("float32", [-1, 1], 1)}, era="1.8")
    feeds = {
        "r": np.arange(4, dtype="float32").repeat(4).reshape(4, 4),
        "s": np.float32([[2], [1], [3], [4]]),
    }
    rois, lengths = model.run(feeds | dict.fromkeys(["r.lengths", "s.lengths"], np.int64([2, 2])))
    assert (rois[:, 0].tolist(), lengths.tolist()) == ([0, 3, 2], [1, 2])


def test_several_new_axes_may_be_fed(tmp_path, run):
    ops = [op("unsqueeze2", X="x", AxesTensor="axes", Out="y")]
    model = load(tmp_path, ops, {"x": ("float32", [-1, 3]), "axes": ("int32", [3])})
    x = np.ones((2, 3), "float32")
    assert run(model, x=x, axes=np.int32([1, 3, 0])).shape == (1, 2, 1, 3, 1)
    assert run(model, x=x, axes=np.int32([-1, -1, -4])).shape == (2, 1, 3, 1, 1)
    with pytest.raises(opregistry.Error, match="an axis is out of range"):
        run(model, x=x, axes=np.int32([3, 0, 0]))
