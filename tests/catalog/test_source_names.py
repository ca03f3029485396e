"""Lookup by the names that source code uses."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import opregistry
from opregistry import catalog
from opregistry.catalog import source_names

NAMES = {
    "mxnet::_contrib_box_nms": "mx.nd.contrib.box_nms mx.contrib.sym.box_nms F.contrib.box_nms box_nms",
    "mxnet::BatchNorm": "gluon.nn.BatchNorm mx.sym.BatchNorm F.BatchNorm npx.batch_norm",
    "mxnet::FullyConnected": "Dense nn.Dense mxnet.symbol.op.FullyConnected mx.npx.fully_connected",
    "mxnet::_contrib_Proposal": "contrib.Proposal mxnet::op::ProposalOp",
    "mxnet::RNN": "gluon.rnn.LSTM",
    "mxnet::Concat": "mx.nd.concat mxnet::op::ConcatOp",
    "mxnet::_linalg_gemm2": "nd.linalg.gemm2",
    "mxnet::_npi_concatenate": "mx.np.concatenate F.np.concatenate",
    "mxnet::_image_resize": "gluon.data.vision.transforms.Resize nd.image.resize",
    "mxnet::_contrib_MultiBoxPrior": "mx.sym.contrib.MultiBoxPrior",
    "paddle::nearest_interp": "paddle.nn.functional.interpolate F.interpolate interpolate",
    "paddle::p_norm": "_C_ops.p_norm paddle._C_ops.p_norm pd_op.p_norm PNormKernel phi::PNormKernel",
    "paddle::topk": "paddle.topk paddle.tensor.search.topk paddle.Tensor.topk",
    "paddle::conv2d": "paddle.nn.Conv2D",
    "paddle::yolo_box": "paddle.vision.ops.yolo_box YoloBoxOp paddle::operators::YoloBoxOpCUDAKernel",
    "paddle.fluid::mul": "fluid.layers.fc paddle.fluid.layers.nn.fc layers.fc",
    "paddle.fluid::bilinear_interp": "fluid.layers.resize_bilinear",
    "paddle.fluid::matmul_v2": "_legacy_C_ops.matmul_v2 core.ops.matmul_v2",
    "caffe2::Conv": "brew.conv caffe2.python.brew.conv model.Conv model.net.Conv core.Net.Conv",
    "caffe2::RoIAlign": "RoIAlignOp caffe2::RoIAlignOp<float,CPUContext> torch.ops._caffe2.RoIAlign",
    "caffe2::XavierFill": "model.param_init_net.XavierFill",
}


@pytest.mark.parametrize(
    ("name", "meant"), [(name, meant) for meant in NAMES for name in NAMES[meant].split()]
)
def test_a_name_gives_its_operator(name, meant):
    assert opregistry.lookup(name).qualified_name == meant


def test_a_function_lists_every_operator_that_it_may_call():
    assert {"bilinear_interp", "bicubic_interp"} <= {each.name for each in catalog.matches("F.interpolate")}


def test_a_name_of_two_frameworks_asks_for_a_choice():
    with pytest.raises(opregistry.UnknownOperatorError, match=r"paddle\.nn\.functional\.relu, mxnet::relu"):
        opregistry.lookup("F.relu")


@pytest.mark.parametrize(
    "name", ["paddle.save", "mx.nd.nonsense", "torch.nn.Linear", "paddle.nn.functional", "Op"]
)
def test_other_names_stay_unknown(name):
    with pytest.raises(opregistry.UnknownOperatorError):
        opregistry.lookup(name)


def test_an_apis_own_defaults_are_shown_and_used():
    layer, op = (
        pickle.loads(pickle.dumps(opregistry.lookup("gluon.nn.BatchNorm"))),
        opregistry.lookup("mx.nd.BatchNorm"),
    )
    assert [each.attributes["eps"].default for each in (layer, op)] == pytest.approx([1e-5, 1e-3])
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    inputs = np.ones((1, 1), np.float32), 2 * one, zero, zero, zero
    assert [layer(*inputs).item(), op(*inputs).item()] == pytest.approx(
        [2 / 1e-5**0.5, 1 / 1e-3**0.5], rel=1e-4
    )


@pytest.mark.parametrize("framework", ["caffe2", "mxnet", "paddle"])
def test_every_listed_name_resolves_with_defaults_that_its_operator_has(framework):
    for name in source_names._table(framework):
        for entry in catalog.matches(name):
            assert entry.source is None or entry.source.defaults.keys() <= entry.attributes.keys(), name


def test_an_operators_own_name_reads_no_table():
    probe = (
        "import opregistry as o; o.lookup('Relu'); print(o.catalog.source_names._table.cache_info().misses)"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "0\n"
