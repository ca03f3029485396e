"""Whatever arrays and attributes are written, the readers give them back."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opregistry
from opregistry.formats.caffe2.netdef import read_net
from opregistry.formats.mxnet.framework import parse
from opregistry.formats.paddle.weights import read_records
from support import model_files, mxnet_files, netdefs
from support.properties import seeded_examples

DTYPES = ["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]
NAMES = st.text("abXY_09./é模", min_size=1, max_size=12)
INT64S = st.integers(-(2**63), 2**63 - 1)


def weights(dtypes, min_dims=0):
    shapes = arrays.array_shapes(min_dims=min_dims, max_dims=4, min_side=0, max_side=3)
    return st.dictionaries(NAMES, arrays.arrays(st.sampled_from(dtypes), shapes), min_size=1, max_size=3)


def assert_same(got, written):
    assert list(got) == list(written)
    for name, array in written.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


@seeded_examples(40)
@given(
    weights(DTYPES, min_dims=1),
    st.sampled_from([None, mxnet_files.V1, mxnet_files.V2, mxnet_files.NUMPY_MODE]),
)
def test_mxnet_params(tmp_path, written, layout):
    entries = {f"arg:{name}": mxnet_files.dense(array, layout) for name, array in written.items()}
    (tmp_path / "a.params").write_bytes(mxnet_files.params(entries))
    assert_same(opregistry.load_weights(tmp_path / "a.params"), written)


@seeded_examples(60)
@given(
    st.none() | st.booleans() | INT64S | st.floats(allow_nan=False) | st.lists(INT64S | st.none()).map(tuple)
)
def test_mxnet_attributes(value):
    assert repr(parse(str(value))) == repr(value)


@seeded_examples(40)
@given(weights(DTYPES), st.integers(0, 5), st.sampled_from("CF"), st.sampled_from("<>"))
def test_pickles(tmp_path, written, protocol, order, byte_order):
    stored = {
        name: array.astype(array.dtype.newbyteorder(byte_order), order) for name, array in written.items()
    }
    (tmp_path / "a.pdparams").write_bytes(pickle.dumps(stored, protocol))
    assert_same(opregistry.load_weights(tmp_path / "a.pdparams"), written)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_large_pickled_arrays_are_whole_and_writable(tmp_path, protocol):
    written = {"w": netdefs.floats(300, 100), "columns": np.asfortranarray(netdefs.floats(100, 300))}
    (tmp_path / "a.pdparams").write_bytes(pickle.dumps(written, protocol))
    read = opregistry.load_weights(tmp_path / "a.pdparams")
    assert_same(read, written)
    assert all(array.flags.writeable and array.flags.c_contiguous for array in read.values())


@seeded_examples(25)
@given(weights(["float32"]))
def test_paddle_records_and_minidb(tmp_path, written):
    records = read_records(model_files.paddle_records(tmp_path / "params", *written.values()))
    assert_same(dict(zip(written, records, strict=True)), written)
    file = netdefs.minidb(tmp_path / "a.minidb", *(netdefs.tensor_blob(*each) for each in written.items()))
    assert_same(opregistry.load_weights(file), written)


@seeded_examples(40)
@given(weights(["float32", "int32", "int64"]), st.sampled_from(["init_net.pb", "init_net.pbtxt"]))
def test_caffe2_init_nets(tmp_path, written, name):
    # A lone zero of this shape is the dummy that exporters write for an input.
    written = {
        key: array + 1 if array.shape == (1, 1) and not array.any() else array
        for key, array in written.items()
    }
    file = netdefs.write(tmp_path / name, netdefs.net(*netdefs.fills(**written)))
    assert_same(opregistry.load_weights(file), written)


@seeded_examples(40)
@given(
    INT64S,
    st.floats(width=32, allow_nan=False),
    st.text(),
    st.lists(INT64S).map(tuple),
    st.sampled_from(["a.pb", "a.pbtxt"]),
)
def test_caffe2_arguments(tmp_path, whole, real, text, wholes, name):
    op = netdefs.op("Relu", "x", "y", whole=whole, real=real, text=text, wholes=wholes)
    [read] = read_net(netdefs.write(tmp_path / name, netdefs.net(op))).ops
    assert np.float32(read.arguments.pop("real")) == real
    assert read.arguments == {"whole": whole, "text": text, "wholes": wholes}
