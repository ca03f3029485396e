"""The same damage, and the same harmless variations, in every format."""

import json
import os
import pickle
import re

import numpy as np
import pytest

import opregistry
from support import model_files
from support.command_line import command
from support.model_files import EXPECTED, WEIGHTS, WRITERS, X
from support.tiny_models import random

every_format = pytest.mark.parametrize("write", WRITERS)
either_file = pytest.mark.parametrize("which", [0, 1], ids=["graph", "weights"])

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
PAGE = "\n<!DOCTYPE html>\n<html><body>Not found</body></html>" + " " * 99
IMPOSTORS = [
    (b"", "empty"),
    (POINTER, "Git LFS pointer"),
    (PAGE.encode(), "web page"),
    (PAGE.encode("utf-16"), "web page"),
    (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>' + b" " * 99, "web page"),
]


def assert_right(path):
    np.testing.assert_allclose(opregistry.load(path).run({"x": X})[0], EXPECTED, atol=1e-6)


@every_format
@either_file
def test_something_else_in_a_files_place(tmp_path, write, which):
    files = write(tmp_path, WEIGHTS)
    for contents, cause in IMPOSTORS:
        files[which].write_bytes(contents)
        message = f"{re.escape(files[which].name)}.* {cause}"
        for path in (tmp_path, files[0]):
            with pytest.raises(opregistry.FileError, match=message):
                opregistry.load(path)
        with pytest.raises(opregistry.FileError, match=message):
            opregistry.load_weights(files[which])


@every_format
@either_file
def test_a_cut_file_is_refused_or_right(tmp_path, write, which):
    files = write(tmp_path, WEIGHTS)
    whole = files[which].read_bytes()
    for length in range(1, len(whole), len(whole) // 40):
        files[which].write_bytes(whole[:length])
        try:
            model = opregistry.load(files[0])
        except opregistry.FileError as error:
            assert str(tmp_path) in str(error)
        else:
            # A NetDef that ends between two operators is a whole NetDef.
            assert "caffe2" in write.__name__ and which == 0 and model.output_names


@every_format
@either_file
def test_the_command_line_names_a_damaged_file(tmp_path, write, which):
    files = write(tmp_path, WEIGHTS)
    files[which].write_bytes(files[which].read_bytes()[:21])
    np.save(tmp_path / "x.npy", X)
    for arguments in (["inspect"], ["run", "-i", tmp_path / "x.npy"], ["port", "-o", tmp_path / "out.onnx"]):
        assert files[which].name in command(arguments[0], files[0], *arguments[1:], status=2).err
    assert not (tmp_path / "out.onnx").exists()


@every_format
@pytest.mark.parametrize(
    "weights",
    [
        {"conv_b": random(5), "conv_w": random(5, 3, 1, 1)},
        WEIGHTS | {"fc_w": random(3, 4)},
        WEIGHTS | {"fc_w": random(4, 5)},
        WEIGHTS | {"fc_b": random(5)},
        WEIGHTS | {"fc_b": random(1)},
        WEIGHTS | {"fc_w": random(1, 3)},
    ],
)
def test_the_weights_of_another_model(tmp_path, write, weights):
    own = write is not model_files.onnx_external
    graph, _ = write(tmp_path, weights if own else WEIGHTS)
    with pytest.raises(opregistry.Error, match=r"'(fc|conv)_[wb]'"):
        opregistry.load(graph, None if own else weights).run({"x": X})


@every_format
def test_a_folder_whose_name_is_not_utf8(tmp_path, write):
    (tmp_path / "net").mkdir()
    write(tmp_path / "net", WEIGHTS)
    folder = (tmp_path / "net").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert_right(folder)
    model, name = opregistry.load(folder), os.fsdecode(b"\xff")
    assert model.save(folder / f"{name}.onnx", {"x": X}, opset=17).check().compared_on
    assert opregistry.load(folder / f"{name}.onnx").save(tmp_path / "again.onnx", opset=18).check().passed
    found = model.save_torch(folder / name, {"x": X}).check()
    assert found.passed, found.text


@every_format
def test_any_spelling_of_a_path(tmp_path, write):
    folder = tmp_path / "modèle [1] 模型"
    folder.mkdir()
    files = write(folder, WEIGHTS)
    assert_right(folder)
    renamed = [file.rename(file.with_suffix(file.suffix.upper())) for file in files]
    for path in (
        folder,
        *(file for file in renamed if file.suffix in (".JSON", ".PDIPARAMS", ".PARAMS")),
        renamed[0],
    ):
        assert_right(path)


@pytest.mark.parametrize("write", [model_files.mxnet, model_files.caffe2_text, model_files.paddle_3])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_as_an_editor_saves_it(tmp_path, write, encoding):
    graph, _ = write(tmp_path, WEIGHTS)
    text = graph.read_text()
    if graph.suffix == ".json":
        text = json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])), indent=8)
    graph.write_bytes(("\n" + text).replace("\n", "\r\n").encode(encoding))
    assert_right(tmp_path)


@pytest.mark.parametrize("write", [model_files.paddle_1, model_files.onnx_external])
def test_a_link_does_not_lead_out_of_the_folder(tmp_path, write):
    for name in ("model", "blobs"):
        (tmp_path / name).mkdir()
    graph, weights = write(tmp_path / "model", WEIGHTS)
    weights.symlink_to(weights.rename(tmp_path / "blobs" / "1"))
    with pytest.raises(opregistry.FileError, match="outside"):
        opregistry.load(graph)
    # A download cache links every file into one folder.
    graph.symlink_to(graph.rename(tmp_path / "blobs" / "2"))
    assert_right(graph)


@pytest.mark.parametrize("name", ["x" * 5000, "nul\0.json", "pipe.onnx", "loop.pdmodel"], ids=range(4))
def test_a_path_that_is_no_file(tmp_path, name):
    os.mkfifo(tmp_path / "pipe.onnx")
    (tmp_path / "loop.pdmodel").symlink_to("loop.pdmodel")
    graph, _ = model_files.mxnet(tmp_path, WEIGHTS)
    for read in (opregistry.load, opregistry.load_weights, lambda path: opregistry.load(graph, path)):
        with pytest.raises(opregistry.FileError, match=name[:3]):
            read(tmp_path / name)


def doubled(wrap):
    item = wrap(0)
    for _ in range(40):
        item = wrap(item)
    return pickle.dumps(item, 2)


@pytest.mark.parametrize(
    "contents",
    [
        doubled(lambda item: {"a": item, "b": item}),
        b"\x80\x02}" + doubled(lambda item: (item, item))[2:-1] + b"Ns.",
        b"\x80\x02})" + b"\x85" * 500_000 + b"Ns.",
    ],
    ids=["shared dicts", "a key that takes for ever to hash", "a key that overflows the stack"],
)
def test_a_pickle_that_unfolds(tmp_path, contents):
    (tmp_path / "model.pdparams").write_bytes(contents)
    with pytest.raises(opregistry.FileError, match=r"model\.pdparams.*limit"):
        opregistry.load_weights(tmp_path / "model.pdparams")
