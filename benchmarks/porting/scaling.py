"""CPU time and peak memory of loading, running and porting, as a model grows tenfold in nodes or weights.

    python benchmarks/porting/scaling.py [FORMAT ...]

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

import deep_models

import opregistry.cli.port

# Residual blocks of three nodes, and their width.
SIZES = [(200, 8), (2000, 8), (25, 1000), (25, 3162)]


def port(folder, x, *options):
    arguments = ["port", folder, "--shape", f"N,{x.size}", *options]
    try:
        opregistry.cli.main(list(map(str, arguments)))
    except SystemExit as stop:
        assert not stop.code


STEPS = {
    "load": lambda folder, x: opregistry.load(folder),
    "run": lambda folder, x: opregistry.load(folder).run({"x0": x}),
    "port": lambda folder, x: port(folder, x, "-o", folder / "out" / "ported.onnx"),
    "port --to torch": lambda folder, x: port(folder, x, "--to", "torch", "--no-check", "-o", folder / "out"),
}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(step, folder, width):
    if "torch" in step:
        import opregistry.backends.torch.source  # noqa: F401
    start, before = time.process_time(), peak_megabytes()
    STEPS[step](folder, np.ones((1, width), np.float32))
    print(f"{time.process_time() - start:.1f} s, {peak_megabytes() - before:,.0f} MB")


def in_new_process(*arguments):
    command = [sys.executable, __file__, "--child", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def main(kinds):
    print(f"| Format | Nodes | Weights | {' | '.join(STEPS)} |\n" + "|---" * (3 + len(STEPS)) + "|")
    for kind, (blocks, width) in [(kind, size) for kind in kinds for size in SIZES]:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(kind, folder, blocks, width)
            cells = [in_new_process(step, folder, blocks, width)[-1] for step in STEPS]
        megabytes = 4 * blocks * width**2 / 1e6
        print(f"| {kind} | {3 * blocks:,} | {megabytes:,.0f} MB | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__" and sys.argv[1:2] == ["--child"]:
    task, folder, blocks, width = sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:])
    measure(task, folder, width) if task in STEPS else deep_models.write(task, folder, blocks, width)
elif __name__ == "__main__":
    main(sys.argv[1:] or deep_models.WRITERS)
