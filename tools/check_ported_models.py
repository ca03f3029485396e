"""Ports models, runs ONNX's full check on each file, and compares it with the model's recordings.

    python tools/check_ported_models.py FOLDER ... [--opset 11] [--static] [--runtime openvino|opencv]

Every case.json under the folders names a model and its tolerances. Its recordings are io*.npz.
A static file is made for each recording, and its results are cut to their counts.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import opregistry
from opregistry.api.comparison import Tolerance, compare
from opregistry.api.port_check import unpadded
from opregistry.backends.openvino.session import import_openvino
from opregistry.io.numpy_files import with_prefix


def in_onnxruntime(serialized):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(serialized, options)
    return lambda feeds: session.run(None, feeds)


def in_openvino(serialized):
    core = import_openvino().Core()
    compiled = core.compile_model(
        core.read_model(serialized, b""), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return lambda feeds: compiled(feeds).to_tuple()


def in_opencv(serialized):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(serialized, np.uint8))
    names = [output.name for output in onnx.load_from_string(serialized).graph.output]

    def run(feeds):
        for name, array in feeds.items():
            net.setInput(array, name)
        return net.forward(names)

    return run


RUNTIMES = {"onnxruntime": in_onnxruntime, "openvino": in_openvino, "opencv": in_opencv}


def check(folder, case, arguments):
    model, run = opregistry.load(folder / case["model"], outputs=case.get("outputs")), None
    for recording in map(np.load, sorted(folder.glob("io*.npz"))):
        feeds = {name: recording[f"in:{name}"] for name in model.input_names}
        if run is None or arguments.static:
            with tempfile.TemporaryDirectory() as scratch:
                port = model.save(
                    f"{scratch}/ported.onnx", feeds, opset=arguments.opset, static=arguments.static
                )
                serialized = port.files[0].read_bytes()
            onnx.checker.check_model(serialized, full_check=True)
            run = RUNTIMES[arguments.runtime](serialized)
        results = run(feeds)
        named = {output.name: result for output, result in zip(port.outputs, results, strict=True)}
        for index, expected in with_prefix(recording, "out:").items():
            result = unpadded(results[int(index)], port.counts[int(index)] if port.counts else {}, named)
            found = compare(result, expected, Tolerance(case["rtol"], case["atol"]))
            assert found.matches, f"output {index}: {found.text}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--opset", type=int)
    parser.add_argument("--static", action="store_true")
    parser.add_argument("--runtime", choices=RUNTIMES, default="onnxruntime")
    arguments = parser.parse_args()
    tally = Counter()
    for file in sorted(file for folder in arguments.folders for file in folder.rglob("case.json")):
        if "model" not in (case := json.loads(file.read_text())) or "unscored" in file.parts:
            continue
        try:
            check(file.parent, case, arguments)
            verdict = "right"
        except Exception as error:
            verdict = "refused" if isinstance(error, opregistry.Error) else "FAILED"
            print(f"{verdict} {file.parent.name}: {' '.join(str(error).split())[-300:]}", flush=True)
        tally[verdict] += 1
    print(dict(tally))
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
