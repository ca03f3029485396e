"""CPU time and peak memory of loading, running and porting, as a model grows tenfold in nodes or weights.

    python benchmarks/porting/scaling.py

Each step runs in a new process. Its figures leave out the imports.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import opregistry.cli.port
from support.tiny_models import write_mxnet

# Residual blocks of three nodes, and their width.
SIZES = [(200, 8), (2000, 8), (25, 1000), (25, 3162)]
STEPS = {
    "load": lambda folder, x: opregistry.load(folder),
    "run": lambda folder, x: opregistry.load(folder).run({"data": x}),
    "save": lambda folder, x: opregistry.load(folder).save(folder / "out" / "ported.onnx", {"data": x}),
    "port": lambda folder, x: opregistry.cli.main(
        ["port", str(folder), "-o", str(folder / "out" / "ported.onnx"), "--shape", f"N,{x.size}"]
    ),
}


def write_model(folder, blocks, width):
    matrix = np.random.default_rng(0).standard_normal((width, width), np.float32) / width
    layers, x = [], "data"
    for index in range(blocks):
        layers += [
            ("FullyConnected", f"fc{index}", [x, f"w{index}"], {"num_hidden": width, "no_bias": True}),
            ("Activation", f"tanh{index}", [f"fc{index}"], {"act_type": "tanh"}),
            ("elemwise_add", f"sum{index}", [x, f"tanh{index}"], {}),
        ]
        x = f"sum{index}"
    write_mxnet(folder, layers, {f"w{index}": matrix for index in range(blocks)})


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(step, folder, width):
    start, before = time.process_time(), peak_megabytes()
    try:
        STEPS[step](folder, np.ones((1, width), np.float32))
    finally:
        print(f"{time.process_time() - start:.1f} s, {peak_megabytes() - before:.0f} MB")


def in_new_process(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


if __name__ == "__main__" and len(sys.argv) > 1:
    task, folder, blocks, width = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])
    write_model(folder, blocks, width) if task == "write" else measure(task, folder, width)
elif __name__ == "__main__":
    print(f"| nodes | weights | {' | '.join(STEPS)} |\n" + "|---" * (2 + len(STEPS)) + "|")
    for blocks, width in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process("write", folder, blocks, width)
            cells = [in_new_process(step, folder, blocks, width)[-1] for step in STEPS]
        print(f"| {3 * blocks} | {4 * blocks * width**2 / 1e6:.0f} MB | {' | '.join(cells)} |", flush=True)
