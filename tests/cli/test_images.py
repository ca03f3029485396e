import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import opregistry
from support.command_line import command
from support.tiny_models import write_mxnet

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("yaml")

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None].astype(np.float32)


@pytest.fixture(autouse=True)
def echo(folder):
    """A model that gives back its inputs."""
    Image.fromarray(PIXELS).save("picture.png")
    names = ["im_info", "image", "im_shape", "scale_factor"]
    layers = [("_mul_scalar", f"{name}_copy", [name], {"scalar": 1}) for name in names]
    write_mxnet(folder / "echo", layers, {}, [layer[1] for layer in layers])


def fed(*options, picture=True):
    command("run", "echo", "-i", *["picture.png"] * picture, *options, "-o", "y.npz")
    return {name.removesuffix("_copy_output"): array for name, array in np.load("y.npz").items()}


def following(config, name="infer_cfg.yml"):
    Path("echo", name).write_text(json.dumps(config))
    return fed()


def resized(size, mode):
    planes = torch.nn.functional.interpolate(torch.tensor(PLANES), size, mode=mode)
    return planes.clamp(0, 255).numpy()


def test_channels_mean_and_scale():
    np.testing.assert_array_equal(fed()["image"], PLANES, strict=True)
    image = fed("--channels", "bgr", "--mean", "1,2,3", "--scale", "1/4")["image"]
    np.testing.assert_array_equal(image, (PLANES[:, ::-1] - np.reshape([1, 2, 3], (3, 1, 1))) / 4)


def test_the_size_inputs_are_filled():
    inputs = fed("--size", "40,45")
    np.testing.assert_allclose(inputs["image"], resized((40, 45), "bilinear"), atol=0.51)
    assert inputs["im_info"].tolist() == [[40, 45, 1.5]]
    assert inputs["im_shape"].tolist() == [[40, 45]]
    assert inputs["scale_factor"].tolist() == [[2, 1.5]]


def test_a_size_input_that_is_given_wins():
    np.save("info.npy", np.ones((1, 3), np.float32))
    assert fed("im_info=info.npy")["im_info"].tolist() == [[1, 1, 1]]


def test_a_model_of_one_channel_gets_gray(folder):
    layers = [("Convolution", "conv", ["data", "w"], {"kernel": (1, 1), "num_filter": 1, "no_bias": True})]
    write_mxnet(folder / "gray", layers, {"w": np.ones((1, 1, 1, 1), np.float32)})
    command("run", "gray", "-i", "picture.png", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, 0], Image.fromarray(PIXELS).convert("L"), atol=1)


def test_a_detectors_config_is_followed():
    steps = [
        {"type": "Resize", "target_size": [40, 45], "keep_ratio": True, "interp": 2},
        {"type": "NormalizeImage", "is_scale": True, "mean": [0.5] * 3, "std": [0.25] * 3},
        {"type": "Permute"},
        {"type": "PadStride", "stride": 32},
    ]
    inputs = following({"Preprocess": steps})
    expected = np.zeros((1, 3, 32, 64))
    expected[..., :30, :45] = (resized((30, 45), "bicubic") / 255 - 0.5) * 4
    np.testing.assert_allclose(inputs["image"], expected, atol=0.51 * 4 / 255)
    assert inputs["im_shape"].tolist() == [[30, 45]]
    assert inputs["scale_factor"].tolist() == [[1.5, 1.5]]


def test_a_classifiers_config_is_followed_with_its_labels():
    steps = [
        {"ResizeImage": {"resize_short": 20}},
        {"CropImage": {"size": 12}},
        {"NormalizeImage": {"scale": "1./255.", "mean": [0] * 3, "std": [1] * 3}},
        {"ToCHWImage": None},
    ]
    config = {"PreProcess": {"transform_ops": steps}, "PostProcess": {"Topk": {"label_list": list("abcdef")}}}
    np.testing.assert_allclose(
        following(config, "inference.yml")["image"], PLANES[..., 4:16, 9:21] / 255, 1e-6
    )
    Path("net/inference.yml").write_text(json.dumps(config))
    index, _, label = command("run", "net", "-i", "picture.png").out.splitlines()[-1].split()
    assert label == "abcdef"[int(index)]


