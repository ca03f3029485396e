"""A kernel takes its attributes from its lowering's signature."""

import re

import numpy as np
import pytest

import opregistry
from opregistry.core import _core
from support.boxes import assert_same, called, lowered

CHANGE_NO_RESULT = {"workspace", "cudnn_tune", "cudnn_off", "im2col_step"}


def names_in(source):
    """Caffe2's adapters put some names together, such as rpn + _max_level and pad + _t."""
    parts = re.findall(r'"(\w+)"', source)
    endings = ["s", *(f"_{side}" for side in "hwtlbr"), *(part for part in parts if part[0] == "_")]
    return {*re.findall(r"\w+", source), *(part + ending for part in parts for ending in endings)}


def matters(spec):
    has_one_meaning = spec.choices and set(spec.choices) <= {"NCHW", "None"}
    return spec.name not in CHANGE_NO_RESULT and not has_one_meaning


def test_each_attribute_is_read_by_its_adapter(pytestconfig):
    """Otherwise the kernel would ignore an attribute that was added to the lowering alone."""
    unread = []
    for path in (pytestconfig.rootpath / "csrc" / "ops").rglob("*.cc"):
        source = "".join(each.read_text() for each in [path, *path.parent.glob("*.h")])
        known = names_in(source)
        for key in re.findall(r"OPREGISTRY_LOWERED_SCHEMA\((\w+),\s*(\w+)\)", source):
            specs = kernel.schema.attributes if (kernel := _core.find_operator(*key)) else []
            unread += [(key, spec.name) for spec in specs if matters(spec) and spec.name not in known]
    assert unread == []


def test_both_forms_take_another_spelling():
    inputs = np.float32([0.2, 0.7]), np.float32([0, 1])
    total = [np.float32(-np.log(0.8 * 0.7))]
    for run in (called, lowered):
        assert_same(run("thnn::binary_cross_entropy", *inputs, sizeAverage=False), total)
        with pytest.raises(opregistry.Error, match="the same attribute"):
            run("thnn::binary_cross_entropy", *inputs, sizeAverage=False, size_average=True)


@pytest.mark.parametrize("window", [{"strides": (2, 2), "stride": 1}, {"strides": (2, 2), "stride_h": 1}])
def test_a_list_of_strides_comes_first_as_in_caffe2(window):
    x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    inputs = x, np.zeros((1, 2, 2, 2), np.float32), np.ones((1, 1, 1, 1), np.float32)
    for run in (called, lowered):
        assert_same(run("caffe2::DeformConv", *inputs, kernel=1, **window), [x[:, :, ::2, ::2]])
