"""Finding and reading symbols and params."""

import io
import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

import opregistry
from opregistry.formats.mxnet.framework import parse
from support.mxnet_files import NUMPY_MODE, V1, V2, Symbol, archive, dense, params, sparse

X = np.float32([[1, 2, 3]])
WEIGHT = np.float32([[1, 0, 1], [0, 2, 0]])


def dense_layer(folder):
    s = Symbol()
    layer = s.op("FullyConnected", s.var("data"), s.var("fc_weight"), name="fc", num_hidden=2, no_bias=True)
    return s.save(folder, s.op("Activation", layer, act_type="relu"), weights={"fc_weight": WEIGHT})


def read_back(tmp_path, entry):
    (tmp_path / "w.params").write_bytes(params({"aux:w": entry}))
    return opregistry.load_weights(tmp_path / "w.params")["w"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(3L, 3L)", (3, 3)),
        ("[3,]", (3,)),
        ("()", ()),
        ("(None, -1)", (None, -1)),
        ("((1, 2), (0,3))", ((1, 2), (0, 3))),
        ("true", True),
        ("1e-05", 1e-5),
        ("max", "max"),
    ],
)
def test_attribute_spellings(text, value):
    assert parse(text) == value


@pytest.mark.parametrize("layout", [None, V1, V2, NUMPY_MODE])
@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_dense_layouts(tmp_path, layout, dtype):
    np.testing.assert_array_equal(
        read_back(tmp_path, dense(WEIGHT.astype(dtype), layout)), WEIGHT.astype(dtype), strict=True
    )


def test_a_scalar_in_numpy_mode(tmp_path):
    np.testing.assert_array_equal(
        read_back(tmp_path, dense(np.array(2.5), NUMPY_MODE)), np.array(2.5), strict=True
    )


def test_sparse_arrays_become_dense(tmp_path):
    rows = read_back(tmp_path, sparse((3, 3), WEIGHT, [0, 2]))
    assert rows.tolist() == [[1, 0, 1], [0, 0, 0], [0, 2, 0]]
    assert (
        read_back(tmp_path, sparse((2, 3), np.float32([1, 1, 2]), [0, 2, 3], [0, 2, 1])).tolist()
        == WEIGHT.tolist()
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (sparse((3, 3), WEIGHT, [0, 7]), "indices"),
        (sparse((2, 3), np.float32([1]), [0, 1 << 40, 1], [0]), "indices"),
        (sparse((1 << 40, 3), WEIGHT, [0, 1]), "too large"),
    ],
)
def test_bad_sparse_arrays(tmp_path, entry, cause):
    with pytest.raises(opregistry.FileError, match=cause):
        read_back(tmp_path, entry)


def test_the_archives_of_version_2(tmp_path):
    rows = {"data": WEIGHT, "indices": [0, 2], "shape": [3, 3], "format": b"\x93NUMPY, but no valid header"}
    csr = rows | {"data": np.float32([1, 1, 2]), "indices": [0, 2, 1], "indptr": [0, 2, 3], "shape": [2, 3]}
    entries = {"arg:fc_weight": WEIGHT, "aux:half": WEIGHT.astype(bfloat16).view([("bfloat16", "<u2")])}
    entries |= {f"arg:rows/{key}": part for key, part in rows.items()}
    entries |= {f"csr/{key}": part for key, part in csr.items()}
    dense_layer(tmp_path)
    (tmp_path / "model-0000.params").write_bytes(archive(entries))
    assert opregistry.load(tmp_path).run({"data": X})[0].tolist() == [[4, 4]]
    arrays = opregistry.load_weights(tmp_path / "model-0000.params")
    assert arrays.pop("rows").tolist() == [[1, 0, 1], [0, 0, 0], [0, 2, 0]]
    assert arrays["half"].dtype == bfloat16
    assert {name: each.tolist() for name, each in arrays.items()} == dict.fromkeys(
        ("fc_weight", "half", "csr"), WEIGHT.tolist()
    )


def header_of_a_huge_array():
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (archive({"w": WEIGHT})[:-9], "damaged"),
        (archive({"w": header_of_a_huge_array()}), "too short"),
        (archive({"w": np.array([{}])}), "plain arrays"),
        (archive({"w": np.array(["text"])}), "dtype"),
        (archive({"w/data": WEIGHT, "w/indices": [0, 7], "w/shape": [3, 3]}), "indices"),
    ],
    ids=range(5),
)
def test_bad_archives(tmp_path, contents, cause):
    (tmp_path / "w.params").write_bytes(contents)
    with pytest.raises(opregistry.FileError, match=rf"w\.params.*{cause}"):
        opregistry.load_weights(tmp_path / "w.params")


def test_every_truncation_of_params_is_an_error(tmp_path):
    whole = params({"a": dense(WEIGHT), "b": sparse((3, 3), WEIGHT, [0, 2])})
    for length in range(8, len(whole)):
        (tmp_path / "w.params").write_bytes(whole[:length])
        with pytest.raises(opregistry.FileError, match=r"w\.params is damaged"):
            opregistry.load_weights(tmp_path / "w.params")


@pytest.mark.parametrize("name", ["", "model", "model-symbol.json", "model-0000.params", "model-0000"])
def test_any_name_of_a_model(tmp_path, name):
    dense_layer(tmp_path)
    assert opregistry.load(tmp_path / name).run({"data": X})[0].tolist() == [[4, 4]]


