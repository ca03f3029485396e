"""Models as zoos hand them out, and formats that are not read."""

import gzip
import io
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.io import limits
from support import model_files
from support.command_line import command
from support.model_files import EXPECTED, WEIGHTS, WRITERS, X
from support.tiny_models import EXAMPLE

APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        " + bytes(60)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """No test may leave anything in the temporary folder."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert list(folder.iterdir()) == []


def written(folder, write=model_files.mxnet):
    folder.mkdir(parents=True)
    return write(folder, WEIGHTS)


def assert_right(path):
    np.testing.assert_allclose(opregistry.load(path).run({"x": X})[0], EXPECTED, atol=1e-6)


def tar_of(*members):
    """Each is a name, a type, and its contents or where it links to."""
    with tarfile.open("a.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, kind, contents in members:
            member, is_link = tarfile.TarInfo(name), isinstance(contents, str)
            member.type, member.linkname, member.size = (
                kind,
                *((contents, 0) if is_link else ("", len(contents))),
            )
            archive.addfile(member, None if is_link else io.BytesIO(contents))
    return "a.tar.gz"


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_an_archive_made_on_a_mac_is_its_folder(tmp_path, write, kind):
    for file in written(tmp_path / "all/wrapped/net", write):
        file.with_name(f"._{file.name}").write_bytes(APPLE_DOUBLE)
    assert_right("all/wrapped/net")
    (tmp_path / "all/__MACOSX").mkdir()
    (tmp_path / "all/__MACOSX/net.onnx").write_bytes(APPLE_DOUBLE)
    assert_right(archive := shutil.make_archive("download", kind, "all"))
    assert [str(file) for file in opregistry.load(archive).files] == [str(archive)]


def test_every_command_takes_an_archive_with_its_side_files():
    archive = shutil.make_archive("shapes", "gztar", EXAMPLE)
    assert "No blockers" in command("inspect", archive).out
    assert "star\n" in command("run", archive, "-i", EXAMPLE / "star.png").out
    assert "1 of 1" in command("verify", archive, EXAMPLE / "recording.npz").out
    assert "Wrote shapes.onnx" in command("port", archive, "-o", ".").out
    assert "is an input" in command("port", archive, "-o", archive, status=2).err


def test_several_models_are_listed_and_a_path_names_one(tmp_path):
    written(tmp_path / "all/det")
    written(tmp_path / "all/rec/v2", model_files.paddle_3)
    shutil.make_archive("zoo", "zip", "all")
    with pytest.raises(
        opregistry.FileError, match=r"zoo.zip holds several models: det, rec/v2.* zoo.zip/det"
    ):
        opregistry.load("zoo.zip")
    assert_right("zoo.zip/rec")
    with pytest.raises(opregistry.FileError, match=r"zoo.zip/cls"):
        opregistry.load("zoo.zip/cls")
    with pytest.raises(opregistry.FileError, match="outside"):
        opregistry.load("zoo.zip/..")


def test_links_and_backslashes_inside_an_archive(tmp_path):
    graph, weights = written(tmp_path / "net")
    blobs = [(f"blobs/{i}", tarfile.REGTYPE, file.read_bytes()) for i, file in enumerate((graph, weights))]
    links = (
        (f"n/{graph.name}", tarfile.SYMTYPE, "../blobs/0"),
        (f"n/{weights.name}", tarfile.LNKTYPE, "blobs/1"),
    )
    assert_right(tar_of(*blobs, *links))
    with zipfile.ZipFile("windows.zip", "w") as archive:
        for file in graph, weights:
            archive.writestr(f"net\\{file.name}", file.read_bytes())
    assert_right("windows.zip")


@pytest.mark.parametrize(
    "member",
    [
        ("../../escaped", tarfile.REGTYPE, b"x"),
        ("ROOT/escaped", tarfile.REGTYPE, b"x"),
        ("link", tarfile.SYMTYPE, "../.."),
        ("link", tarfile.LNKTYPE, "../../a.tar.gz"),
        ("pipe", tarfile.FIFOTYPE, b""),
    ],
)
def test_a_member_that_leads_outside(tmp_path, member):
    name = member[0].replace("ROOT", str(tmp_path))
    with pytest.raises(opregistry.FileError, match=r"a.tar.gz is refused: its member .* outside"):
        opregistry.load(tar_of((name, *member[1:])))
    if "escaped" in name:
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(name, "x")
        with pytest.raises(opregistry.FileError, match="outside"):
            opregistry.load("a.zip")
    assert not (tmp_path / "escaped").exists()


def test_a_bomb(monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(limits, "MOST_ARCHIVE_MEMBERS", 10)
    zeros = bytes(1 << 21)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", zeros)
    with pytest.raises(opregistry.FileError, match="unpacked bytes"):
        opregistry.load("a.zip")
    for members, limit in (
        ([("zeros", tarfile.REGTYPE, zeros)], "unpacked bytes"),
        ([("name", tarfile.GNUTYPE_LONGNAME, zeros)], "one header"),
        ([(str(index), tarfile.REGTYPE, b"") for index in range(11)], "members"),
        ([("a/" * 40 + "b", tarfile.REGTYPE, b"")], "folders nest"),
    ):
        with pytest.raises(opregistry.FileError, match=limit):
            opregistry.load(tar_of(*members))


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip"])
def test_a_damaged_archive_is_refused_or_right(tmp_path, kind):
    written(tmp_path / "net")
    file = tmp_path / shutil.make_archive("a", kind, "net")
    whole = file.read_bytes()
    for place in range(0, len(whole), len(whole) // 30):
        # A plain tar has no checksum of its contents.
        flipped = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]] * (kind != "tar")
        for contents in whole[:place], *flipped:
            file.write_bytes(contents)
            try:
                assert_right(file)
            except opregistry.FileError as error:
                assert file.name in str(error)


def test_the_bytes_of_an_onnx_file(tmp_path):
    graph, _ = written(tmp_path / "net", model_files.onnx_external)
    assert_right(contents := onnx.load(graph).SerializeToString())
    model = opregistry.load(contents)
    assert (model.files, model.inspect().blockers, model.class_names()) == ([], [], [])
    assert model.save("copy.onnx", opset=18).check().passed
    with pytest.raises(opregistry.FileError, match="path, not its bytes"):
        opregistry.load(graph.read_bytes())
    with pytest.raises(opregistry.FileError, match="not an ONNX file"):
        opregistry.load(b"words")


@pytest.mark.parametrize(
    ("name", "contents", "named"),
    [
        ("deploy.prototxt", b'# A net\nname: "net"\ninput: "data"\nlayer {\n  type: "ReLU"\n}', "Caffe 1"),
        ("net.caffemodel", b"\n\3net\xa2\6\4\n\2fc", "Caffe 1"),
        ("net.nb", b"\2\0v2.10\0", "Paddle Lite"),
        ("frozen.pb", b"\n\x1d\n\1x\x12\x0bPlaceholder*\x0b\n\5dtype\x12\x020\1", "TensorFlow"),
        ("graph.pbtxt", b'node {\n  name: "x"\n  op: "Placeholder"\n}', "TensorFlow"),
        ("saved_model.pb", b"\x08\1\x12\2\n\0", "TensorFlow"),
        ("net.bin", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("net.engine", b"\1\2\3", "TensorRT engine"),
        ("net.bin", b"ftrt\0\0\0\0", "TensorRT engine"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, contents, named):
    (tmp_path / "net").mkdir()
    (tmp_path / "net" / name).write_bytes(contents)
    for path in f"net/{name}", "net", shutil.make_archive("a", "zip", "net"):
        with pytest.raises(opregistry.FileError, match=f"{name} is .*{named}"):
            opregistry.load(path)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("gztar", "a.tar (1).gz"),
        ("xztar", "a.txz"),
        ("tar", "a.tar.1"),
        ("zip", "a.mar"),
        ("zip", "a.zip?dl=1"),
    ],
)
def test_an_archive_is_known_by_its_contents(tmp_path, kind, name):
    written(tmp_path / "all/net")
    shutil.move(shutil.make_archive("a", kind, "all"), name)
    assert_right(name)
    assert_right(f"{name}/net")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.7z", b"7z\xbc\xaf\x27\x1c\0\4", "packed with 7-Zip"),
        ("a.zip", b"Rar!\x1a\x07\1\0", "packed with RAR"),
        ("a.onnx.gz", gzip.compress(b"\x08\x07" * 400), "holds no tar"),
        ("a.onnx", gzip.compress(b"\x08\x07" * 400), "is compressed"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_must_be_unpacked_first_says_so(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(opregistry.FileError, match=cause):
        opregistry.load(name)
