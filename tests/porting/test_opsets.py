from itertools import product

import numpy as np
import pytest

import opregistry
from opregistry.graph import DType
from opregistry.graph.control_flow import branch
from opregistry.passes.opsets import NEWEST
from support.tiny_models import random, run_checked


def integers(g, x):
    return g.cast(x * 5, DType.INT64)


def chosen_rows(g, x):
    rows = g.Compress(x, g.max(x, [1, 2, 3]) > 0, axis=0)
    return g.reshape(g.transpose(rows, [1, 0, 2, 3]), [g.size(rows, 0), g.size(x, 2), g.count(x, [1, 3])])


def grid_sample(g, x, mode="bilinear", **rules):
    return g.GridSample(x, g.slice(x, 3, 0, 2), mode=mode, **rules)


def every_grid_sample(g, x):
    rules = product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (0, 1))
    return g.stack([grid_sample(g, x, m, padding_mode=p, align_corners=a) for m, p, a in rules], 0)


def roi_align(mode, ratio=0):
    boxes = np.array([[0.5, 0, 3, 2]], np.float32)
    return lambda g, x: g.RoiAlign(x, boxes, [0], coordinate_transformation_mode=mode, sampling_ratio=ratio)


CASES = {
    "reductions": lambda g, x: g.sum(x, [1]) + g.mean(x, [1]) + g.max(x),
    "axes": lambda g, x: g.squeeze(g.unsqueeze(x, [0, 2]), [0]),
    "split": lambda g, x: g.split(x, 2, 3)[1] + g.split(x, [1, 3], 3)[0],
    "softmax": lambda g, x: g.Softmax(x, axis=1) + g.LogSoftmax(x, axis=-2) + g.Softmax(x),
    "layer norm": lambda g, x: g.LayerNormalization(x, random(5, 4), random(5, 4), axis=-2, epsilon=0.1),
    "part of a shape": lambda g, x: g.Shape(x, start=1, end=-1),
    "activations": lambda g, x: g.HardSwish(x * 3) + g.Celu(x, alpha=2),
    "triangles": lambda g, x: g.Trilu(x, np.int64(1)) + 2 * g.Trilu(x, upper=0),
    "resize": lambda g, x: g.Resize(x, None, [1.0, 1, 2, 2]) + g.Resize(x, None, None, [2, 3, 10, 8]),
    "comparisons": lambda g, x: (g.Round(x) >= 1) | (g.Round(x) <= -1),
    "integer extremes": lambda g, x: g.Max(integers(g, x), 1) + g.Min(integers(g, x), 2, -1),
    "integer clip": lambda g, x: g.Clip(integers(g, x), -2, 3) + g.Clip(integers(g, x), None, 1),
    "integer exponent": lambda g, x: g.Pow(x, np.int64(2)),
    "unaligned boxes": roi_align("output_half_pixel"),
    "aligned boxes": lambda g, x: roi_align("half_pixel")(g, x) + roi_align("half_pixel", 2)(g, x),
    "grid sample": every_grid_sample,
    "computed parts": lambda g, x: g.split(x, [1, g.size(x, 2) - 3, 2], 2)[1],
    "no rows": chosen_rows,
    "in a branch": lambda g, x: branch(g, g.max(x) > 0, lambda: [g.sum(x, [1])], lambda: [g.mean(x, [1])]),
}


def assert_same_at(model, opset):
    samples = [random(2, 3, 5, 4), -np.abs(random(2, 3, 5, 4))]
    proto = model.to_onnx({"x": samples[0]}, opset=opset)
    assert [each.version for each in proto.opset_import] == [opset]
    for x in samples:
        [got], [expected] = run_checked(proto, {"x": x}), model.run({"x": x})
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("build", CASES.values(), ids=CASES)
def test_another_opset_gives_the_same_numbers(model_of, build, opset):
    assert_same_at(model_of(build), opset)


def test_grid_sample_takes_its_newer_mode_names(model_of):
    assert_same_at(model_of(grid_sample), 20)


def test_all_that_an_opset_lacks_is_named_at_once(model_of):
    def build(g, x):
        added = g.ScatterElements(x, integers(g, x), x, reduction="add")
        small = g.cast(x, DType.UINT8)
        parts = [grid_sample(g, x, "bicubic"), added, g.cast(small + small, DType.FLOAT)]
        return g.concat([g.reshape(part, [-1]) for part in parts], 0)

    with pytest.raises(opregistry.UnsupportedError) as refusal:
        model_of(build).to_onnx({"x": random(2, 3, 5, 4)}, opset=13)
    for reason in (
        "GridSample with mode=bicubic needs opset 16 (node 'layer')",
        "reduction=add",
        "Add on uint8",
    ):
        assert reason in str(refusal.value)


@pytest.mark.parametrize("opset", [10, NEWEST + 1])
def test_an_opset_out_of_range(model_of, opset):
    with pytest.raises(opregistry.Error, match=f"from 11 to {NEWEST}"):
        model_of(lambda g, x: x).to_onnx({"x": random(2)}, opset=opset)
