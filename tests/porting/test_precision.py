import numpy as np
import onnx
import pytest
from PIL import Image

import opregistry
from opregistry.api.norm_error import error_in_norm
from opregistry.cli import main
from support.tiny_models import EXAMPLE, random, run_checked, write_mxnet


def layers(g, x, first, second, third):
    return g.Conv(g.Relu(g.Conv(g.Relu(g.Conv(x, first)), second)), third)


def network(model_of):
    shapes = {"first": (48, 3, 3, 3), "second": (48, 48, 3, 3), "third": (8, 48, 1, 1)}
    return model_of(
        layers, weights={name: random(*shape) * np.float32(0.1) for name, shape in shapes.items()}
    )


def stored_types(proto):
    return {each.name: onnx.numpy_helper.to_array(each).dtype.name for each in proto.graph.initializer}


def error_of(model, proto, feeds):
    [got], [expected] = run_checked(proto, feeds), model.run(feeds)
    assert got.dtype == expected.dtype
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


IMAGE = {"x": random(2, 3, 10, 10)}


def test_float16_halves_the_file(model_of):
    model = network(model_of)
    half = model.to_onnx(IMAGE, precision="float16")
    assert half.ByteSize() < 0.55 * model.to_onnx(IMAGE).ByteSize()
    assert 0 < error_of(model, half, IMAGE) < 2e-3


@pytest.mark.parametrize("factor", [1e5, 1e-6])
def test_activations_beyond_float16_stay_float32(model_of, tmp_path, factor):
    model, feeds = network(model_of), {"x": IMAGE["x"] * np.float32(factor)}
    port = model.save(tmp_path / "half.onnx", feeds, precision="float16")
    assert port.kept_in_float == ["layer"]
    assert error_of(model, onnx.load(port.files[0]), feeds) < 1e-5


def test_an_engine_keeps_them_in_float32_too(model_of):
    model, feeds = network(model_of), {"x": IMAGE["x"] * np.float32(1e5)}
    engine = model.compile(feeds, precision="float16", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(engine.run(feeds)[0], model.run(feeds)[0], rtol=1e-3, atol=1)


def test_embeddings_are_stored_in_half_and_anchors_are_not(model_of):
    def build(g, x, table, anchors):
        return g.concat([g.Gather(table, x), g.Gather(anchors, x)], 1)

    model = model_of(build, weights={"table": random(50, 32), "anchors": random(50, 4) * 900})
    feeds = {"x": np.array([3, 49])}
    proto = model.to_onnx(feeds, precision="float16")
    assert stored_types(proto) == {"table": "float16", "anchors": "float32"}
    assert error_of(model, proto, feeds) < 1e-5


@pytest.mark.parametrize("static", [False, True])
def test_int8_has_a_scale_for_each_channel(model_of, static):
    model = network(model_of)
    proto = model.to_onnx(precision="int8", calibration=iter([IMAGE, {"x": -IMAGE["x"]}]), static=static)
    assert proto.ByteSize() < 0.35 * model.to_onnx(IMAGE).ByteSize()
    assert 0 < error_of(model, proto, IMAGE) < 0.06
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    restoring = [node for node in proto.graph.node if node.op_type == "DequantizeLinear"]
    assert sorted(stored[node.input[1]].size for node in restoring if node.input[0] in stored) == [8, 48, 48]
    assert proto.graph.node[-1].op_type == "Conv"
    assert static == (not any(stored[node.input[2]].any() for node in restoring))


def test_the_layer_that_int8_would_ruin_stays_float32(tmp_path):
    def dense(name, source):
        return "FullyConnected", name, [source, f"{name}_weight"], {"num_hidden": 64, "no_bias": True}

    # One input is a thousand times the others, and the first layer ignores it.
    x, weights = random(16, 8), {"a_weight": random(64, 8)}
    x[:, 0], weights["a_weight"][:, 0] = 1000, 0
    weights |= {f"{name}_weight": random(64, 64) for name in "bcd"}
    chain = [dense(name, source) for name, source in zip("abcd", ["data", *"abc"], strict=True)]
    model = opregistry.load(write_mxnet(tmp_path, chain, weights))
    port = model.save(tmp_path / "int8.onnx", precision="int8", calibration=[{"data": x}])
    assert (port.kept_in_float, sorted(port.layer_errors)) == (["a"], ["b", "c", "d"])
    assert port.check().passed


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_the_check_can_fail(model_of, tmp_path, precision):
    calibration = [IMAGE] if precision == "int8" else None
    port = network(model_of).save(
        tmp_path / "small.onnx", IMAGE, precision=precision, calibration=calibration
    )
    assert port.check().passed
    assert not port.check(rtol=1e-6).passed


def test_a_calibration_unlike_the_input_fails_the_check(model_of, tmp_path):
    faint = [{"x": IMAGE["x"] / 20}]
    found = network(model_of).save(tmp_path / "int8.onnx", IMAGE, precision="int8", calibration=faint).check()
    assert not found.passed and "15% is allowed" in found.text


def test_detections_may_change_places_but_not_values():
    boxes = np.abs(random(20, 4)) * 100
    assert error_in_norm(boxes[:0:-1], boxes, is_ranked=True) < 1e-6
    assert error_in_norm(boxes[::-1], boxes) > 0.5
    assert error_in_norm(boxes * 1.1, boxes, is_ranked=True) > 0.05
    assert error_in_norm(boxes[:5], boxes, is_ranked=True) > 0.05


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"precision": "int4"}, "one of float32, float16, int8"),
        ({"precision": "int8"}, "needs calibration"),
        ({"calibration": [IMAGE]}, "no other takes it"),
        ({"precision": "int8", "calibration": []}, "holds no feeds"),
        ({"precision": "int8", "calibration": "folder"}, "list of feeds"),
        ({"precision": "int8", "calibration": [{"x": IMAGE["x"] * np.nan}]}, "sample 0 .* NaN"),
        ({"precision": "int8", "calibration": [IMAGE, {"x": random(1, 5, 9, 9)}]}, "not take sample 1"),
        ({"precision": "int8", "calibration": [IMAGE], "opset": 12}, "needs opset 13"),
    ],
)
def test_bad_arguments(model_of, arguments, reason):
    with pytest.raises(opregistry.Error, match=reason):
        network(model_of).to_onnx(IMAGE, **arguments)


def test_a_folder_of_images_calibrates(tmp_path, capsys):
    for index in range(3):
        pixels = np.random.default_rng(index).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    options = ["--precision", "int8", "--calibration", tmp_path, "--scale", "1/255", "--static"]
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, ["port", EXAMPLE, "-o", tmp_path / "int8.onnx", *options])))
    printed = capsys.readouterr().out
    for words in "3 samples", "cause the most error", "Check passed: the error against float32 is":
        assert words in printed
