"""Operators from MXNet's plugins and examples, which no wheel has, and others that cannot be recorded."""

import numpy as np
import pytest
import torch

import opregistry
from support.built_graphs import normal
from support.mxnet_files import Symbol, output


def test_warp_ctc_is_a_softmax_with_the_gradient_of_the_loss(tmp_path):
    s = Symbol()
    label = s.op("Cast", s.op("Reshape", s.var("label"), shape=(-1,)), dtype="int32")
    model = opregistry.load(
        s.save(tmp_path, s.op("WarpCTC", s.var("data"), label, input_length=5, label_length=3))
    )
    scores, labels = normal(10, 4), np.float32([[1, 0, 3], [2, 2, 0]])
    assert model.input_names == ["data"]
    np.testing.assert_allclose(model.run({"data": scores})[0], torch.tensor(scores).softmax(1), rtol=1e-5)

    ours, theirs = (torch.tensor(scores, requires_grad=True) for _ in range(2))
    module = model.to_torch({"data": scores, "label": labels}, losses=True)
    module(ours, torch.tensor(labels)).sum().backward()
    logs = theirs.view(5, 2, 4).log_softmax(2)
    torch.nn.functional.ctc_loss(
        logs, torch.tensor([[1, 3], [2, 2]]), [5, 5], [2, 2], reduction="sum"
    ).backward()
    np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-5)


def test_the_first_multibox_prior_ignores_the_maps_shape():
    priors = opregistry.lookup("mxnet::MultiBoxPrior")(normal(1, 1, 1, 2), sizes=(0.5,), ratios=(9, 4))
    expected = [
        [0, 0.25, 0.5, 0.75],
        [-0.25, 0.375, 0.75, 0.625],
        [0.5, 0.25, 1, 0.75],
        [0.25, 0.375, 1.25, 0.625],
    ]
    np.testing.assert_allclose(priors[0], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["MultiBoxDetection", "MultiBoxTarget", "Proposal"])
def test_a_name_from_before_contrib(name):
    assert opregistry.lookup(f"mxnet::{name}").name == f"_contrib_{name}"


def test_a_cut_drops_a_label_that_only_the_other_outputs_need(tmp_path):
    s = Symbol()
    data = s.var("data")
    target = s.op("SliceChannel", s.var("label"), num_outputs=2)
    probabilities = s.op("SoftmaxOutput", data, output(target, 0))
    loss = s.op("MakeLoss", s.op("broadcast_sub", data, output(target, 1)))
    path = s.save(tmp_path, loss, s.op("BlockGrad", probabilities, name="scores"))
    assert opregistry.load(path).input_names == ["data", "label"]
    model = opregistry.load(path, outputs=["scores"])
    assert model.input_names == ["data"]
    np.testing.assert_allclose(model.run({"data": np.zeros((1, 4), np.float32)})[0], [[0.25] * 4])


@pytest.mark.parametrize(
    ("name", "matrix", "cause"),
    [
        ("_linalg_inverse", [[1, 2], [2, 4]], "singular"),
        ("_linalg_potrf", [[1, 2], [2, 1]], "positive definite"),
        ("_npi_eigvals", [[0, 1], [-1, 0]], "complex"),
    ],
)
def test_a_matrix_that_mxnet_refused(name, matrix, cause):
    for make in (np.float32, torch.Tensor):
        with pytest.raises(opregistry.Error, match=cause):
            opregistry.lookup(f"mxnet::{name}")(make(matrix))


@pytest.mark.parametrize("name", ["_CachedOp", "_CachedOpThreadSafe", "_sg_onednn_batch_dot"])
def test_a_node_that_carries_its_own_graph(tmp_path, name):
    inner, s = Symbol(), Symbol()
    body = inner.document(inner.op("batch_dot", inner.var("a"), inner.var("b")))
    copied = s.op("_CrossDeviceCopy", s.var("data0"))
    model = opregistry.load(s.save(tmp_path, s.op(name, copied, s.var("data1"), subgraphs=[body])))
    a, b = normal(2, 3, 4), normal(2, 4, 1)
    np.testing.assert_allclose(model.run({"data0": a, "data1": b})[0], a @ b, rtol=1e-5)


def test_cudnn_batch_norm_is_batch_norm():
    inputs = normal(2, 3, 4), *np.abs(normal(4, 3))
    results = (
        opregistry.lookup(f"mxnet::{name}")(*inputs, fix_gamma=False)
        for name in ("CuDNNBatchNorm", "BatchNorm")
    )
    np.testing.assert_array_equal(*results)
