"""The PyTorch functions that its exporter left to Caffe2's ATen operator."""

import numpy as np

from differential.caffe2.common import bools, draws, indices
from differential.draw import call


@draws("ATen")
def aten(d):
    x, affine, axis = d.smooth(2, 4, 3), d.smooth(2, 4), d.int(0, 2)
    bags = d.smooth(5, 3), indices(d, 5, 6, dtype="int64"), np.int64([0, 2, 3])
    bag_arguments = {"scale_grad_by_freq": 0, "mode": d.int(0, 2), "sparse": 0}
    picks = indices(d, 2, 2, dtype="int64"), np.int64([0, 3])
    grid = d.smooth(2, 2, 3, 2, low=-1.2, high=1.2)
    return d.choice(
        call(x, *d.smooth(2, 3), operator="layer_norm", normalized_shape=[3], eps=0.01, cudnn_enable=1),
        call(x, *affine, operator="group_norm", num_groups=2, eps=0.01, cudnn_enabled=1),
        call(*bags, operator="embedding_bag", **bag_arguments).using(outputs=4, vouched=[0]),
        call(x, operator="cumsum", dim=axis),
        call(x, *picks, operator="index"),
        call(x, *picks, d.smooth(2, 3), operator="index_put", accumulate=d.int(0, 1)),
        call(x, operator="unfold", dimension=1, size=2, step=d.int(1, 2)),
        call(x, operator="_dim_arange", dim=axis),
        call(x, operator=d.choice("triu", "tril"), diagonal=d.int(-1, 1)),
        call(x, operator="roll", shifts=[d.int(-2, 2)], dims=[axis]),
        call(x, bools(d, 4, 3), operator="masked_fill", value=1.5),
        call(x, picks[0], operator="type_as"),
        call(x, d.smooth(2, 4, 3), operator="stack", dim=axis),
        call(
            x[..., None], grid, operator="grid_sampler", interpolation_mode=0, padding_mode=1, align_corners=1
        ),
        call(x[None], operator="upsample_bilinear2d", output_size=[5, 7], align_corners=d.int(0, 1)),
    ).differentiating()
