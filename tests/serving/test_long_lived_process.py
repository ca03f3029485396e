import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import opregistry
from opregistry.backends.onnxruntime import session
from opregistry.io import forks
from support.tiny_models import EXAMPLE, random, write_mxnet

PROGRAMS = Path(__file__).parents[1] / "paddle" / "programs"
IMAGES = {"data": np.load(EXAMPLE / "recording.npz")["in:data"]}


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy])
def test_a_deep_model_is_copied_after_a_run_and_without_its_files(tmp_path, duplicate):
    names = ["data", *(f"layer{index}" for index in range(1200))]
    write_mxnet(tmp_path / "deep", [("negative", b, [a], {}) for a, b in pairwise(names)], {})
    model, feeds = opregistry.load(tmp_path / "deep"), {"data": random(2, 3)}
    model.run(feeds)
    (tmp_path / "deep").rename(tmp_path / "moved")
    np.testing.assert_array_equal(duplicate(model).run(feeds)[0], feeds["data"])


@pytest.mark.parametrize("name", ["decoder_2", "branches_3", "dynamic_rnn_1"])
def test_control_flow_survives_pickle(name):
    model, recording = opregistry.load(PROGRAMS / name), np.load(PROGRAMS / name / "recording0.npz")
    assert through_pickle(model).verify(dict(recording)).matches


def test_an_onnx_file_survives_pickle(tmp_path):
    opregistry.load(EXAMPLE).save(tmp_path / "shapes.onnx")
    model = opregistry.load(tmp_path / "shapes.onnx")
    np.testing.assert_array_equal(through_pickle(model).run(IMAGES), model.run(IMAGES))


def test_errors_survive_pickle():
    with pytest.raises(opregistry.Error) as caught:
        opregistry.load(EXAMPLE).run({"data": random(2, 2)})
    assert repr(through_pickle(caught.value)) == repr(caught.value)


def test_threads_share_one_session_from_the_first_run():
    model, start, before = opregistry.load(EXAMPLE), threading.Barrier(4), set(forks._OWNERS)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (start.wait(), model.run(IMAGES)), range(4)))
    assert len(set(forks._OWNERS) - before) == 1


def test_a_dropped_model_frees_its_weights_and_its_session_at_once(tmp_path):
    layers = [("FullyConnected", "fc", ["data", "w"], {"num_hidden": 1024, "no_bias": True})]
    write_mxnet(tmp_path / "wide", layers, {"w": random(1024, 1024)})
    before = set(forks._OWNERS)
    gc.disable()
    try:
        model = opregistry.load(tmp_path / "wide")
        model.run({"data": random(1, 1024)})
        held = [weakref.ref(each) for each in (model.weights["w"], *set(forks._OWNERS) - before)]
        del model
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


def test_direct_calls_keep_few_sessions_with_threads():
    x = random(1 << 16)
    for scalar in range(2, 9):
        np.testing.assert_array_equal(opregistry.lookup("mxnet::_mul_scalar")(x, scalar=scalar), x * scalar)
    assert len(session.CallSession._threaded) == 2


def test_a_forked_child_runs_the_model_drops_it_and_ends():
    script = """if True:
        import gc, os, sys, numpy, opregistry
        feeds = {"data": numpy.ones((1, 3, 32, 32), "f")}
        engine = opregistry.load(sys.argv[1]).compile(feeds, threads=2)
        [expected] = engine.run(feeds)
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        numpy.testing.assert_allclose(engine.run(feeds)[0], expected, atol=1e-6)
        del engine
        gc.collect()
    """
    subprocess.run([sys.executable, "-c", script, EXAMPLE], check=True, timeout=120)
