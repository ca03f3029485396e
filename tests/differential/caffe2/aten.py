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


@draws("ATen")
def with_rarer_arguments(d):
    x, ids = d.values(2, 3, 4), d.whole(7, low=0, high=4)
    window = {
        "stride": [1],
        "padding": [1],
        "dilation": [1],
        "output_padding": [0],
        "transposed": 0,
        "groups": 1,
    }
    hints = dict.fromkeys(("benchmark", "deterministic", "cudnn_enabled"), 0)
    spoiled = np.float32([np.nan, np.inf, 1, -np.inf])
    levels = {"scale": 0.3, "zero_point": 2, "quant_min": 0, "quant_max": 7}
    return d.choice(
        call(ids, operator="_unique", sorted=1, return_inverse=1).using(outputs=2),
        call(ids, operator="_unique2", sorted=1, return_inverse=1, return_counts=1).using(outputs=3),
        call(ids, operator="bincount", minlength=d.int(0, 7)),
        call(x, d.values(2, 3, 4), operator="isclose", rtol=0.1, atol=0.5, equal_nan=0),
        call(x, d.values(2, 3, 4), operator="lerp", weight=0.25),
        call(x, d.values(4, 3), operator="tensordot", dims_self=[1, 2], dims_other=[1, 0]),
        call(x, np.float32([-1, 0, 1]), operator="bucketize", out_int32=d.int(0, 1), right=d.int(0, 1)),
        call(x, operator="movedim", source=[0], destination=[2]),
        call(x, operator="expand", size=[2, 2, 3, 4], implicit=0),
        call(x, operator="_cast_Int", non_blocking=0),
        call(x, operator="fake_quantize_per_tensor_affine", **levels),
        call(x, d.smooth(2, 3, 2), d.smooth(2), operator="_convolution", **window, **hints),
        call(x, d.whole(2, 3, 1, low=0, high=3), operator="gather", dim=2, sparse_grad=0),
        call(x, d.whole(2, 3, 1, low=0, high=3), operator="scatter", dim=2, value=1.5),
        call(x, operator="split_with_sizes", split_sizes=[1, 3], dim=2).using(outputs=2),
        call(x, operator="tile", dims=[2, 1]),
        call(x, operator="flatten", start_dim=1, end_dim=-1),
        call(np.float32([[4, 1], [1, 3]]), operator="cholesky", upper=d.int(0, 1)),
        call(spoiled, operator="nan_to_num"),
    ).differentiating()