def test_the_latest_epoch_unless_one_is_named(tmp_path):
    dense_layer(tmp_path)
    (tmp_path / "model-0010.params").write_bytes(params({"fc_weight": dense(WEIGHT * 2)}))
    latest = opregistry.load(tmp_path)
    assert latest.run({"data": X})[0].tolist() == [[8, 8]]
    assert "model-0010.params" in latest.notes[0]
    assert opregistry.load(tmp_path / "model-0000.params").run({"data": X})[0].tolist() == [[4, 4]]


def test_weights_with_another_prefix_or_given_as_arrays(tmp_path):
    symbol = dense_layer(tmp_path)
    (tmp_path / "model-0000.params").rename(tmp_path / "trained.params")
    assert opregistry.load(symbol).run({"data": X})[0].tolist() == [[4, 4]]
    assert opregistry.load(symbol, {"arg:fc_weight": WEIGHT * 3}).run({"data": X})[0].tolist() == [[12, 12]]


def test_another_models_weights_are_not_taken(tmp_path):
    symbol = dense_layer(tmp_path)
    (tmp_path / "other-symbol.json").write_text(symbol.read_text())
    with pytest.raises(opregistry.FileError, match="no other-NNNN"):
        opregistry.load(tmp_path / "other")


def test_a_missing_weight_is_named(tmp_path):
    with pytest.raises(opregistry.FileError, match="fc_weight"):
        opregistry.load(dense_layer(tmp_path), {"unrelated": WEIGHT})


@pytest.mark.parametrize("with_symbol", [False, True])
def test_gluon_parameters_say_how_to_export(tmp_path, with_symbol):
    if with_symbol:
        dense_layer(tmp_path)
    (tmp_path / "net.params").write_bytes(params({"features.0.weight": dense(WEIGHT)}))
    with pytest.raises(opregistry.FileError, match=r"net\.export"):
        opregistry.load(tmp_path / "net.params")


@pytest.mark.parametrize(
    ("key", "version"), [("attr", 905), ("attr", 1100), ("attrs", 10200), ("attrs", 20000)]
)
def test_the_layouts_since_0_9(tmp_path, key, version):
    s = Symbol()
    best = s.op("argmax", s.op("_MulScalar", s.var("data"), scalar=-1), axis=-1)
    text = json.dumps(s.document(best, version=version)).replace('"attrs"', f'"{key}"', len(s.nodes))
    (tmp_path / "model-symbol.json").write_text(text)
    assert opregistry.load(tmp_path).run({"data": WEIGHT})[0].tolist() == [1, 0]


def test_names_that_numpy_mode_had_in_1_6(tmp_path):
    s = Symbol()
    ones = s.op("_np_broadcast_to", s.op("_np_ones_like", s.var("data")), shape=(2, 3))
    path = s.save(tmp_path, ones, s.op("_np_zeros_like", ones), version=10600, is_np_shape=1)
    results = opregistry.load(path).run({"data": X})
    assert [each.tolist() for each in results] == [[[1] * 3] * 2, [[0] * 3] * 2]


def test_the_layout_of_0_8(tmp_path):
    nodes = [
        {"op": "null", "name": name, "param": {}, "inputs": []} for name in ("data", "bn_gamma", "bn_beta")
    ]
    nodes += [
        {
            "op": "BatchNorm",
            "name": "bn",
            "param": {"eps": "0"},
            "attr": {"ctx_group": "a"},
            "inputs": [[0, 0], [1, 0], [2, 0]],
        },
        {"op": "argmax", "name": "best", "param": {"axis": "-1"}, "inputs": [[3, 0]]},
    ]
    (tmp_path / "old.json").write_text(json.dumps({"nodes": nodes, "heads": [[3, 0], [4, 0]]}))
    stored = {"bn_gamma": 9, "bn_beta": 1, "bn_moving_mean": 2, "bn_moving_var": 4}
    model = opregistry.load(
        tmp_path / "old.json", {key: np.float32([value]) for key, value in stored.items()}
    )
    assert [each.tolist() for each in model.run({"data": np.float32([[4], [8]])})] == [[[2], [4]], [1]]


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"nodes": []}',
        '{"nodes": [], "heads": [[0, 0]]}',
        '{"nodes": [{"op": "relu", "name": "a", "inputs": [[0, 0]]}], "heads": [[0, 0]]}',
        '{"nodes": [{"op": "null", "name": "a", "inputs": []}], "heads": [[0, 1]]}',
        '{"nodes": [{"op": 3, "name": "a", "inputs": []}], "heads": [[0, 0]]}',
        '{"nodes": [{"op": "null", "na',
        "[" * 100000,
    ],
    ids=range(8),
)
def test_bad_symbols_are_named(tmp_path, text):
    (tmp_path / "bad-symbol.json").write_text(text)
    with pytest.raises(opregistry.FileError, match=r"bad-symbol\.json"):
        opregistry.load(tmp_path / "bad-symbol.json")


def test_an_operator_with_no_attributes_ignores_any(tmp_path):
    s = Symbol()
    path = s.save(tmp_path, s.op("ones_like", s.var("data"), dtype="int32"))
    np.testing.assert_array_equal(opregistry.load(path).run({"data": X})[0], np.ones_like(X), strict=True)


@pytest.mark.parametrize("name", ["fc", "fc_output"])
def test_cutting_at_a_layer(tmp_path, name):
    assert opregistry.load(dense_layer(tmp_path), outputs=[name]).run({"data": -X})[0].tolist() == [[-4, -4]]
