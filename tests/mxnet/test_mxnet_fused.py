"""Fused and int8 networks, against what record_fused.py recorded."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opregistry
from support.mxnet_files import Symbol

RECORDINGS = sorted(Path(__file__).with_name("fused").glob("*.npz"))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_recorded_network(path, tmp_path):
    with np.load(path) as recording:
        arrays = dict(recording)
    for name in ("model-symbol.json", "model-0000.params"):
        arrays.pop(name).tofile(tmp_path / name)
    model, feeds = opregistry.load(tmp_path), {"data": arrays.pop("data")}
    with torch.no_grad():
        tensors = model.to_torch(feeds)(torch.tensor(feeds["data"]))
    for results in (model.run(feeds), tensors if isinstance(tensors, tuple) else [tensors]):
        for got, want in zip(results, arrays.values(), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6 * np.abs(want).max())


def test_an_int8_node_refuses_an_activation_that_would_see_levels(tmp_path):
    inner, outer = Symbol(), Symbol()
    layer = inner.op("Convolution", inner.var("x"), inner.var("w"), kernel=(1, 1), num_filter=1, no_bias=True)
    body = inner.document(inner.op("LeakyReLU", layer, act_type="gelu"))
    x, weight = outer.op("_contrib_quantize_v2", outer.var("data")), outer.var("w")
    node = outer.op("_sg_mkldnn_conv", x, weight, [x[0], 1], [x[0], 2], subgraphs=[body], quantized=True)
    one = np.ones((1, 1, 1, 1), np.float32)
    with pytest.raises(opregistry.Error, match="gelu"):
        opregistry.load(outer.save(tmp_path, node, weights={"w": one})).run({"data": one})


def test_a_violated_constraint_fails_the_run():
    with pytest.raises(opregistry.Error, match="Constraint violated"):
        opregistry.lookup("mxnet::_npx_constraint_check")(np.array([True, False]))
