"""Indexes, and the strings that some of them hold."""

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.errors import UnsupportedError
from support.netdefs import fills, floats, load, minidb, net, op, write

LOOK_UP = net(op("IndexGet", "index x", "ids"), op("IndexSize", "index", "size"), outputs="ids size")
KEYS = np.int64([9, -4, 2**40, 7, 3])


def filled(*more):
    return [
        *fills(keys=KEYS, more=np.int64([7, 100, 100, 8])),
        op("LongIndexCreate", "", "index"),
        op("IndexLoad", "index keys", "index", skip_first_entry=1),
        op("IndexGet", "index more", "unused"),
        *more,
    ]


def test_an_init_net_fills_an_index(tmp_path):
    model = load(tmp_path, LOOK_UP, filled(op("IndexFreeze", "index", "index")))
    ids, size = model.run({"x": np.int64([[9, -4, 2**40, 8], [100, 7, -5, 3]])})
    assert (ids.tolist(), size.tolist()) == ([[0, 1, 2, 6], [5, 3, 0, 4]], 7)


def test_an_index_that_still_grows_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="not frozen"):
        load(tmp_path, LOOK_UP, filled()).run({"x": KEYS})


def test_a_checkpoint_holds_an_index_of_strings(tmp_path):
    keys = {"dims": [2], "data_type": 4, "string_data": [b"the", "né".encode()]}
    index = {
        "name": "index",
        "type": "std::unique_ptr<caffe2::IndexBase>",
        "tensor": keys,
        "content": b"99 1",
    }
    minidb(tmp_path / "weights.minidb", index)
    model = opregistry.load(write(tmp_path / "predict_net.pb", LOOK_UP))
    for words in (np.array(["né", "dog", "the"]), np.array(["né".encode(), b"dog", b"the"])):
        assert model.run({"x": words})[0].tolist() == [2, 0, 1]
    with pytest.raises(opregistry.Error, match="UTF-8"):
        model.run({"x": np.array([b"\xff"])})


def test_a_later_string_operator_raises_the_opset_of_the_whole_file(tmp_path):
    ops = (
        op("StringStartsWith", "words", "found", prefix="a."),
        op("ReduceMax", "x", "y", axes=[1], keepdims=0),
    )
    model = load(tmp_path, net(*ops, outputs="found y"))
    feeds = {"words": np.array(["a.b", "ab"]), "x": floats(2, 3)}
    found, y = model.run(feeds)
    assert (found.tolist(), y.tolist()) == ([True, False], feeds["x"].max(1).tolist())
    onnx.checker.check_model(proto := model.to_onnx(feeds), full_check=True)
    assert [each.version for each in proto.opset_import] == [20]
    with pytest.raises(UnsupportedError, match="RegexFullMatch needs opset 20"):
        model.to_onnx(feeds, opset=17)
    with pytest.raises(UnsupportedError, match="PyTorch"):
        model.to_torch(feeds)
