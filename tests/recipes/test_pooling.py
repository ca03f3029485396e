"""Each rule for the last window, on sizes that the graph knows and on free ones."""

import numpy as np
import pytest

from opregistry.backends.onnxruntime.session import Session
from opregistry.recipes import pooling
from support.built_graphs import built

LOWEST = float(np.finfo(np.float32).min)


def pooled(function, values, *window, **options):
    x = np.float32(values).reshape(1, 1, -1)
    kernel, stride, pad, rounding = window
    windows = pooling.Windows((kernel,), (stride,), [pad], [pad], rounding)
    results = [
        Session(built(lambda g, x: function(g, x, windows, **options), [x], "onnx", free))({"input0": x})[0]
        for free in (True, False)
    ]
    np.testing.assert_allclose(*results, rtol=1e-6)
    return results[0].ravel().tolist()


@pytest.mark.parametrize(
    ("values", "window", "expected"),
    [
        ([-1, -2, -3], (2, 2, 0, "floor"), [-1]),
        ([-1, -2, -3], (2, 2, 0, "truncate"), [-1]),
        ([-1, -2], (3, 2, 0, "truncate"), [-1]),
        ([-1, -2, -3], (2, 2, 0, "ceil"), [-1, -3]),
        ([-1, -2, -3], (2, 2, 1, "ceil"), [-1, -2, LOWEST]),
        ([-1, -2, -3], (2, 2, 1, "ceil_inside"), [-1, -2]),
        ([-1, -2, -3], (2, 2, 1, "caffe"), [-1, -2]),
        ([-1, -2], (1, 2, 0, "caffe"), [-1, LOWEST]),
    ],
)
def test_rounding(values, window, expected):
    assert pooled(pooling.max_pool, values, *window) == expected


@pytest.mark.parametrize(
    ("counts", "expected"), [("inside", [6, 6, 6]), ("padding", [4, 6, 3]), ("kernel", [4, 6, 2])]
)
def test_what_an_average_counts(counts, expected):
    assert pooled(pooling.average_pool, [6] * 4, 3, 2, 1, "ceil", counts=counts) == pytest.approx(expected)