@pytest.mark.parametrize(
    ("step", "size"),
    [
        ({"DetResizeForTest": {"resize_long": 300}}, (256, 384)),
        ({"DetResizeForTest": {"limit_side_len": 64, "limit_type": "min"}}, (64, 96)),
        ({"RecResizeImg": {"image_shape": [3, 48, 320]}}, (48, 320)),
    ],
)
def test_the_sizes_that_text_models_take(step, size):
    steps = [{"DecodeImage": {"img_mode": "BGR"}}, {"DetLabelEncode": None}, step]
    assert following({"PreProcess": {"transform_ops": steps}})["image"].shape[2:] == size


def test_an_unknown_step_is_refused_until_options_replace_the_config():
    Path("echo/infer_cfg.yml").write_text("Preprocess: [{type: WarpAffine}]")
    assert "'WarpAffine'" in command("run", "echo", "-i", "picture.png", status=1).err
    assert fed("--size", "8")["image"].shape == (1, 3, 8, 8)
    assert "not as infer_cfg.yml says" in command("run", "echo", "-i", "picture.png", "--size", 8).out


@pytest.mark.parametrize(
    "text",
    [
        "Preprocess: [{type: Resize}]",
        "a: [",
        "!!python/name:os.getcwd",
        "3",
        "a: !!bool maybe",
        "Preprocess: 3",
        "Preprocess: [3]",
        "Preprocess: [{type: Resize, target_size: [a, b]}]",
        "Preprocess: [{type: Resize, target_size: .inf}]",
        "Preprocess: [{type: Normalize, std: [1, 0, 1]}]",
        "Preprocess: [{type: PadStride, stride: [[]]}]",
        "Transforms: []",
    ],
)
def test_a_broken_config_is_named(text):
    Path("echo/infer_cfg.yml").write_text(text)
    assert "infer_cfg.yml" in command("run", "echo", "-i", "picture.png", status=2).err


@pytest.mark.parametrize(
    "options",
    [["--size", "big"], ["--size", "0"], ["--size", "999999"], ["--mean", "1,2"], ["--scale", "1/0"]],
)
def test_bad_image_options(options):
    assert len(command("run", "echo", "-i", "picture.png", *options, status=2).err.splitlines()) == 1


def test_a_cut_image_is_named():
    Path("cut.png").write_bytes(Path("picture.png").read_bytes()[:200])
    assert "cut.png" in command("run", "echo", "-i", "cut.png", status=2).err


GRAY = PIXELS[..., 0]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_in_any_container(suffix):
    wide = GRAY.astype(np.uint16) * 257
    if suffix == "pgm":
        Path("deep.pgm").write_bytes(b"P5 30 20 65535\n" + wide.astype(">u2").tobytes())
    else:
        Image.fromarray(wide).save(f"deep.{suffix}")
    np.testing.assert_array_equal(fed(f"image=deep.{suffix}", picture=False)["image"][0], [GRAY] * 3)


@pytest.mark.parametrize(
    ("stored", "scale"), [(np.float32(GRAY / 255), "255"), (np.int32(GRAY) * 1000, "1/1000")]
)
def test_values_of_no_stated_range_need_a_scale(stored, scale):
    Image.fromarray(stored).save("raw.tif")
    assert "--scale" in command("run", "echo", "-i", "raw.tif", status=2).err
    np.testing.assert_allclose(fed("raw.tif", "--scale", scale, picture=False)["image"][0, 0], GRAY, 1e-5)


def test_floats_from_0_to_255_keep_their_fractions():
    Image.fromarray(stored := np.float32(GRAY * 0.9)).save("raw.tif")
    np.testing.assert_array_equal(fed("raw.tif", "--channels", "gray", picture=False)["image"][0, 0], stored)


