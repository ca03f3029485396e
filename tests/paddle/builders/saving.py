"""Saves a model in the installed Paddle's own format, with what Paddle computes from the saved files."""

import sys
from pathlib import Path

import numpy as np
import paddle

MAJOR = int(paddle.__version__[0])


def folder_for(name):
    folder = Path(sys.argv[1]) / f"{name}_{MAJOR}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(folder, program, names, fetches, executor, feed_sets, first=0):
    """An input that is (array, lengths) has a LoD."""
    for index, arrays in enumerate(feed_sets, first):
        feeds, recording = {}, {}
        for name, array in zip(names, arrays):  # noqa: B905
            if isinstance(array, tuple):
                feeds[name] = paddle.fluid.create_lod_tensor(array[0], [array[1]], paddle.fluid.CPUPlace())
                recording.update({f"in:{name}": array[0], f"in:{name}.lengths": np.int64(array[1])})
            else:
                feeds[name] = recording[f"in:{name}"] = array
        outputs = executor.run(program, feed=feeds, fetch_list=fetches, return_numpy=False)
        lengths = [np.diff(np.int64(offsets)) for each in outputs for offsets in each.lod()[::-1]]
        recording.update({f"out:{i}": np.array(each) for i, each in enumerate(outputs + lengths)})
        np.savez_compressed(str(folder / f"recording{index}.npz"), **recording)
    print(folder, [np.array(each).shape for each in outputs], flush=True)


def record_saved(folder, feed_sets):
    """For Paddle 2 and 3."""
    paddle.enable_static()
    # Paddle 2 cannot run a program with tensor arrays twice, so it is loaded each time.
    for index, arrays in enumerate(feed_sets):
        executor = paddle.static.Executor(paddle.CPUPlace())
        with paddle.static.scope_guard(paddle.static.Scope()):
            program, names, fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
            record(folder, program, sorted(names), fetches, executor, [arrays], index)
    paddle.disable_static()


def without_call_stacks(file):
    """They hold the paths of the machine that made the file."""
    if not file.exists():
        return
    desc = (paddle.fluid if MAJOR == 1 else paddle.base).proto.framework_pb2.ProgramDesc()
    desc.ParseFromString(file.read_bytes())
    for attribute in (each for block in desc.blocks for op in block.ops for each in op.attrs):
        if attribute.name == "op_callstack":
            del attribute.strings[:]
    file.write_bytes(desc.SerializeToString())


def save_layer(name, layer, shapes, feed_sets):
    """Through Paddle's translator of Python control flow. `shapes` has each input's shape and dtype."""
    folder = folder_for(name)
    specs = [paddle.static.InputSpec(shape, dtype, f"x{i}") for i, (shape, dtype) in enumerate(shapes)]
    layer.eval()
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=specs, full_graph=True), str(folder / "model"))
    for unused in folder.glob("*.info"):
        unused.unlink()
    without_call_stacks(folder / "model.pdmodel")
    record_saved(folder, feed_sets)
