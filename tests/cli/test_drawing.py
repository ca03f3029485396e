"""`--draw` and `-i FOLDER`."""

import io
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.cli import main
from support.command_line import command
from support.tiny_models import EXAMPLE, write_mxnet

Image = pytest.importorskip("PIL.Image")

# The picture is 200 high and 100 wide, and is fed at 50 by 50. A box is given in both.
BOX, FED_BOX = [20, 80, 80, 160], [10, 20, 40, 40]
WEAK = [1, 1, 9, 9]


def drawn(outputs, *other_inputs):
    """What was said, and which pixels of a black picture changed."""
    Image.new("RGB", (100, 200)).save("black.png")
    layers = [("relu", f"{name}_relu", [name], {}) for name in ("data", *other_inputs)]
    model = opregistry.load(write_mxnet(Path("any"), layers, {}, [layer[1] for layer in layers]))
    arrays = [each if isinstance(each, np.ndarray) else np.float32(each) for each in outputs]
    said = model.draw(model.input_reader(size=50).read("black.png"), "drawn.png", arrays, class_names="ab猫")
    return said, np.asarray(Image.open("drawn.png")).any(-1)


def extent(changed):
    rows, columns = changed.nonzero()
    return [columns.min(), rows.min(), columns.max(), rows.max()]


@pytest.mark.parametrize(
    ("outputs", "other_inputs"),
    [
        ([[[2, 0.9, *BOX], [1, 0.1, *WEAK]], np.int32([2])], ["im_size"]),
        ([[[[2, 0.9, 0.2, 0.4, 0.8, 0.8], [-1] * 6]]], []),
        ([[[[[0, 2, 0.9, 0.2, 0.4, 0.8, 0.8]]]]], []),
        ([[[[*FED_BOX, 0.9, 2]]]], []),
        ([[[0, *FED_BOX, 2, 0.9]]], []),
        ([[[[2], [-1]]], [[[0.9], [-1]]], [[FED_BOX, [-1] * 4]]], []),
        ([[FED_BOX], [0], [1]], []),
        ([np.int32([[1]]), [[FED_BOX, [0] * 4]], [[0.9, 0]], np.int32([[1, 0]])], []),
        ([[[[*FED_BOX, 0.9]]], np.int64([[2]])], []),
    ],
    ids=["Paddle", "SSD", "DetectionOutput", "YOLO", "YOLOv7", "GluonCV", "Caffe2", "TensorRT", "mmdeploy"],
)
def test_a_box_lands_on_the_original_picture(outputs, other_inputs):
    said, changed = drawn(outputs, *other_inputs)
    assert (said, extent(changed), changed[140, 50]) == ("1 box", BOX, False)


def test_a_mask_for_each_class_fills_its_part_of_the_box():
    masks = np.zeros((1, 3, 8, 8), np.float32)
    masks[0, 2, 4:, :4] = masks[0, 1] = 1
    said, changed = drawn([[0.9], [FED_BOX], [2], masks])
    assert said == "1 box with masks"
    assert changed[122:160, 21:48].all()
    assert not changed[100:159, 50:79].any()


def test_a_class_map_from_scores_labels_or_one_probability():
    labels = np.zeros((1, 25, 25), np.int64)
    labels[0, 10:20, 5:20] = 1
    for output in labels, labels[..., None], np.float32([1 - labels, labels]).swapaxes(0, 1), [labels * 0.9]:
        said, changed = drawn([output])
        assert (said, extent(changed)) == ("a map of 1 class beside the background", [20, 80, 79, 159])


def test_what_is_not_known_is_not_drawn():
    with pytest.raises(opregistry.UnsupportedError, match=r"float32\[1, 35, 2, 2\]"):
        drawn([np.zeros((1, 35, 2, 2), np.float32)])
    assert not Path("drawn.png").exists()


@pytest.mark.parametrize("last", ["Identity(fed)", "Div(fed, scale)"])
def test_a_model_with_im_info_may_or_may_not_scale_its_boxes_back(last):
    Image.new("RGB", (100, 200)).save("black.png")
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,3,50,50] x, float[1,3] im_info) => (float[1,6] y)
        <float[1,6] fed = {{10, 20, 40, 40, 0.9, 2}}, int64[1] two = {{2}}> {{
            scale = Gather<axis=1>(im_info, two)
            y = {last}
        }}"""
    model = opregistry.load(onnx.parser.parse_model(text).SerializeToString())
    feeds = model.input_reader().read("black.png")
    model.draw(feeds, "drawn.png", model.run(feeds))
    assert extent(np.asarray(Image.open("drawn.png")).any(-1)) == BOX


def test_a_crop_is_undone():
    Image.new("RGB", (100, 200)).save("black.png")
    text = (
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,3,20,20] x) => (float[1,3,20,20] y) {y = Relu(x)}'
    )
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    steps = "[{ResizeImage: {resize_short: 50}}, {CropImage: {size: 20}}]"
    Path("inference.yml").write_text(f"PreProcess: {{transform_ops: {steps}}}")
    model = opregistry.load("model.onnx")
    model.draw(model.input_reader().read("black.png"), "drawn.png", [np.ones((20, 20), int)])
    assert extent(np.asarray(Image.open("drawn.png")).any(-1)) == [30, 80, 69, 119]


@pytest.fixture
def pictures():
    Path("in").mkdir()
    star = Image.open(EXAMPLE / "star.png")
    for name in "a.png", "a.bmp", "z.png":
        star.save(f"in/{name}")
    for name in "bad.jpg", "notes.txt", "._a.png":
        Path("in", name).write_text("words")


def test_a_folder_goes_on_past_a_bad_image(pictures):
    done = command("run", EXAMPLE, "-i", "in", "-o", "out", "--draw", "out", status=2)
    assert "z.png: star " in done.out
    assert "Ran 3 of 4 images" in done.out
    assert len(done.err.splitlines()) == 1 and "bad.jpg" in done.err
    names = [f"{stem}.{suffix}" for stem in ("a.bmp", "a.png", "z") for suffix in ("npz", "png")]
    assert sorted(file.name for file in Path("out").iterdir()) == names
    command("run", EXAMPLE, "-i", "in/z.png", "-o", "z.npy", "--draw", "one")
    np.testing.assert_array_equal(np.load("out/z.npz")["softmax_output"], np.load("z.npy"))
    assert Path("one/z.png").read_bytes() == Path("out/z.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["in", "--draw", "in"], "is an input"),
        (["in/a.png", "--draw", "in"], "is an input"),
        (["in", "-o", "all.npz"], "name folders"),
        (["net"], "no image"),
        (["in/a.png", "--draw", "a.txt"], "written as .png"),
        ([EXAMPLE / "star.npy", "--draw", "a.png"], "nothing to draw on"),
    ],
)
def test_bad_usage_changes_no_file(folder, pictures, arguments, told):
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    assert told in command("run", EXAMPLE, "-i", *arguments, status=2).err
    assert {file: file.read_bytes() for file in folder.rglob("*.*")} == before


def test_a_terminal_shows_a_bar(pictures, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(SystemExit, match="2"):
        main(["run", str(EXAMPLE), "-i", "in"])
    assert "4/4" in terminal.getvalue()
