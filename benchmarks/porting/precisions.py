"""The size, error and CPU time of a model's float16 and int8 files, against its float32 file.

    python benchmarks/porting/precisions.py MODEL CALIBRATION_FOLDER TEST_FOLDER

Each folder holds a .npz of named inputs for each sample. The error is that of the worst output, in norm over
all test samples. The files run in onnxruntime on one thread.
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

import opregistry
from opregistry.api.norm_error import error_in_norm


def measure(proto, samples):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    results, seconds = [], []
    for feeds in samples * 3:
        start = time.process_time()
        results.append(session.run(None, feeds))
        seconds.append(time.process_time() - start)
    return proto.ByteSize(), [np.concatenate(each, None) for each in zip(*results, strict=True)], min(seconds)


def main(path, *folders):
    model = opregistry.load(path)
    calibration, tests = (
        [dict(np.load(file)) for file in sorted(Path(each).glob("*.npz"))] for each in folders
    )
    size, expected, seconds = measure(model.to_onnx(tests[0]), tests)
    cells = [f"{size / 1e6:.1f} MB, {seconds * 1e3:.1f} ms"]
    for options in {"precision": "float16"}, {"precision": "int8", "calibration": calibration}:
        own_size, got, own_seconds = measure(model.to_onnx(calibration[0], **options), tests)
        error = max(map(error_in_norm, got, expected))
        cells += [f"{own_size / size:.0%}", f"{error:.2%}", f"{own_seconds / seconds:.2f}"]
    print(" | ".join(cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
