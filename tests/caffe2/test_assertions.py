"""Assert, EnforceFinite and NanCheck stop a run, in a net and in a direct call."""

import numpy as np
import onnxruntime
import pytest
import torch

import opregistry
from support.netdefs import floats, load, net, op

X = floats(2, 3)
INFINITE = np.where(np.eye(2, 3) == 1, np.inf, X).astype(np.float32)


def routes(model):
    feeds = {"x": X}
    session = onnxruntime.InferenceSession(model.to_onnx(feeds).SerializeToString())
    module = model.to_torch(feeds)
    return (
        lambda x: model.run({"x": x})[0],
        lambda x: session.run(None, {"x": x})[0],
        lambda x: module(torch.tensor(x)),
    )


def is_small(blob):
    return [
        op("SumElements", blob, "total"),
        op("ConstantFill", "", "limit", value=99.0),
        op("LT", "total limit", "ok"),
    ]


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ([op("EnforceFinite", "x", "")], "NaN or infinite"),
        ([op("NanCheck", "x", "x")], "NaN or infinite"),
        ([*is_small("x"), op("Assert", "ok", "", error_msg='it\'s "too" large')], 'it\'s "too" large'),
        (
            [
                *is_small("x"),
                op(
                    "If",
                    "ok",
                    "",
                    then_net=net(op("Copy", "x", "t")),
                    else_net=net(op("EnforceFinite", "x", "")),
                ),
            ],
            "NaN or infinite",
        ),
    ],
)
def test_a_check_stops_the_net(tmp_path, checks, message):
    model = load(tmp_path, net(*checks, op("Tanh", "x", "y"), inputs="x", outputs="y"))
    assert model.output_names == ["y"]
    for run in routes(model):
        np.testing.assert_allclose(run(X), np.tanh(X), rtol=1e-5)
        with pytest.raises(Exception, match=message):
            run(INFINITE)


def test_a_cut_keeps_the_checks_of_what_it_computes(tmp_path):
    ops = op("Exp", "x", "a"), op("EnforceFinite", "a", ""), op("Tanh", "a", "b"), op("Tanh", "x", "c")
    predict = net(*ops, inputs="x")
    assert load(tmp_path, predict).output_names == ["b", "c"]
    assert np.isfinite(load(tmp_path, predict, outputs=["c"]).run({"x": INFINITE})).all()
    with pytest.raises(opregistry.Error, match="EnforceFinite"):
        load(tmp_path, predict, outputs=["b"]).run({"x": INFINITE})


@pytest.mark.parametrize(
    ("name", "bad"), [("Assert", X * 0), ("EnforceFinite", INFINITE), ("NanCheck", X * np.nan)]
)
def test_a_direct_call(name, bad):
    check = opregistry.lookup(f"caffe2::{name}")
    np.testing.assert_array_equal(check(X), X)
    with pytest.raises(opregistry.Error):
        check(bad)
