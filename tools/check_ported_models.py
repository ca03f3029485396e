"""Ports models, runs ONNX's full check on each file, and compares it with the model's recordings.

    python tools/check_ported_models.py FOLDER ... [--opset 11] [--runtime openvino]

Every case.json under the folders names a model and its tolerances. Its recordings are io*.npz.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import opregistry
from opregistry.api.comparison import Tolerance, compare
from opregistry.io.numpy_files import with_prefix


def in_onnxruntime(serialized):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(serialized, options)
    return lambda feeds: session.run(None, feeds)


def in_openvino(serialized):
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports it to Intel
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(serialized, b""), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return lambda feeds: compiled(feeds).to_tuple()


RUNTIMES = {"onnxruntime": in_onnxruntime, "openvino": in_openvino}


def check(folder, case, opset, runtime):
    recordings = [np.load(file) for file in sorted(folder.glob("io*.npz"))]
    model = opregistry.load(folder / case["model"])
    proto = model.to_onnx(with_prefix(recordings[0], "in:"), opset=opset)
    onnx.checker.check_model(proto, full_check=True)
    run = RUNTIMES[runtime](proto.SerializeToString())
    for recording in recordings:
        results = run({name: recording[f"in:{name}"] for name in model.input_names})
        for index, result in enumerate(results):
            found = compare(result, recording[f"out:{index}"], Tolerance(case["rtol"], case["atol"]))
            assert found.matches, f"output {index}: {found.text}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--opset", type=int)
    parser.add_argument("--runtime", choices=RUNTIMES, default="onnxruntime")
    arguments = parser.parse_args()
    tally = Counter()
    for file in sorted(file for folder in arguments.folders for file in folder.rglob("case.json")):
        if "model" not in (case := json.loads(file.read_text())) or "unscored" in file.parts:
            continue
        try:
            check(file.parent, case, arguments.opset, arguments.runtime)
            verdict = "right"
        except Exception as error:
            verdict = "refused" if isinstance(error, opregistry.Error) else "FAILED"
            print(f"{verdict} {file.parent.name}: {' '.join(str(error).split())[:300]}", flush=True)
        tally[verdict] += 1
    print(dict(tally))
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
