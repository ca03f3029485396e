"""Quantised nets. The recordings of the differential tool hold each operator's own rounding."""

import numpy as np
import pytest

import opregistry
from opregistry.errors import UnsupportedError
from support.netdefs import fills, floats, load, net, op


def given(name, array, scale, zero=0):
    is_codes = array.dtype == np.uint8
    kind, values = (
        ("Int8GivenTensorFill", array.tobytes()) if is_codes else ("Int8GivenIntTensorFill", array.tolist())
    )
    return op(kind, "", name, shape=array.shape, values=values, Y_scale=scale, Y_zero_point=zero)


def dense(**changes):
    ops = (
        op("Int8Quantize", "x", "q", Y_scale=0.5, Y_zero_point=100),
        op("Int8FC", "q w b", "q", **{"Y_scale": 0.5, "Y_zero_point": 30} | changes),
        op("Int8Relu", "q", "q", Y_scale=0.5, Y_zero_point=30),
        op("Int8Dequantize", "q", "y"),
    )
    init = [given("w", np.uint8([[129, 130], [126, 128]]), 0.5, 128), given("b", np.int32([5, 0]), 0.25)]
    return net(*ops, outputs="y"), init


@pytest.mark.parametrize(("engine", "tie"), [("", 1.5), ("DNNLOWP", 1.0)])
def test_scales_travel_with_blobs_and_each_engine_breaks_a_tie_its_own_way(tmp_path, engine, tie):
    [y] = load(tmp_path, *dense(engine=engine)).run({"x": np.float32([[1.1, -0.5], [-2, 600]])})
    np.testing.assert_array_equal(y, [[tie, 0], [78, 2]])


def test_an_engine_with_wider_codes_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="engine=DNNLOWP_16"):
        load(tmp_path, *dense(engine="DNNLOWP_16")).run({"x": floats(1, 2)})


def test_the_engine_with_narrow_sums_gets_exact_ones_and_a_note(tmp_path):
    model = load(tmp_path, *dense(engine="DNNLOWP_ACC16", nbits_in_non_outlier=7))
    np.testing.assert_array_equal(model.run({"x": np.float32([[1.1, -0.5]])})[0], [[1, 0]])
    assert "saturated" in model.notes[0]


def test_an_argument_of_the_server_engine_is_never_dropped(tmp_path):
    with pytest.raises(UnsupportedError, match="activation_precision"):
        load(tmp_path, *dense(engine="DNNLOWP", activation_precision=7)).run({"x": floats(1, 2)})


@pytest.mark.parametrize(("depth", "kind"), [(8, "Conv"), (600, "ConvInteger")])
def test_sums_are_in_float32_only_where_that_is_exact(tmp_path, depth, kind):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(200, 256, (1, 4, 4, depth)), rng.integers(200, 256, (3, 1, 1, depth))
    sums = x @ weight.reshape(3, depth).T
    bias = -sums[0, 0, 0].astype(np.int32)
    ops = (
        op("Int8Quantize", "x", "q", Y_scale=1.0),
        op("Int8Conv", "q w b", "y", kernel=1, order="NHWC", Y_scale=1024.0, Y_zero_point=128),
    )
    model = load(
        tmp_path, net(*ops, outputs="y"), [given("w", weight.astype(np.uint8), 1.0), given("b", bias, 1.0)]
    )
    feeds = {"x": x.astype(np.float32)}
    # The product is first rounded to 2 ** -9 of a step, upwards on a tie, and then away from 0.
    fine = (sums + bias + 1) // 2
    np.testing.assert_array_equal(
        model.run(feeds)[0], np.clip(np.sign(fine) * ((abs(fine) + 256) // 512) + 128, 0, 255)
    )
    assert kind in [node.op_type for node in model.to_onnx(feeds).graph.node]


@pytest.mark.parametrize("parts", [0, 1])
def test_packed_weights_give_what_plain_ones_do(tmp_path, parts):
    server = {"engine": "DNNLOWP"}
    window = {"kernel": 3, "group": 2, "order": "NHWC", "quantize_groupwise": parts} | server
    weights = fills(w=floats(4, 3, 3, 2), b=floats(4), v=floats(3, 16), c=floats(3))
    packing = [
        op("Int8ConvPackWeight", "w b", "packed_w", in_scale=0.02, **window),
        op("Int8FCPackWeight", "v", "packed_v", quantize_channelwise=parts, **server),
    ]

    def result(conv_inputs, fc_inputs):
        ops = (
            op("Quantize", "x", "q", Y_scale=0.02, Y_zero_point=128, **server),
            op("ConvRelu", conv_inputs, "q", Y_scale=0.1, Y_zero_point=100, **window),
            op("FC", fc_inputs, "q", quantize_channelwise=parts, Y_scale=0.5, Y_zero_point=128, **server),
            op("Dequantize", "q", "y", **server),
        )
        return load(tmp_path, net(*ops, outputs="y"), weights + packing).run({"x": x})[0]

    x = floats(2, 4, 4, 4).clip(-2.5, 2.5)
    plain = result("q w b", "q v c")
    np.testing.assert_array_equal(result("q packed_w packed_w", "q packed_v c"), plain)
    hidden = opregistry.lookup("caffe2::ConvRelu")(
        x, floats(4, 3, 3, 2), floats(4), kernel=3, group=2, order="NHWC"
    )
    np.testing.assert_allclose(plain, hidden.reshape(2, -1) @ floats(3, 16).T + floats(3), atol=0.6)
