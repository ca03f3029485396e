"""Runs the backend test data of an old onnx release through InferenceSession, and through stock onnxruntime.

pip download onnx==1.1.2 --no-deps --only-binary :all: --python-version 3.6 --platform manylinux1_x86_64
python tools/check_onnx_backend_data.py onnx-1.1.2-*.whl
"""

import sys
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np
import onnx
import onnxruntime

import opregistry

# Those of onnx's own backend test runner.
RTOL, ATOL = 1e-3, 1e-7


def check(
    wheel: zipfile.ZipFile, folder: PurePosixPath, start: Callable[..., onnxruntime.InferenceSession]
) -> str:
    """What went wrong, or nothing."""

    def arrays(kind: str) -> list[np.ndarray]:
        names = sorted(
            name for name in wheel.namelist() if name.startswith(f"{folder}/test_data_set_0/{kind}_")
        )
        return [onnx.numpy_helper.to_array(onnx.TensorProto.FromString(wheel.read(name))) for name in names]

    try:
        session = start(wheel.read(f"{folder}/model.onnx"))
        feeds = dict(zip((each.name for each in session.get_inputs()), arrays("input"), strict=False))
        for got, expected in zip(session.run(None, feeds), arrays("output"), strict=True):
            if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                return f"gives {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
            np.testing.assert_allclose(got, expected, RTOL, ATOL)
    except Exception as error:
        return " ".join(str(error).split())[:200]
    return ""


def main(path: str) -> int:
    onnxruntime.set_default_logger_severity(4)
    wheel = zipfile.ZipFile(path)
    folders = [
        PurePosixPath(name).parent for name in sorted(wheel.namelist()) if name.endswith("/model.onnx")
    ]
    passed = Counter[str]()
    for folder in folders:
        passed["stock"] += not check(wheel, folder, onnxruntime.InferenceSession)
        if failure := check(wheel, folder, opregistry.InferenceSession):
            print(f"{folder.parent.name}/{folder.name}: {failure}")
        passed["ours"] += not failure
    print(f"Of {len(folders)} cases, opregistry passes {passed['ours']} and onnxruntime {passed['stock']}.")
    return int(passed["ours"] < len(folders))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
