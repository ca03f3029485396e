import numpy as np
import pytest

import opregistry
from support.tiny_models import random, write_classifier

IMAGE = random(1, 3, 12, 12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return opregistry.load(write_classifier(tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize(
    ("feeds", "told"),
    [
        ({"image": IMAGE}, r"no input 'image'. Its inputs are \['data'\]"),
        ({}, "'data' is missing"),
        (IMAGE, r"as a dict, with the keys \['data'\]"),
        ({"data": IMAGE[0]}, r"'data' is float32\[3, 12, 12\], but the model takes 4 axes"),
        ({"data": IMAGE.astype(np.float64)}, "'data' is float64, but the model takes float32"),
        ({"data": IMAGE.astype(np.uint8)}, "'data' is uint8, but the model takes float32"),
        (
            {"data": random(1, 3, 13, 12)},
            r"(?s)mxnet::FullyConnected: .*'fc'.*'data' is float32\[1, 3, 13, 12\]",
        ),
        (
            {"data": random(1, 12, 12, 3)},
            r"(?s)mxnet::Convolution: .*'conv'.*'data' is float32\[1, 12, 12, 3\]",
        ),
        ({"data": "picture.png"}, "'data' has the dtype"),
    ],
)
def test_a_wrong_feed_is_told_in_the_models_terms(model, feeds, told):
    with pytest.raises(opregistry.Error, match=told) as failure:
        model.run(feeds)
    assert ".cc:" not in str(failure.value)


def test_a_wrong_example_is_told_in_the_same_way(model):
    for port in (model.to_onnx, model.to_torch):
        with pytest.raises(opregistry.Error, match="'data' is float64, but the model takes float32"):
            port({"data": IMAGE.astype(np.float64)})


def test_lists_and_strided_arrays_are_taken(model):
    [expected] = model.run({"data": IMAGE})
    for given in (IMAGE.tolist(), np.asfortranarray(IMAGE), IMAGE.astype(">f4")):
        np.testing.assert_array_equal(model.run({"data": given})[0], expected, strict=True)


def test_of_undeclared_inputs_the_wrong_one_is_blamed(model_of):
    model = model_of(lambda g, ids, x, table: g.Gather(table, ids) + x, ["ids", "x"], {"table": random(4, 2)})
    with pytest.raises(opregistry.Error, match="'x' is int64, but the model takes float32"):
        model.run({"ids": np.array([1]), "x": np.array([1, 2])})


def test_a_failure_that_depends_on_the_data_names_the_legacy_node(model_of):
    model = model_of(lambda g, ids, table: g.Gather(table, ids), ["ids"], {"table": random(4, 2)})
    with pytest.raises(opregistry.Error, match=r"mxnet::Flatten: indices element out of .* \(node 'layer'\)"):
        model.run({"ids": np.array([7])})
