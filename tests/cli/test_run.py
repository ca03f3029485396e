import io
import resource
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.cli import main
from support.command_line import command
from support.tiny_models import EXAMPLE, random, write_mxnet


def test_the_example_sees_a_star(device):
    done = command("run", EXAMPLE, "-i", EXAMPLE / "star.png", "--native", "--device", device)
    lines = done.out.splitlines()
    assert "3 nodes ran on core kernels: 3 Convolution." in lines
    assert lines[lines.index("Top classes of softmax_output:") + 1].endswith("star")
    assert done.err == ""


def test_no_native_uses_no_core_kernel():
    assert (
        "0 nodes ran on core kernels."
        in command("run", EXAMPLE, "-i", EXAMPLE / "star.npy", "--no-native").out
    )


@pytest.mark.parametrize(
    "given", ["x.npy", "data=x.npy", "named.npz", "recording.npz", "data=one.npz", "a=b.npy"]
)
def test_ways_to_give_an_input(given):
    x = np.load("x.npy")
    np.save("a=b.npy", x)
    np.savez("named.npz", data=x)
    np.savez("one.npz", image=x)
    np.savez("recording.npz", **{"in:data": x, "out:0": x})
    assert "fc_output  float32[1, 6]  from " in command("run", "net", "-i", given, "-o", "y.npz").out
    np.testing.assert_array_equal(np.load("y.npz")["fc_output"], opregistry.load("net").run({"data": x})[0])


def test_several_values_follow_one_option(folder):
    write_mxnet(folder / "sum", [("elemwise_add", "sum", ["a", "b"], {})], {})
    np.save("b.npy", 2 * np.load("x.npy"))
    command("run", "sum", "-i", "b.npy", "a=x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), 3 * np.load("x.npy"), rtol=1e-6)
    command("run", "net", "--outputs", "conv_output", "relu_output", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz").files == ["conv_output", "relu_output"]


def test_outputs_that_share_a_name_and_sequences_are_all_saved():
    pairs = [("y", [1]), ("y", np.int32(2)), ("y_1", np.int32(3)), ("y", np.arange(2000)), ("map", {"a": 4})]
    opregistry.save_arrays("all.npz", pairs)
    saved = {name: int(array.sum()) for name, array in np.load("all.npz").items()}
    assert saved == {"y.0": 1, "y": 2, "y_1": 3, "y_2": 1999000, "map.a": 4}
    write_mxnet(Path("twice"), [("relu", "y", ["data"], {})], {}, ["y", "y"])
    command("run", "twice", "-i", "x.npy", "-o", "y.npz")
    assert len(np.load("y.npz").files) == 2


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.safetensors"])
def test_a_full_disk_leaves_the_old_file(name):
    """A limit on the size of files stands for the disk. Python ignores the signal that comes with it."""
    Path(name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(opregistry.FileError, match="Cannot write"):
            opregistry.save_arrays(name, {"y": random(500)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(name).read_text() == "old"


def test_class_names_as_people_save_them():
    for contents in b"a\nb\nc\nd\ne\nf\n\n", "a\r\nb\r\nc\r\nd\r\ne\r\nf".encode("utf-16"):
        Path("net/synset.txt").write_bytes(contents)
        assert opregistry.load("net").class_names() == list("abcdef")
    for contents in b"", b"caf\xe9\n":
        Path("net/synset.txt").write_bytes(contents)
        assert "no names" in command("run", "net", "-i", "x.npy").out
        assert (
            "synset.txt" in command("run", "net", "-i", "x.npy", "--labels", "net/synset.txt", status=2).err
        )


@pytest.mark.parametrize("arguments", [["run"], ["inspect"], ["verify", "net"], ["port", "net"], ["lookup"]])
def test_a_missing_argument_is_called_that(arguments):
    assert "Missing" in command(*arguments, status=2).err


def huge_header():
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"\x93NUMPY\x01\x00", "damaged"),
        (b"PK\x03\x04..", "damaged"),
        (b"words", "neither"),
        (huge_header(), "too short"),
    ],
    ids=["empty", "cut npy", "cut npz", "text", "huge"],
)
def test_a_bad_input_file_is_named(contents, cause):
    Path("bad.npy").write_bytes(contents)
    [line] = command("run", "net", "-i", "bad.npy", status=2).err.splitlines()
    assert "bad.npy" in line
    assert cause in line


def test_a_pickled_array_is_not_loaded():
    np.save("objects.npy", np.array([{}], object))
    assert "plain arrays" in command("run", "net", "-i", "objects.npy", status=2).err


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["nowhere", "-i", "x.npy"], "nowhere"),
        (["net"], "'data' is missing"),
        (["net", "-i", "image=x.npy"], "no input 'image'"),
        (["net", "-i", "x.npy", "x.npy"], "more files than inputs"),
        (["net", "-i", "x.npy", "--outputs", "relu_outptu"], "Did you mean 'relu_output'"),
        (["net", "-i", "x.npy", "--mean", "3"], "apply to images"),
        (["net", "-i", "x.npy", "--device", "abacus"], "abacus"),
        (["net", "-i", "x.npy", "-o", "x.npy"], "is an input"),
        (["net", "-i", "x.npy", "-o", "net/../net/model-0000.params"], "is an input"),
        (["net", "-i", "x.npy", "-o", "x.npy/y.npz"], "Cannot write"),
        (["net", "--frobnicate"], "No such option"),
    ],
)
def test_bad_usage_is_a_few_lines_with_status_2(arguments, told):
    error = command("run", *arguments, status=2).err
    assert told in error
    assert len(error.splitlines()) <= 4


