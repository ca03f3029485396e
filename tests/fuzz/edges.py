"""Runs each operator's recorded call on empty and extreme inputs, and prints what is no result or Error.

Usage: PYTHONPATH=tests python -m fuzz.edges FRAMEWORK [PATTERN ...] [--torch]

Each operator runs in a forked child, so that a crash or a hang is reported like any other fault.
"""

import argparse
import importlib
import mmap
import os
import resource
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

import opregistry
from differential import edges, recordings
from opregistry import catalog
from opregistry.graph.lowering import lowering_of

_CPU_SECONDS = 3
_SPARE_BYTES = 1 << 30


def run(call, on_tensors):
    inputs = _as_tensors(call.inputs) if on_tensors else call.inputs
    with suppress(opregistry.Error):
        opregistry.lookup(call.op)(*inputs, **call.attributes)


def _as_tensors(x):
    import torch

    if isinstance(x, list):
        return [_as_tensors(each) for each in x]
    return x if x is None or x.dtype.hasobject else torch.tensor(x)


def faults_of(call, on_tensors=False):
    """A line for each fault. After a crash, a new child goes on with the next variant."""
    variants = [*edges.empty(call), *edges.stray(call), *edges.extreme(call)]
    reached = np.frombuffer(mmap.mmap(-1, 8), np.int64)
    faults = {}
    while reached[0] < len(variants):
        reader, writer = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # that the parent has threads
            child = os.fork()
        if not child:
            _run_from(variants, reached, on_tensors, writer)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            fault = pipe.read()
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            fault = fault or ("a hang" if code == -signal.SIGPROF else signal.Signals(-code).name)
            faults.setdefault(fault, f"{call.op}, {variants[reached[0]][0]}: {fault}")
            reached[0] += 1
    return list(faults.values())


def _run_from(variants, reached, on_tensors, pipe):
    """In the child. `reached` is shared with the parent."""
    try:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + _SPARE_BYTES, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for _, call in variants[reached[0] :]:
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
            run(call, on_tensors)
            reached[0] += 1
        os._exit(0)
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        os.write(pipe, f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}".encode())
        os._exit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework")
    parser.add_argument("patterns", nargs="*", default=["*"], help="operator names, with wildcards")
    parser.add_argument("--torch", action="store_true", help="call on tensors, and not on arrays")
    arguments = parser.parse_args()
    calls = {
        call.op: call
        for call, _ in recordings.read(recordings.path_of(arguments.framework, recordings.SAMPLE))
        if call.inputs
        and "files" not in call.options
        and any(fnmatchcase(call.op.partition("::")[2], pattern) for pattern in arguments.patterns)
    }
    # The children inherit what the parent has imported.
    for name in calls:
        lowering_of(catalog.resolve(name))
    for call in list(calls.values())[:3]:
        run(call, arguments.torch)
    for module in ("onnx.reference.ops", "torch"):
        importlib.import_module(module)

    count = 0
    for call in calls.values():
        for fault in faults_of(call, arguments.torch):
            print(f"FAULT {fault}", flush=True)
            count += 1
    print(f"{len(calls)} operators, {count} faults")
    return bool(count)


if __name__ == "__main__":
    sys.exit(main())
