"""Fuzzes one file of a model with atheris, through reading and on into lowering.

Usage: PYTHONPATH=tests python -m fuzz.parsers {mxnet,caffe2,paddle,onnx,weights} [CPU_SECONDS]
"""

import os
import pickle
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import atheris
import numpy as np
import onnx

with atheris.instrument_imports(include=["opregistry.formats", "opregistry.graph"]):
    from fuzz import mutations
    from fuzz.watch import Watch
    from opregistry.formats import reading
    from opregistry.formats.caffe2 import netdef, reader  # noqa: F401
    from opregistry.formats.mxnet import reader as mxnet_reader  # noqa: F401
    from opregistry.formats.onnx import reader as onnx_reader  # noqa: F401
    from opregistry.formats.paddle import reader as paddle_reader  # noqa: F401
    from opregistry.formats.paddle import schema
    from opregistry.formats.request import Request
    from opregistry.graph.lower import lower
    from opregistry.graph.target import Target
    from opregistry.graph.value import DType
    from support import model_files, mxnet_files

TESTS = Path(__file__).parents[1]
MESSAGES = {
    ".pb": lambda: netdef.SCHEMA.new("NetDef"),
    ".pdmodel": lambda: schema.SCHEMA.new("ProgramDesc"),
    "": lambda: schema.SCHEMA.new("ProgramDesc"),
    ".onnx": onnx.ModelProto,
}
EARLY_ONNX = """g (float[1, 2, 4, 4] x, bool c) => (float[1, 2, 8, 8] y, float[1, 32] z) {
    a = Pad <paddings = [0, 0, 1, 1, 0, 0, 1, 1], mode = "edge"> (x)
    b = MaxPool <kernel_shape = [3, 3], strides = [1, 1], pads = [0, 0, 0, 0]> (a)
    d = ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (b)
    y = Upsample <height_scale = 2.0, width_scale = 2.0> (d)
    e, f = Split <axis = 1, split = [1, 1]> (d)
    h = Concat <axis = 1> (f, e)
    z = If (c) <then_branch = t () => (float[1, 32] p) { p = Reshape <shape = [1, 32]> (h) },
                else_branch = e () => (float[1, 32] q) { q = Flatten <axis = 1> (d) }>
}"""


def seed_files(target, root):
    """The files to mutate, each in a folder with the rest of its model."""

    def built(write):
        return write(Path(tempfile.mkdtemp(dir=root)), model_files.WEIGHTS)

    def copied(folder, *patterns):
        copy = shutil.copytree(TESTS / folder, root / folder)
        return [file for pattern in patterns for file in sorted(copy.glob(pattern))]

    if target == "mxnet":
        return [built(model_files.mxnet)[0], *copied("torch_modules/recordings/mxnet", "*.json")]
    if target == "caffe2":
        return [built(model_files.caffe2_text)[0], *copied("torch_modules/recordings/caffe2", "*.pb")]
    if target == "paddle":
        programs = copied("paddle/programs", "branches*/model.json", "branches*/*.pdmodel", "*/__model__")
        return [built(model_files.paddle_3)[0], *programs]
    if target == "onnx":
        early = onnx.ModelProto(ir_version=3, graph=onnx.parser.parse_graph(EARLY_ONNX))
        onnx.save(early, root / "early.onnx")
        return [built(model_files.onnx_external)[0], root / "early.onnx"]
    sparse = mxnet_files.sparse((2, 3), np.ones(2, np.float32), [0, 1, 2], [2, 0])
    (root / "sparse.params").write_bytes(mxnet_files.params({"w": sparse}))
    (root / "state.pdparams").write_bytes(pickle.dumps({"layer": model_files.WEIGHTS}, 4))
    writers = model_files.mxnet, model_files.caffe2_text, model_files.caffe2_minidb, model_files.paddle_2
    return [*(built(write)[1] for write in writers), root / "sparse.params", root / "state.pdparams"]


def read_and_lower(file):
    source = reading.read(file, Request())
    untyped = [value.name for value in source.graph.inputs if value.shape is None]
    lower(source, Target("onnx", native=False), dict.fromkeys(untyped, (DType.FLOAT, (2, 3, 8, 8))))


def main(target, cpu_seconds="40"):
    root = Path(tempfile.mkdtemp(prefix=f"fuzz-{target}-"))
    files, corpus = seed_files(target, root), root / "corpus"
    use = reading.read_weights if target == "weights" else read_and_lower
    originals = [file.read_bytes() for file in files]
    corpus.mkdir()
    # The first byte of an input says which file it replaces.
    for index, file in enumerate(files):
        use(file)
        (corpus / str(index)).write_bytes(bytes([index]) + originals[index])
    watch, deadline = Watch(cpu_seconds=2), time.process_time() + float(cpu_seconds)

    def mutate(data, most, seed):
        draw, head, contents = random.Random(seed), data[:1] or b"\0", data[1:]
        suffix = files[head[0] % len(files)].suffix
        try:
            if suffix == ".json" and draw.random() < 0.9:
                return (head + mutations.in_json(contents, draw))[:most]
            if suffix in MESSAGES and draw.random() < 0.8:
                return (head + mutations.in_message(MESSAGES[suffix](), contents, draw))[:most]
        except Exception:  # it is no longer well-formed, or the field cannot hold the new value
            pass
        return head + atheris.Mutate(contents, most - 1)

    def trial(data):
        index = data[0] % len(files) if data else 0
        files[index].write_bytes(data[1:])
        kept = root / f"fault{watch.trials}-{files[index].name}"
        if watch.finds_a_fault(lambda: use(files[index]), kept):
            kept.write_bytes(data[1:])
        files[index].write_bytes(originals[index])
        if time.process_time() > deadline:
            print(f"{watch.trials} trials, {len(watch.findings)} faults", flush=True)
            os._exit(bool(watch.findings))

    atheris.Setup(
        [sys.argv[0], str(corpus), "-max_len=20000", "-verbosity=0", f"-artifact_prefix={root}/"],
        trial,
        custom_mutator=mutate,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