def test_an_integer_input_takes_only_what_it_can_hold():
    text = '<ir_version: 8, opset_import: ["": 17]> '
    text += "g (int8[1,3,20,30] x) => (float[1,3,20,30] y) {y = Cast<to=1>(x)}"
    onnx.save(onnx.parser.parse_model(text), "bytes.onnx")
    for options in [], ["--mean", 127.5], ["--scale", "1/255"]:
        assert "cannot hold" in command("run", "bytes.onnx", "-i", "picture.png", *options, status=2).err
    command("run", "bytes.onnx", "-i", "picture.png", "--mean", 128, "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), PLANES - 128)


def test_paddleseg_writes_the_width_first_and_does_not_round():
    steps = [
        {"type": "Resize", "target_size": [45, 40]},
        {"type": "Padding", "target_size": [46, 40]},
        {"type": "Normalize"},
    ]
    image = following({"Deploy": {"transforms": steps}}, "deploy.yaml")["image"]
    np.testing.assert_allclose(image[..., :45], resized((40, 45), "bilinear") / 127.5 - 1, atol=1e-5)
    np.testing.assert_allclose(image[..., 45], 0, atol=1e-6)


def test_the_first_paddleseg_fed_bgr():
    Path("echo/deploy.yaml").write_text(
        "DEPLOY:\n  EVAL_CROP_SIZE : (30, 20)\n  MEAN : [0.5, 0, 0]\n  STD : [1, 1, 0.5]\n  IMAGE_TYPE : rgb"
    )
    expected = (PLANES[0, ::-1] / 255 - [[[0.5]], [[0]], [[0]]]) * [[[1]], [[1]], [[2]]]
    np.testing.assert_allclose(fed()["image"][0], expected, atol=1e-6)


def test_a_config_in_another_case_and_with_other_line_ends():
    Path("echo/deploy.YAML").write_bytes(b"# Exported\rDeploy:\r  transforms: [{type: Normalize}]")
    np.testing.assert_allclose(fed()["image"], PLANES / 127.5 - 1, atol=1e-6)


def test_another_tools_deploy_yaml_is_passed_over():
    Path("echo/deploy.yaml").write_text("kind: Deployment\n---\nkind: Service\n")
    np.testing.assert_array_equal(fed()["image"], PLANES)


def paddlex(version, kind, *steps, **more):
    config = {"version": version, "Model": "Net", "Transforms": steps, **more}
    return following(config | {"_Attributes": {"model_type": kind, "labels": ["a", "b"]}}, "model.yml")


def test_paddlex_1():
    resize = {"Resize": {"target_size": [45, 40], "interp": "LINEAR"}}
    image = paddlex("1.3.7", "segmenter", resize, {"Normalize": {}}, TransformsMode="BGR")["image"]
    np.testing.assert_allclose(image, resized((40, 45), "bilinear")[:, ::-1] / 127.5 - 1, atol=1e-5)
    steps = {"ResizeByShort": {"short_size": 40, "max_size": 44}}, {"Padding": {"coarsest_stride": 32}}
    inputs = paddlex("1.3.7", "detector", *steps)
    assert inputs["image"].shape == (1, 3, 32, 64)
    np.testing.assert_allclose(inputs["im_info"], [[29, 44, 44 / 30]])
    assert opregistry.load("echo").class_names() == ["a", "b"]


def test_paddlex_2():
    steps = (
        {"Resize": {"target_size": [45, 40], "keep_ratio": True}},
        {"Padding": {"target_size": [31, 40], "pad_mode": 1}},
    )
    inputs = paddlex("2.1.0", "detector", *steps, Model="FasterRCNN")
    expected = np.zeros((1, 3, 32, 64))
    expected[..., :31, :40] = 127.5
    expected[..., 2:29, :40] = resized((27, 40), "bilinear")
    np.testing.assert_allclose(inputs["image"], expected, atol=0.51)
    np.testing.assert_allclose(
        [inputs["im_shape"], inputs["scale_factor"]], [[[27, 40]], [[27 / 20, 40 / 30]]]
    )
    Path("echo/model.yml").write_text(
        "version: 2.0.0\nModel: Net\n_Attributes: {model_type: classifier}\n"
        "Transforms:\n- Resize: {target_size: !!python/tuple [45, 40]}"
    )
    assert fed()["image"].shape == (1, 3, 45, 40)
