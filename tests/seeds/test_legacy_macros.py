"""What the legacy registration macros put into the one registry."""

import pytest

import opregistry
from opregistry.core import _core

SEEDS = {
    "caffe2": ["SoftmaxFocalLoss", "SoftmaxFocalLossGradient"],
    "mxnet": ["Convolution", "_backward_Convolution"],
    "paddle": ["p_norm", "p_norm_grad", "kldiv_loss", "kldiv_loss_grad"],
    "thnn": ["BCECriterion_updateOutput", "BCECriterion_updateGradInput", "binary_cross_entropy"],
}


@pytest.mark.parametrize(
    "name", [f"{framework}::{name}" for framework, names in SEEDS.items() for name in names]
)
def test_devices_and_dtypes(name):
    op = opregistry.lookup(name)
    assert op.devices == (("cpu", "cuda") if _core.WITH_CUDA else ("cpu",))
    assert set(op.dtypes) == {"float32", "float64", "float16", "bfloat16"}
    assert op.support == "core kernel and lowering" and op.quirk and op.onnx and op.torch


def test_a_gradient_maker_becomes_a_step():
    focal = _core.find_operator("caffe2", "SoftmaxFocalLoss")
    [(op, inputs, outputs, attributes)] = focal.gradient_steps({"gamma": 2}, [True, False, False], 2)
    assert (op, inputs, outputs) == (
        "SoftmaxFocalLossGradient",
        ["in:0", "in:1", "in:2", "out:1", "gout:0"],
        ["gin:0"],
    )
    assert (attributes["gamma"], attributes["num_classes"]) == (2.0, 81)


def test_fgradient_asks_only_for_what_is_wanted():
    convolution = _core.find_operator("mxnet", "Convolution")
    given = {"kernel": [3, 3], "num_filter": 4}
    [(op, _, outputs, attributes)] = convolution.gradient_steps(given, [False, True, False], 1)
    assert (op, outputs, attributes["req"]) == ("_backward_Convolution", ["", "gin:1", ""], "null,write,null")
