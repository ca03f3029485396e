"""A ported file must give its numbers on a runtime that ranks and scatters in another order."""

import numpy as np
import onnx.reference
import onnx.reference.op_run
import pytest

from opregistry.graph import DType
from support.tiny_models import run_checked

ORDER = np.random.default_rng(0)


class TopK(onnx.reference.op_run.OpRun):
    """As on CUDA: ties in any order, no empty tensor, and infinities that are lost."""

    def _run(self, x, k, axis, largest, sorted):
        assert x.size and k[0] and np.isfinite(x).all()
        shuffled = ORDER.permutation(x.shape[axis])
        ranks = np.argsort(np.take(x, shuffled, axis), axis)
        index = np.take(shuffled[np.flip(ranks, axis) if largest else ranks], range(k[0]), axis)
        return np.take_along_axis(x, index, axis), index


class ScatterElements(onnx.reference.op_run.OpRun):
    """The first update wins."""

    def _run(self, x, index, updates, axis, reduction):
        result = x.copy()
        np.put_along_axis(result, np.flip(index, axis), np.flip(updates, axis), axis)
        return (result,)


class GatherElements(onnx.reference.op_run.OpRun):
    """Before 1.24, onnx's own fails on some shapes."""

    def _run(self, x, index, axis):
        return (np.take_along_axis(x, index, axis),)


class ScatterND(onnx.reference.op_run.OpRun):
    def _run(self, x, index, updates, reduction):
        result = x.copy()
        result[tuple(index[::-1].T)] = updates[::-1]
        return (result,)


class ReduceSum(onnx.reference.op_run.OpRun):
    def _run(self, x, axes, keepdims, noop_with_empty_axes):
        assert all(x.shape[axis] for axis in axes)
        return (x.sum(tuple(axes), keepdims=bool(keepdims)),)


class Relu(onnx.reference.op_run.OpRun):
    """As in OpenVINO."""

    def _run(self, x):
        return (np.fmax(x, 0),)


def check(model, feeds, expected):
    other = onnx.reference.ReferenceEvaluator(
        model.to_onnx(feeds), new_ops=[TopK, GatherElements, ScatterElements, ScatterND, ReduceSum, Relu]
    )
    for [got] in other.run(None, feeds), run_checked(model.to_onnx(feeds, opset=11), feeds):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize(("axis", "largest"), [(1, 1), (0, 0)])
def test_equal_keys_keep_their_order(model_of, dtype, axis, largest):
    x = np.random.default_rng(1).integers(-2, 3, (40, 30)).astype(dtype)
    if dtype != np.int64:
        x[3:9, 4:8], x[0, 0], x[1, 1:3] = -np.inf, np.inf, np.nextafter(dtype(1), dtype(2))
    model = model_of(lambda g, x: g.ops("TopK", 2, x, [g.size(x, axis)], axis=axis, largest=largest)[1])
    check(model, {"x": x}, np.argsort(-x if largest else x, axis, kind="stable"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_the_first_of_equal_scores_make_the_cut(model_of, dtype):
    check(model_of(lambda g, x: g.ops("TopK", 2, x, [3])[1]), {"x": np.ones((1, 500), dtype)}, [[0, 1, 2]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("count", [3, 20])
def test_the_ends_of_a_type_keep_their_ranks(model_of, dtype, largest, count):
    most, least = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    sizes = np.array([np.inf, most, np.nextafter(most, dtype(0)), least, 0], dtype)
    x = np.random.default_rng(2).permutation(np.tile([*sizes, *-sizes], 2))
    model = model_of(lambda g, x: g.ops("TopK", 2, x, [count], largest=largest)[1])
    expected = np.argsort(-x if largest else x, kind="stable")[:count]
    check(model, {"x": x}, expected)
    np.testing.assert_array_equal(run_checked(model.to_onnx({"x": x}, static=True), {"x": x})[0], expected)


def test_a_sum_over_no_axes_is_not_padded(model_of):
    def build(g, x):
        return g.ReduceSum(g.Compress(x, x > 0, axis=0), noop_with_empty_axes=1)

    feeds = {"x": np.float32([1, -1, 2])}
    np.testing.assert_array_equal(run_checked(model_of(build).to_onnx(feeds), feeds)[0], [1, 2])


def test_nothing_is_ranked_and_summed(model_of):
    def build(g, x):
        chosen = g.Compress(x, x > 0, axis=0)
        return g.sum(g.ops("TopK", 2, chosen, g.Shape(chosen))[0], keepdims=True)

    check(model_of(build), {"x": -np.ones(4, "f")}, [0])


def test_the_last_update_of_an_element_wins(model_of):
    def build(g, x, index):
        return g.ScatterElements(x, index, g.cast(g.CumSum(index * 0 + 1, 1), DType.FLOAT), axis=1)

    feeds = {"x": np.zeros((2, 3), "f"), "index": np.array([[0, 2, 0, -1], [1, 1, 1, 1]])}
    check(model_of(build, inputs=feeds), feeds, [[3, 0, 4], [0, 4, 0]])


def test_the_last_update_of_a_slice_wins(model_of):
    feeds = {
        "x": np.zeros((2, 2, 1), "f"),
        "index": np.array([[0, 1], [1, 0], [0, -1]]),
        "updates": np.float32([[1], [2], [3]]),
    }
    model = model_of(
        lambda g, x, index, updates: g.ScatterND(x, g.reshape(index, [-1, 2]), updates), inputs=feeds
    )
    check(model, feeds, [[[0], [3]], [[2], [0]]])


def test_a_region_with_no_area_keeps_its_scores_of_nan(model_of):
    def build(g, x, boxes):
        pooled = g.apply("paddle::roi_align", x, boxes, aligned=True)
        return g.Softmax(g.Gemm(g.Relu(g.flatten(pooled)), np.ones((3, 2), "f")))

    feeds = {"x": np.ones((1, 3, 4, 4), "f"), "boxes": np.float32([[0, 0, 2, 2], [1, 1, 1, 3]])}
    check(model_of(build, inputs=feeds), feeds, [[0.5, 0.5], [np.nan, np.nan]])
