"""Region pooling and deformable convolution, stated one sample at a time. They differentiate."""

import math
from itertools import product

import torch


def rounded(number):
    return math.copysign(math.floor(abs(number) + 0.5), number)


def clamped_sample(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return image[:, 0, 0] * 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    down = (1 - (torch.arange(height).double() - y).abs()).clamp(min=0)
    return down @ image @ (1 - (torch.arange(width).double() - x).abs()).clamp(min=0)


def pooled(x, rois, bins, pool_bin, cells=(1, 1)):
    """`pool_bin(image, box, row, column)` gives one bin's channels."""
    results = []
    for (index, *box), row, column in product(rois.tolist(), range(bins[0]), range(bins[1])):
        cell = row * cells[0] // bins[0] * cells[1] + column * cells[1] // bins[1]
        results.append(pool_bin(x[int(index), cell :: math.prod(cells)], box, row, column))
    return torch.stack(results).view(len(rois), *bins, -1).permute(0, 3, 1, 2)


def roi_align(x, rois, bins, scale, ratio=0, aligned=False, radians=None, maximum=False, cells=(1, 1)):
    """With `radians`, the size of the angle's unit, a box is a centre, a size and an angle."""

    def pool_bin(image, box, row, column):
        left, top = (each * scale - 0.5 * aligned for each in box[:2])
        width, height = ((box[i + 2] - (0 if radians else box[i])) * scale for i in (0, 1))
        if not aligned:
            width, height = max(width, 1), max(height, 1)
        down, across = (ratio or math.ceil(size / n) for size, n in ((height, bins[0]), (width, bins[1])))
        samples = []
        for i, j in product(range(down), range(across)):
            y, x = (
                (row + (i + 0.5) / down) * height / bins[0],
                (column + (j + 0.5) / across) * width / bins[1],
            )
            if radians:
                turned = complex(x - width / 2, y - height / 2) * math.e ** (-1j * box[4] * radians)
                y, x = turned.imag, turned.real
            samples.append(clamped_sample(image, top + y, left + x))
        return torch.stack(samples).max(0).values if maximum else torch.stack(samples).mean(0)

    return pooled(x, rois, bins, pool_bin, cells)


def _window(image, top, bottom, left, right):
    rows = slice(max(math.floor(top), 0), max(math.ceil(bottom), 0))
    return image[:, rows, max(math.floor(left), 0) : max(math.ceil(right), 0)].flatten(1)


def roi_pool(x, rois, bins, scale):
    def pool_bin(image, box, row, column):
        left, top, right, bottom = (rounded(each * scale) for each in box)
        height, width = max(bottom - top + 1, 1) / bins[0], max(right - left + 1, 1) / bins[1]
        top, left = top + row * height, left + column * width
        window = _window(image, top, top + height, left, left + width)
        return window.max(1).values if window.numel() else window.sum(1)

    return pooled(x, rois, bins, pool_bin)


def position_pool(x, rois, bins, scale, cells):
    def pool_bin(image, box, row, column):
        left, top, right, bottom = ((rounded(each) + (i > 1)) * scale for i, each in enumerate(box))
        height, width = max(bottom - top, 0.1) / bins[0], max(right - left, 0.1) / bins[1]
        top, left = top + row * height, left + column * width
        window = _window(image, top, top + height, left, left + width)
        return window.sum(1) / max(window.shape[1], 1)

    return pooled(x, rois, bins, pool_bin, cells)


def deformable_conv(x, offset, mask, weight, bias, stride, pad, dilation, clamped=False):
    """Every pixel is weighed by a tent around the sample. Keep offsets off whole numbers."""
    batch, channels, *sizes = x.shape
    filters, per_group, *kernel = weight.shape
    out_sizes = offset.shape[2:]
    offset = offset.view(batch, -1, *kernel, 2, *out_sizes)
    grid = torch.meshgrid(*(torch.arange(size) for size in (*kernel, *out_sizes)), indexing="ij")
    tents = []
    for axis, size in enumerate(sizes):
        at = grid[axis] * dilation[axis] + grid[axis + 2] * stride[axis] - pad[axis] + offset.select(4, axis)
        inside = (at >= 0) & (at < size) if clamped else torch.ones_like(at)
        at = at.clamp(max=size - 1) if clamped else at
        tents.append((1 - (at[..., None] - torch.arange(size)).abs()).clamp(min=0) * inside[..., None])
    image = x.view(batch, offset.shape[1], -1, *sizes)
    columns = torch.einsum("ndijyxh,ndchw,ndijyxw->ndcijyx", tents[0], image, tents[1])
    if mask is not None:
        columns = columns * mask.view(batch, -1, 1, *kernel, *out_sizes)
    groups = channels // per_group
    columns = columns.reshape(batch, groups, -1, math.prod(out_sizes))
    y = (weight.reshape(groups, filters // groups, -1) @ columns).view(batch, filters, *out_sizes)
    return y if bias is None else y + bias[:, None, None]
