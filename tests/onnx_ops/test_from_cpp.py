"""Tests that need onnxruntime's C++ package. ONNXRUNTIME_ROOT names the folder with include and lib."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opregistry

REPOSITORY = Path(__file__).parents[2]

# The members of our CustomOp, and those of OrtCustomOp that they stand for.
MEMBERS = {
    "name": "GetName",
    "provider": "GetExecutionProviderType",
    "input_type": "GetInputType",
    "input_count": "GetInputTypeCount",
    "output_type": "GetOutputType",
    "output_count": "GetOutputTypeCount",
    "destroy": "KernelDestroy",
    "input_characteristic": "GetInputCharacteristic",
    "output_characteristic": "GetOutputCharacteristic",
    "input_memory_type": "GetInputMemoryType",
    "variadic_input_least": "GetVariadicInputMinArity",
    "variadic_input_homogeneous": "GetVariadicInputHomogeneity",
    "variadic_output_least": "GetVariadicOutputMinArity",
    "variadic_output_homogeneous": "GetVariadicOutputHomogeneity",
    "create": "CreateKernelV2",
    "compute": "KernelComputeV2",
    "unused": "InferOutputShapeFn",
}


@pytest.fixture(scope="module")
def package():
    root = Path(os.environ.get("ONNXRUNTIME_ROOT", sys.prefix))
    header = next((root / "include").rglob("onnxruntime_cxx_api.h"), None)
    if header is None:
        pytest.skip("ONNXRUNTIME_ROOT does not name onnxruntime's C++ package")
    return header.parent, root / "lib"


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_our_abi_is_that_of_the_real_header(package, tmp_path):
    ours = REPOSITORY / "onnx_ops" / "ort_abi.h"
    slots = re.findall(r"^constexpr Function<(\d+), .*> (\w+);$", ours.read_text(), re.MULTILINE)
    assert len(slots) == ours.read_text().count("constexpr Function<")
    claims = [f"offsetof(OrtApi, {name}) == {number} * sizeof(void*)" for number, name in slots]
    claims += [f"offsetof(OrtCustomOp, {real}) == offsetof(CustomOp, {own})" for own, real in MEMBERS.items()]
    claims += ["int(kOptional) == INPUT_OUTPUT_OPTIONAL", "int(kVariadic) == INPUT_OUTPUT_VARIADIC"]
    claims += ["int(kNotImplemented) == ORT_NOT_IMPLEMENTED", "int(kArenaAllocator) == OrtArenaAllocator"]
    source = tmp_path / "abi.cc"
    source.write_text(
        f'#include <onnxruntime_c_api.h>\n#include "{ours}"\nusing namespace opregistry::ort;\n'
        + "".join(f"static_assert({claim});\n" for claim in claims)
    )
    run("c++", "-std=c++17", "-fsyntax-only", f"-I{package[0]}", f"-I{REPOSITORY}/csrc/include", source)


def test_the_example_runs_an_untouched_file(package, tmp_path):
    example, (headers, libraries) = REPOSITORY / "examples" / "onnxruntime_cpp", package
    program = tmp_path / "run_model"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    run("c++", "-std=c++17", f"-I{headers}", example / "run_model.cc", *linking, "-o", program)
    run(sys.executable, example / "make_model.py", tmp_path)
    files = [tmp_path / name for name in ("model.onnx", "image.bin", "rois.bin")]
    # Each bin is the mean of the pixels that it covers, and a pixel holds 8 * row + column.
    expected = "pooled [ 2 1 2 2 ] 9 10 17 18 22.5 24.5 38.5 40.5\n"
    assert run(program, opregistry.ort_library_path(), *files) == expected
