"""Compares ported files with those from each framework's own exporter: nodes, and time in onnxruntime.

    OPREGISTRY_ORACLES=DIR python benchmarks/porting/against_exporters.py MODEL_FOLDER ...

Each folder holds a model and its recording, io.npz. DIR holds the environments mxnet, caffe2 and paddle/v2.
Both files have the recording's sizes where the exporter fixes them. They take turns on one thread, and the
median of each one's CPU time counts.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import opregistry

ENVIRONMENTS = {".json": "mxnet", ".pb": "caffe2", ".pbtxt": "caffe2", ".pdmodel": "paddle/v2"}


def exported_by_its_framework(model, recording, out):
    environment = ENVIRONMENTS.get(model.files[0].suffix)
    if environment and len(model.files) == 2 and not out.exists():
        python = Path(os.environ["OPREGISTRY_ORACLES"], environment, "bin", "python")
        arguments = [environment.partition("/")[0], *model.files, recording, out]
        script = Path(__file__).with_name("own_exporter.py")
        subprocess.run([python, script, *arguments], capture_output=True, check=False)
    if not out.exists():
        return None
    # Weights that are listed as inputs too would keep onnxruntime from folding them.
    proto = onnx.load(out)
    fed = [each for each in proto.graph.input if each.name in model.input_names]
    del proto.graph.input[:]
    proto.graph.input.extend(fed)
    proto.ir_version = max(proto.ir_version, 4)
    return proto


def session_if_right(proto, feeds, expected):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        pairs = list(zip(session.run(None, feeds), expected, strict=True))
    except Exception:
        return None
    return session if all(a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3) for a, b in pairs) else None


def median_milliseconds(sessions, feeds, seconds):
    times = [[] for _ in sessions]
    while len(times[0]) < 10 or sum(times[0]) < seconds:
        for session, taken in zip(sessions, times, strict=True):
            start = time.process_time()
            session.run(None, feeds)
            taken.append(time.process_time() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def node_count(proto):
    """Constant nodes are left out, since ours are initializers."""
    return sum(node.op_type != "Constant" for node in proto.graph.node)


def compare(folder, exports, seconds):
    recording = np.load(folder / "io.npz")
    feeds = {key[3:]: recording[key] for key in recording if key.startswith("in:")}
    model = opregistry.load(folder)
    expected = [recording[f"out:{index}"] for index in range(len(model.output_names))]
    theirs = exported_by_its_framework(model, folder / "io.npz", exports / f"{folder.name}.onnx")
    if theirs is None or (their_session := session_if_right(theirs, feeds, expected)) is None:
        return "the exporter " + ("fails" if theirs is None else "gives a file that is refused, or wrong")
    fixed = {
        each.name: [dim.dim_value or "?" for dim in each.type.tensor_type.shape.dim]
        for each in theirs.graph.input
        if each.name in feeds
    }
    ours = model.to_onnx(feeds, shapes=fixed)
    our_session = session_if_right(ours, feeds, expected)
    assert our_session is not None, f"the port of {folder} is wrong"
    our_time, their_time = median_milliseconds([our_session, their_session], feeds, seconds)
    counts = f"{node_count(model.to_onnx(feeds))} | {node_count(ours)} | {node_count(theirs)}"
    return f"{counts} | {our_time:.3f} | {their_time:.3f} | {our_time / their_time:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="of CPU time for each file")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exporters' files between runs")
    arguments = parser.parse_args()
    print("| model | nodes, free sizes | nodes | their nodes | ms | their ms | ratio |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        for folder in arguments.folders:
            row = compare(folder, arguments.exports or Path(temporary), arguments.seconds)
            print(f"| {folder.name} | {row} |", flush=True)
