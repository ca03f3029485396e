"""Region pooling and deformable convolution."""

import numpy as np

from differential.draw import call, drawer
from differential.regions import corners, deformable_operands

draws = drawer("mxnet")


def rois(d, *more):
    return np.concatenate([d.whole(3, 1, low=0, high=1, dtype="float32"), corners(d, 3), *more], 1)


def window(d):
    return {"pooled_size": d.ints(2, 1, 7), "spatial_scale": d.choice(1.0, 0.5, 0.3)}


@draws("ROIPooling")
def pooling(d):
    return call(d.values(2, 2, 6, 7), rois(d), **window(d))


@draws("_contrib_ROIAlign")
def align(d):
    attributes = window(d) | {"sample_ratio": d.maybe(1, 2), "aligned": d.maybe(True)}
    cells = int(np.prod(attributes["pooled_size"])) if d.flag(0.3) else 1
    return call(d.smooth(2, 2 * cells, 5, 6), rois(d), position_sensitive=cells > 1, **attributes)


@draws("_contrib_RROIAlign")
def rotated_align(d):
    boxes = rois(d, d.smooth(3, 1, low=-180, high=180))
    return call(d.smooth(2, 2, 5, 6), boxes, sampling_ratio=d.maybe(2), **window(d)).differentiating()


@draws("_contrib_PSROIPooling _contrib_DeformablePSROIPooling")
def position_sensitive(d):
    size, cells = d.int(1, 7), d.int(1, 3)
    attributes = {
        "spatial_scale": d.choice(0.5, 0.3),
        "output_dim": 2,
        "pooled_size": size,
        "group_size": cells,
    }
    inputs = [d.smooth(2, 2 * cells**2, 5, 6), rois(d)]
    if "Deformable" not in d.op:
        return call(*inputs, **attributes)
    parts, no_trans = d.int(0, 3), d.flag(0.3)
    inputs += [] if no_trans else [d.values(3, 2 * d.int(1, 2), *[parts or size] * 2)]
    attributes |= {"part_size": parts, "sample_per_part": d.maybe(2, 4), "trans_std": d.maybe(0.1, 0.25)}
    return call(*inputs, no_trans=no_trans, **attributes)


@draws("_contrib_DeformableConvolution _contrib_ModulatedDeformableConvolution")
def convolution(d):
    inputs, geometry = deformable_operands(d)
    names = {"dilation": "dilate", "groups": "num_group", "offset_groups": "num_deformable_group"}
    if "Modulated" not in d.op:
        del inputs[2]
    no_bias = d.flag()
    attributes = {names.get(name, name): value for name, value in geometry.items()}
    attributes |= {"workspace": d.maybe(64), "layout": d.maybe("NCHW")}
    attributes |= {"im2col_step": d.maybe(1, 2)} if "Modulated" in d.op else {}
    return call(*inputs, *[] if no_bias else [d.smooth(2)], num_filter=2, no_bias=no_bias, **attributes)
