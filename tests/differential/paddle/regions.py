"""Region pooling, deformable convolution and the sigmoid focal loss."""

import numpy as np

from differential.draw import call
from differential.paddle.spellings import draws
from differential.regions import corners, deformable_operands


def window(d):
    return {"pooled_height": d.int(1, 7), "pooled_width": d.int(1, 3), "spatial_scale": d.choice(0.5, 0.3)}


@draws("roi_align roi_pool psroi_pool")
def pooling(d):
    attributes = window(d) | {"output_channels": 2, "sampling_ratio": d.choice(-1, 2)}
    cells = attributes["pooled_height"] * attributes["pooled_width"] if d.op == "psroi_pool" else 1
    inputs = [d.values(2, 2 * cells, 5, 6), corners(d, 3)]
    if d.era == "1.8":
        return call(*inputs, lod=[1, 2], **attributes).differentiating(0)
    counts = np.array(d.choice([1, 2], [0, 3]), "int32")
    drawn = call(*inputs, counts, aligned=d.flag(), **attributes)
    # Paddle's CPU, unlike its GPU, differentiates an aligned box of less than a pixel as a larger one.
    is_small = (inputs[1][:, 2:] - inputs[1][:, :2]).min() * attributes["spatial_scale"] < 1
    misleads = d.op == "roi_align" and drawn.attributes["aligned"] and is_small
    return drawn.differentiating() if misleads else drawn.differentiating(0)


@draws("", "prroi_pool", eras=["1.8"])
def precise_pooling(d):
    return call(d.smooth(2, 2, 5, 6), corners(d, 3), lod=[1, 2], **window(d)).within(1e-3)


@draws("", "deformable_psroi_pooling", eras=["1.8"])
def deformable_pooling(d):
    cells, parts = d.ints(2, 1, 2), [d.int(1, 3)] * 2
    inputs = d.smooth(2, 2 * cells[0] * cells[1], 5, 6), corners(d, 3), d.values(3, 2 * d.int(1, 2), *parts)
    attributes = {"group_size": cells, "part_size": parts, "sample_per_part": d.int(1, 3), "trans_std": 0.1}
    drawn = call(*inputs, lod=[1, 2], output_dim=2, no_trans=False, **attributes, **window(d))
    return drawn.using(outputs=[1]).differentiating(0, 2)


@draws("deformable_conv", "deformable_conv deformable_conv_v1")
def convolution(d):
    (x, offset, mask, weight), geometry = deformable_operands(d)
    names = {
        "stride": "strides",
        "pad": "paddings",
        "dilation": "dilations",
        "offset_groups": "deformable_groups",
    }
    attributes = {names.get(name, name): value for name, value in geometry.items()}
    return call(x, offset, weight, None if d.op.endswith("v1") else mask, im2col_step=1, **attributes)


@draws("", "sigmoid_focal_loss", eras=["1.8"])
def focal_loss(d):
    labels, count = d.whole(5, 1, low=-1, high=3, dtype="int32"), d.whole(1, low=0, high=3, dtype="int32")
    return call(d.values(5, 3), labels, count, gamma=d.maybe(0.0, 1.5), alpha=d.maybe(0.6))
