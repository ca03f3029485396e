"""Pooling over boxes, and non-maximum suppression."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def bilinear_taps(
    start: Tensor, extent: Tensor, bins: int, samples: int, size: int
) -> tuple[Tensor, Tensor]:
    """Along one axis: the positions and weights, as [box, bin, 2 * samples]."""
    step = (extent / extent.new_full((), bins))[:, None, None]
    index = torch.arange(bins, device=start.device)[:, None]
    within = torch.arange(samples, device=start.device).to(start.dtype) + 0.5
    at = start[:, None, None] + index * step + within * step / max(samples, 1)
    inside = (at >= -1) & (at <= size)
    at = torch.where(inside, at, 0).clamp(0, size - 1)
    low = at.floor()
    positions = torch.cat([low, (low + 1).clamp(max=size - 1)], -1).long()
    return positions, torch.cat([(1 - (at - low)) * inside, (at - low) * inside], -1)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    bins: Sequence[int],
    scale: float,
    sampling_ratio: int,
    aligned: bool,
    largest: bool = False,
) -> Tensor:
    """ONNX's RoiAlign. The boxes get no gradient."""
    channels, height, width = x.shape[1:]
    wide = torch.promote_types(x.dtype, torch.float32)
    corners = boxes.detach().to(wide) * scale - (0.5 if aligned else 0.0)
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    extents = extents if aligned else extents.clamp(min=1)
    grids = (extents / extents.new_tensor([bins[1], bins[0]])).ceil().long()
    grids = torch.full_like(grids, sampling_ratio) if sampling_ratio > 0 else grids
    pixels = x.to(wide).permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    result = pixels.new_zeros((len(boxes), bins[0] * bins[1], channels))
    for across, down in torch.unique(grids, dim=0).tolist():
        if min(across, down) <= 0:
            continue
        members = ((grids[:, 0] == across) & (grids[:, 1] == down)).nonzero()[:, 0]
        taps = 4 * across * down
        cost = bins[0] * bins[1] * taps * (channels if largest else 1)
        for part in torch.split(members, max(2**22 // cost, 1)):
            (left, top), (wide_by, high_by) = starts[part].T, extents[part].T
            rows, row_weights = bilinear_taps(top, high_by, bins[0], down, height)
            columns, weights = bilinear_taps(left, wide_by, bins[1], across, width)
            rows = (rows + images[part, None, None] * height) * width
            at = (rows[:, :, None, :, None] + columns[:, None, :, None]).view(-1, taps)
            weights = row_weights[:, :, None, :, None] * weights[:, None, :, None]
            weights = weights.view(-1, taps)
            if largest:
                pooled = (pixels[at] * weights[..., None]).amax(1)
            else:
                weights = weights / (across * down)
                pooled = F.embedding_bag(
                    at, pixels, mode="sum", per_sample_weights=weights
                )
            result[part] = pooled.view(len(part), -1, channels).to(wide)
    return result.transpose(1, 2).reshape(-1, channels, *bins).to(x.dtype)


def pooling_bins(
    start: Tensor, stop: Tensor, bins: int, size: int
) -> tuple[Tensor, Tensor]:
    """Along one axis: each bin's first position and its last, as [box, bin]."""
    step = (stop - start + 1).clamp(min=1) / start.new_full((), bins)
    edges = torch.arange(bins + 1, device=start.device) * step[:, None]
    first = (edges[:, :-1].floor() + start[:, None]).clamp(0, size)
    return first.long(), (edges[:, 1:].ceil() + start[:, None]).clamp(
        0, size
    ).long() - 1


def roi_pool(x: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    """ONNX's MaxRoiPool. Each row of `rois` is an image's index and a box."""
    scaled = rois[:, 1:].detach().float() * scale
    corners = (scaled.abs() + 0.5).floor() * scaled.sign()
    top, bottom = pooling_bins(corners[:, 1], corners[:, 3], bins[0], x.shape[2])
    left, right = pooling_bins(corners[:, 0], corners[:, 2], bins[1], x.shape[3])
    pixels, images = x.permute(0, 2, 3, 1), rois[:, 0, None, None].long()
    best = x.new_full((len(rois), *bins, x.shape[1]), -torch.inf)
    for down in range(int((bottom - top).max()) + 1 if len(rois) else 0):
        rows = torch.minimum(top + down, bottom)[:, :, None]
        for across in range(int((right - left).max()) + 1):
            found = pixels[images, rows, torch.minimum(left + across, right)[:, None]]
            best = torch.where(found > best, found, best)
    empty = (bottom < top)[:, :, None] | (right < left)[:, None]
    return best.masked_fill(empty[..., None], 0).permute(0, 3, 1, 2)


def overlapping(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    """Whether each box of `a` has an IoU above the threshold with each of `b`."""
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(
        a[:, None, :2], b[:, :2]
    )
    shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
    area_a, area_b = ((each[:, 2:] - each[:, :2]).prod(1) for each in (a, b))
    return (shared > 0) & (shared / (area_a[:, None] + area_b - shared) > threshold)


def greedy_picks(boxes: Tensor, order: Tensor, most: int, threshold: float) -> Tensor:
    """Of the boxes in this order, those that no earlier pick overlaps."""
    kept = order[:0]
    for block in torch.split(order, 256):
        if len(kept) >= most:
            break
        block = block[~overlapping(boxes[kept], boxes[block], threshold).any(0)]
        beats = overlapping(boxes[block], boxes[block], threshold).triu(1)
        alive, before = ~beats.any(0), torch.ones_like(block, dtype=torch.bool)
        # Each round settles at least one more box.
        while not torch.equal(alive, before):
            alive, before = ~(beats & alive[:, None]).any(0), alive
        kept = torch.cat([kept, block[alive]])
    return kept[:most]


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: int,
    iou_threshold: float,
    score_threshold: float | None = None,
    centred: bool = False,
) -> Tensor:
    """ONNX's NonMaxSuppression: rows of image, class and box."""
    wide = torch.promote_types(boxes.dtype, torch.float32)
    first, second = boxes.detach().to(wide).chunk(2, -1)
    if centred:
        corners = torch.cat([first - second / 2, first + second / 2], -1)
    else:
        corners = torch.cat([first.minimum(second), first.maximum(second)], -1)
    eligible = torch.ones_like(scores, dtype=torch.bool)
    if score_threshold is not None:
        eligible = scores > score_threshold
    rows = [torch.zeros((0, 3), dtype=torch.int64, device=boxes.device)]
    for image, label in eligible.any(2).nonzero().tolist():
        order = eligible[image, label].nonzero()[:, 0]
        order = order[scores[image, label, order].argsort(descending=True, stable=True)]
        kept = greedy_picks(corners[image], order, max(most, 0), iou_threshold)
        rows.append(
            F.pad(F.pad(kept[:, None], (1, 0), value=label), (1, 0), value=image)
        )
    return torch.cat(rows)
