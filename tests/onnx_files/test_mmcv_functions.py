"""mmcv nodes that are made of PyTorch's own functions, against plain statements of them."""

import itertools

import numpy as np
import pytest

from support.onnx_files import check_every_route, normal, one_node


@pytest.mark.parametrize("mode", range(4))
def test_corner_pool(mode, tmp_path):
    x = normal(1, 2, 3, 5)
    expected = np.empty_like(x)
    for row, column in np.ndindex(3, 5):
        seen = (
            x[..., row:, column],
            x[..., : row + 1, column],
            x[..., row, column:],
            x[..., row, : column + 1],
        )
        expected[..., row, column] = seen[mode].max(-1)
    check_every_route(*one_node("MMCVCornerPool", 11, [x], domain="mmcv", mode=mode), expected, tmp_path)


def test_multi_scale_deformable_attention(tmp_path):
    sides, starts = np.array([[3, 4], [2, 2]]), np.array([0, 12])
    value, locations, weights = normal(2, 16, 2, 3), normal(2, 5, 2, 2, 3, 2) / 3 + 0.5, normal(2, 5, 2, 2, 3)
    expected = np.zeros((2, 5, 2, 3), np.float32)
    for place in np.ndindex(weights.shape):
        image, query, head, level, _ = place
        (height, width), (x, y) = sides[level], locations[place] * sides[level, ::-1] - 0.5
        for row, column in itertools.product(range(height), range(width)):
            share = max(0, 1 - abs(y - row)) * max(0, 1 - abs(x - column)) * weights[place]
            expected[image, query, head] += share * value[image, starts[level] + row * width + column, head]
    inputs = [value, sides, starts, locations, weights]
    model, feeds = one_node(
        "MMCVMultiScaleDeformableAttention", 11, inputs, domain="mmdeploy", im2col_step=64
    )
    check_every_route(model, feeds, expected.reshape(2, 5, 6), tmp_path)
