import errno

import numpy as np
import onnx
import onnxruntime
import pytest

import opregistry
from opregistry.backends.onnx_file import writer
from support.tiny_models import EXAMPLE, random, run_checked, sizes_of, write_classifier


@pytest.fixture
def model(tmp_path):
    return opregistry.load(write_classifier(tmp_path / "model"))


def test_the_file_keeps_legacy_names_and_tells_its_source(model):
    proto = model.to_onnx()
    assert [each.name for each in proto.graph.initializer] == ["conv_weight", "fc_weight", "fc_bias"]
    assert {"conv_output", "relu_output", "fc_output"} <= {node.output[0] for node in proto.graph.node}
    assert sizes_of(proto.graph.input[0]) == ["batch", 3, "height", "width"]
    assert sizes_of(proto.graph.output[0]) == ["batch", 6]
    assert (proto.producer_name, proto.producer_version) == ("opregistry", opregistry.__version__)
    assert {each.key: each.value for each in proto.metadata_props} == {
        "opregistry.source": "model-symbol.json, model-0000.params",
        "opregistry.source_format": "MXNet symbol, written by 1.9.1",
    }


def test_inputs_share_a_size_name_only_when_asked(model_of):
    model = model_of(
        lambda g, a, b, w: g.concat([g.Conv(a, w), g.Conv(b, w)], 0), "ab", {"w": random(2, 3, 1)}
    )
    examples = {"a": random(1, 3, 4), "b": random(2, 3, 4)}
    assert [sizes_of(each)[0] for each in model.to_onnx(examples).graph.input] == ["a_batch", "b_batch"]
    shared = model.to_onnx(shapes={"a": ["?", 3, "L"], "b": [2, 3, "L"]})
    assert [sizes_of(each) for each in shared.graph.input] == [["a_batch", 3, "L"], [2, 3, "L"]]


def test_fixed_sizes_fold_their_arithmetic_away(model_of):
    model = model_of(lambda g, x: g.slice(x, 1, 0, g.size(x, 1) // 2))
    assert len(model.to_onnx({"x": random(1, 8)}).graph.node) > 1
    proto = model.to_onnx(shapes={"x": ["N", 8]})
    assert [node.op_type for node in proto.graph.node] == ["Slice"]
    assert sizes_of(proto.graph.output[0]) == ["N", 4]


def test_a_size_that_must_be_fixed_cannot_be_named(model_of):
    model = model_of(lambda g, x: x * g.static_size(x, 1))
    with pytest.raises(opregistry.Error, match="depends on the size of axis 1 of 'x'"):
        model.to_onnx(shapes={"x": [1, "C"]})


@pytest.mark.parametrize("shapes", [{"image": [1]}, {"data": [1, 3, 0, 12]}, {"data": "N"}, {"data": [1.5]}])
def test_a_wrong_shape_names_the_input(model, shapes):
    with pytest.raises(opregistry.Error, match="'data'"):
        model.to_onnx(shapes=shapes)


def test_the_example_is_at_most_one_node_a_layer():
    proto = opregistry.load(EXAMPLE).to_onnx()
    recording = np.load(EXAMPLE / "recording.npz")
    [got] = run_checked(proto, {"data": recording["in:data"]})
    np.testing.assert_allclose(got, recording["out:0"], atol=1e-5)
    assert len(proto.graph.node) == 19  # 26 layers, less 8 that are folded, and a Flatten


def test_save_writes_what_to_onnx_gives(model, tmp_path):
    model.save(tmp_path / "saved.onnx")
    saved, expected = onnx.load(tmp_path / "saved.onnx"), model.to_onnx()
    for proto in (saved, expected):
        proto.graph.initializer.sort(key=lambda each: each.name)
    assert saved == expected


def test_weights_past_the_limit_go_to_a_second_file(model, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_MESSAGE", 5000)
    file, feeds = tmp_path / "large.onnx", {"data": random(2, 3, 12, 12)}
    model.save(file)
    assert file.stat().st_size < 5000 < (tmp_path / "large.onnx.data").stat().st_size
    onnx.checker.check_model(file, full_check=True)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(file).run(None, feeds), model.run(feeds), atol=1e-4
    )


@pytest.mark.parametrize("largest", [5000, 2**31 - 1], ids=["two files", "one file"])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), opregistry.FileError)],
)
def test_a_write_that_stops_leaves_the_old_file(model, tmp_path, monkeypatch, fault, raised, largest):
    def stop(*_):
        raise fault

    monkeypatch.setattr(writer, "LARGEST_MESSAGE", largest)
    monkeypatch.setattr(writer, "_field_start", stop)
    monkeypatch.setattr(writer, "external", stop)
    file = tmp_path / "out" / "ported.onnx"
    file.parent.mkdir()
    file.write_text("old")
    with pytest.raises(raised):
        model.save(file)
    assert [(each.name, each.read_text()) for each in file.parent.iterdir()] == [("ported.onnx", "old")]


def test_save_refuses_to_replace_the_model(model):
    with pytest.raises(opregistry.FileError, match="is an input"):
        model.save(model.files[1])