def test_names_from_a_model_stay_plain_text(folder):
    name = "[red]\x1b[2J\u202e\nx"
    write_mxnet(folder / "odd", [("Activation", name, ["data"], {"act_type": "relu"})], {})
    write_mxnet(folder / "blocked", [(name, name, ["data"], {})], {})
    ran, inspected = command("run", "odd", "-i", "x.npy"), command("inspect", "blocked", status=1)
    for text in (ran.out, inspected.out, command("run", "blocked", "-i", "x.npy", status=1).err):
        assert r"[red]\x1b[2J\u202e\nx" in text
        assert text.replace("\n", "").isprintable()


def test_a_terminal_shows_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(SystemExit, match="0"):
        main(["run", "net", "-i", "x.npy"])
    assert "Running net" in terminal.getvalue()


def test_a_fault_of_ours_is_no_traceback_either(monkeypatch, capsys):
    monkeypatch.setattr(opregistry.Model, "run", lambda *_, **__: random(1)[3])
    with pytest.raises(SystemExit, match="2"):
        main(["run", "net", "-i", "x.npy"])
    assert capsys.readouterr().err.startswith("Error: Unexpected IndexError")


def test_a_valid_onnx_file_with_an_unread_weight_and_a_text_output():
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        "g (float[1, 3, 12, 12] x) => (string[1, 3, 12, 12] y) {y = Cast<to=8>(x)}"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(random(400), "unread"))
    onnx.save(proto, "text.onnx")
    command("run", "text.onnx", "-i", "x.npy", "-o", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"].astype(np.float32), np.load("x.npy"), rtol=1e-5)
    assert "Not checked: 'y'" in command("port", "text.onnx", "-o", "copy.onnx").out


def test_map_gives_a_home_made_node_its_meaning():
    text = '<ir_version: 8, opset_import: ["": 17, "my": 1]> g (float[2] x) => (float[2] y) {y = my.Ramp(x)}'
    onnx.save(onnx.parser.parse_model(text), "mine.onnx")
    np.save("pair.npy", np.float32([-1, 2]))
    assert "--map" in command("run", "mine.onnx", "-i", "pair.npy", status=1).err
    command("run", "mine.onnx", "-i", "pair.npy", "--map", "Ramp=mxnet::relu", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [0, 2]
