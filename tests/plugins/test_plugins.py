"""A plugin cannot be unloaded, so each test runs a function of scenarios.py in a process of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opregistry
from opregistry import plugins
from support.command_line import command

HERE = Path(__file__).parent
EXAMPLES, SOURCES = HERE.parents[1] / "examples" / "plugins", HERE / "sources"
SHARED = HERE.parents[2] / "shared"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def scenario(name, tmp_path, *sources, script="scenarios.py"):
    library = tmp_path / "plugin.so"
    plugins.build(sources, library)
    python(HERE / script, name, library)


@pytest.mark.parametrize("name", ["caffe2_soft_clip", "mxnet_shrink", "paddle_row_power"])
def test_an_example(name, tmp_path):
    scenario(name, tmp_path, EXAMPLES / f"{name}.cc")


@pytest.mark.parametrize("name", ["assorted", "own_relu"])
def test_a_source(name, tmp_path):
    scenario(name, tmp_path, SOURCES / f"{name}.cc")


def test_what_caffe2_operators_rely_on(tmp_path):
    scenario("caffe2_semantics", tmp_path, SOURCES / "caffe2_semantics.cc", script="caffe2_scenarios.py")


@pytest.mark.parametrize("name", ["mxnet_properties", "caffe2_math", "paddle_styles"])
def test_a_folder_in_each_style(name, tmp_path):
    scenario(name, tmp_path, SOURCES / name, script="style_scenarios.py")


def test_a_source_in_a_checkout_of_mxnet(tmp_path):
    (folder := tmp_path / "src" / "operator" / "contrib").mkdir(parents=True)
    (folder.parent / "mshadow_op.h").write_text("#error this needs all of MXNet\n")
    (folder.parent / "own.h").write_text("using Own = mxnet::op::mshadow_op::relu;\n")
    (folder / "a.cc").write_text('#include "../mshadow_op.h"\n#include "../own.h"\nOwn own = absent;\n')
    with pytest.raises(opregistry.Error, match=rf"(?s)a.cc uses absent.*\n{folder}/a.cc:3"):
        plugins.build([folder], tmp_path / "a.so")


def test_lowerings_in_python(tmp_path):
    python(HERE / "scenarios.py", "lowerings", shutil.copy(EXAMPLES / "lowerings.py", tmp_path))
    assert "smooth leaky" in python(
        "-m", "opregistry", "lookup", "Bend", "--plugin", EXAMPLES / "lowerings.py"
    )


@needs_gpu
def test_cuda_sources(tmp_path):
    scenario("on_gpu", tmp_path, SOURCES / "on_gpu.cu")


@needs_gpu
@pytest.mark.skipif(not SHARED.exists(), reason="needs Detectron's source")
def test_detectrons_own_source(tmp_path):
    _title, text = (SHARED / "seeds" / "caffe2_softmax_focal_loss.txt").read_text().split("\n", 1)
    (source := tmp_path / "focal.cu").write_text(text)
    shutil.copy(SOURCES / "softmax_focal_loss_op.h", tmp_path)
    scenario("detectron", tmp_path, source)


def test_objects_are_reused_until_a_header_changes(tmp_path, cache):
    (tmp_path / "a.cc").write_text('#include "some/tree/a.h"\nint value() { return VALUE + EXTRA; }\n')

    def objects_after(value):
        (tmp_path / "a.h").write_text(f"#define VALUE {value}\n")
        command("build", tmp_path / "a.cc", "-o", tmp_path / "a.so", "-D", "EXTRA=1")
        return {file: file.stat().st_mtime_ns for file in cache.rglob("*.o")}

    first = objects_after(1)
    assert objects_after(1) == first and len(objects_after(2)) == len(first) + 1
    with pytest.raises(opregistry.Error, match="registers no operator"):
        opregistry.load_plugin(tmp_path / "a.so")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('#include "caffe2/core/db.h"\n', "needs the header caffe2/core/db.h"),
        ("#include <cutlass/absent.h>\n", "needs CUTLASS"),
        (
            "struct Op : ConvPoolOpBase<int> {};\nConvPoolOpBase x;\n",
            "(?s)uses Caffe2's ConvPoolOpBase.*error: ",
        ),
        (
            "namespace math {}\nvoid f() { math::Moments(); }\n",
            "uses Moments, which opregistry does not provide",
        ),
        ("void g();\nvoid f() { g(); }\n", r"lacks the definition of g\(\)"),
    ],
)
def test_what_is_not_provided(text, message, tmp_path):
    (tmp_path / "a.cc").write_text(text)
    with pytest.raises(opregistry.Error, match=message):
        plugins.build([tmp_path / "a.cc"], tmp_path / "a.so")
    assert not (tmp_path / "a.so").exists()


def test_another_binary_interface(tmp_path):
    (tmp_path / "a.cc").write_text("#include <cstdlib>\nstatic int dies = (std::abort(), 0);\n")
    plugins.build([tmp_path / "a.cc"], library := tmp_path / "a.so")
    library.write_bytes(library.read_bytes().replace(b"opregistry_abi_2", b"opregistry_abi_0"))
    with pytest.raises(opregistry.Error, match="another version"):
        opregistry.load_plugin(library)


def test_bad_files(tmp_path):
    (tmp_path / "a.so").write_text("not a library")
    (tmp_path / "a.py").write_text("x = 1\nx.y\n")
    for name, message in [("a.so", "Cannot load"), ("a.py", "line 2: AttributeError"), ("b.so", "no plugin")]:
        with pytest.raises(opregistry.Error, match=message):
            opregistry.load_plugin(tmp_path / name)


@pytest.mark.skipif(not shutil.which("cmake"), reason="no CMake")
def test_cmake_and_a_host_with_no_python_package(tmp_path):
    configure = ["cmake", "-S", EXAMPLES, "-B", tmp_path, f"-Dopregistry_DIR={plugins.cmake_dir()}"]
    for step in (configure, ["cmake", "--build", tmp_path]):
        subprocess.run(step, check=True, capture_output=True)
    python(HERE / "scenarios.py", "c_interface", tmp_path / "libsoft_clip.so", opregistry.ort_library_path())
