"""Linear resizing of uint8, against what each release of Paddle gave."""

import numpy as np
import pytest
import torch

import opregistry
from support.paddle_files import op, program_desc


@pytest.mark.parametrize(
    ("era", "shape", "level", "size", "darker"),
    [
        ("1.8", (4, 7), 60, (5, 3), np.s_[3, 0]),
        ("2.6", (4, 8), 222, (2, 6), np.s_[:, 3]),
        ("2.6", (3, 4), 165, (7, 10), np.s_[1, 4]),
        ("3", (3, 4), 165, (7, 10), np.s_[:0]),
    ],
)
def test_resizing_even_bytes_darkens_the_pixels_that_paddle_does(tmp_path, era, shape, level, size, darker):
    resize = op(
        "bilinear_interp", X="x", Out="y", out_h=size[0], out_w=size[1], align_corners=False, align_mode=0
    )
    model = opregistry.load(program_desc(tmp_path, [resize], {"x": ("uint8", [1, 1, -1, -1])}), era=era)
    expected = np.full(size, level)
    expected[darker] -= 1
    x = np.full((1, 1, *shape), level, np.uint8)
    for y in (model.run({"x": x})[0], model.to_torch({"x": x})(torch.tensor(x))):
        np.testing.assert_array_equal(y[0, 0], expected)


def test_the_release_that_does_not_interpolate_a_line_is_refused():
    with pytest.raises(opregistry.UnsupportedError, match="does not interpolate"):
        opregistry.lookup("paddle::linear_interp")(np.uint8([[[0, 9]]]), out_w=5)
