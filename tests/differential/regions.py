"""Operands of region pooling and deformable convolution, which every framework's table draws."""

import numpy as np


def corners(d, count, size=14):
    """Some are over the border, and half of the coordinates are ties when rounded."""
    near = d.values(count, 2, low=-4, high=size)
    return np.concatenate([near, near + d.values(count, 2, low=0.5, high=size)], 1)


def deformable_operands(d, batch=2):
    """Gives image, offset, mask and weight, and a dict of the geometry."""
    kernel, stride, pad, dilation = d.ints(2, 1, 3), d.ints(2, 1, 2), d.ints(2, 0, 2), d.ints(2, 1, 2)
    groups, offset_groups, sizes = d.int(1, 2), d.int(1, 2), d.ints(2, 5, 6)
    out = [(sizes[i] + 2 * pad[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in (0, 1)]
    sites = offset_groups * kernel[0] * kernel[1]
    tensors = [
        d.smooth(batch, 4, *sizes),
        d.values(batch, 2 * sites, *out, low=-2, high=2),
        d.smooth(batch, sites, *out, low=0, high=1),
        d.smooth(2, 4 // groups, *kernel),
    ]
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    return tensors, window | {"groups": groups, "offset_groups": offset_groups}
