"""python caffe2_scenarios.py NAME PLUGIN: what test_plugins.py checks of Caffe2 sources."""

import copy
import pickle
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scenarios import X, close

import opregistry

FOLDER = Path(sys.argv[2]).parent


def net(*operators, outputs="y"):
    """Each operator is its type, its inputs and its outputs, where a letter names a blob."""
    text = ""
    for kind, reads, writes, *arguments in operators:
        blobs = [f'input: "{name}"' for name in reads] + [f'output: "{name}"' for name in writes]
        text += f'op {{ type: "{kind}" {" ".join(blobs + arguments)} }} '
    text += 'external_input: "x" ' + " ".join(f'external_output: "{name}"' for name in outputs)
    (FOLDER / "predict_net.pbtxt").write_text(text)
    return opregistry.load(FOLDER / "predict_net.pbtxt", {})


def runs(model, *inputs):
    return [model.run({"x": x})[0] for x in inputs]


def members_last_as_long_as_their_model():
    first, second = net(("CountRuns", "x", "y")), net(("CountRuns", "x", "y"))
    close(runs(first, X, X), [X, 2 * X])
    close(runs(second, X), [X])
    # Another rank lowers the model again.
    close(runs(first, X[0]), [3 * X[0]])
    close(runs(net(("CountRuns", "x", "h"), ("CountRuns", "h", "y")), X, X), [X, 4 * X])
    close([opregistry.lookup("CountRuns")(X) for _ in range(2)], [X, X])
    close(runs(net(("Delay", "x", "y")), X, 2 * X, 3 * X), [X, X, 2 * X])
    close(runs(net(("Accumulate2", "x", "y")), X, X, X), [X, 2 * X, 3 * X])
    close(opregistry.lookup("ShowMember")(X), X)


def each_session_and_module_has_its_own():
    model = net(("CountRuns", "x", "y"))
    runs(model, X)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(opregistry.ort_library_path())
    file = model.to_onnx({"x": X}, native=True).SerializeToString()
    for session in [onnxruntime.InferenceSession(file, options) for _ in range(2)]:
        close([session.run(None, {"x": X})[0] for _ in range(2)], [X, 2 * X])
    # The runs that tune an engine do not count.
    close(runs(model.compile({"x": X}), X, X), [X, 2 * X])
    module = model.to_torch({"x": X})
    model.save_torch(FOLDER / "ported", {"x": X})
    written = runpy.run_path(str(FOLDER / "ported" / "model.py"))["Model"]()
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module)), written):
        close(torch.stack([each(torch.tensor(X)) for _ in range(2)]), [X, 2 * X])


def threads_take_turns():
    model = net(("CountRuns", "x", "y"))
    module = model.to_torch({"x": X})
    runs(model, X)
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: runs(model, X)[0][1, 0], range(12))
        assert sorted(counts) == list(range(2, 14))
        counts = pool.map(lambda _: module(torch.tensor(X))[1, 0].item(), range(12))
        assert sorted(counts) == list(range(1, 13))


def an_output_in_place_starts_as_its_input():
    first = np.eye(1, 6, dtype=np.float32).reshape(2, 3)
    given = X.copy()
    close(opregistry.lookup("RaiseFirst")(given, given), X + first)
    model = net(("Copy", "x", "y"), ("RaiseFirst", "yx", "y"))
    close(runs(model, given, given), [X + 10 * first] * 2)
    close(model.to_torch({"x": X})(torch.tensor(X)), X + 10 * first)
    close(given, X)


def types_come_from_the_kernel():
    shape = net(("SumToScalar", "x", "h"), ("Shape", "h", "y"))
    assert runs(shape, X)[0].tolist() == []
    assert opregistry.lookup("TypeNumbers")(X.astype(np.int64), dtype=13).tolist() == [10, 0, 8]
    numbers = net(("TypeNumbers", "x", "y", 'arg { name: "dtype" i: 2 }'))
    assert runs(numbers, X)[0].tolist() == [1, 1, 4]
    wide = np.ones((2, 5), np.float32)
    close(runs(net(("Picky", "x", "h"), ("Negative", "h", "y")), wide), [-wide])
    with pytest.raises(opregistry.Error, match=r"output 0 is \[6\].*plugins.declare"):
        runs(net(("Moody", "x", "y")), X)


def an_empty_kernel_is_an_error():
    for name in ("DoesNothing", "OnlyAllocates"):
        for run in (opregistry.lookup(name), lambda x, name=name: runs(net((name, "x", "y")), x)):
            with pytest.raises(opregistry.Error, match="wrote no output"):
                run(X)
    # Zeros that were written are a result, and finding that out is no run.
    close(runs(net(("CountRuns", "x", "y")), 0 * X, X), [0 * X, 2 * X])


def caffe2_semantics():
    members_last_as_long_as_their_model()
    each_session_and_module_has_its_own()
    threads_take_turns()
    an_output_in_place_starts_as_its_input()
    types_come_from_the_kernel()
    an_empty_kernel_is_an_error()


if __name__ == "__main__":
    opregistry.load_plugin(sys.argv[2])
    globals()[sys.argv[1]]()
