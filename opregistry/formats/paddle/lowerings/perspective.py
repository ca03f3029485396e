"""Straightening of quadrilateral regions, as text recognisers need."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import bilinear, boxes, ranking, special

# Paddle takes coordinates that are closer than this to be equal.
_SLACK = 1e-4


def _homography(g: Builder, xs: list[Value], ys: list[Value], height: int, width: int) -> list[Value]:
    """The nine entries, by rows, that take an output pixel into the region."""
    steps = [(xs[i] - xs[i - 1], ys[i] - ys[i - 1]) for i in range(4)]
    left, top, right, bottom = (g.Sqrt(dx * dx + dy * dy) for dx, dy in steps)
    last_row = max(height, 2) - 1
    natural = (top + bottom) * last_row / (left + right)
    # Paddle's conversion of NaN or infinity to an integer gives the narrowest width.
    natural = special.round_half_away(g, g.Where(natural < 2.0**31, natural, 0))
    last_column = g.Max(g.Min(natural, width - 1), 1)

    (dx1, dx2, dx3), (dy1, dy2, dy3) = (
        (p[1] - p[2], p[3] - p[2], p[0] - p[1] + p[2] - p[3]) for p in (xs, ys)
    )
    determinant = dx1 * dy2 - dx2 * dy1 + 1e-5
    across = (dx3 * dy2 - dx2 * dy3) / determinant / last_column
    down = (dx1 * dy3 - dx3 * dy1) / determinant / last_row
    entries = []
    for p in (xs, ys):
        entries.append((p[1] - p[0] + across * last_column * p[1]) / last_column)
        entries += [(p[3] - p[0] + down * last_row * p[3]) / last_row, p[0]]
    return [*entries, across, down, g.full_like(down, 1)]


def _is_inside(g: Builder, x: Value, y: Value, xs: list[Value], ys: list[Value]) -> Value:
    """On an edge, or with an odd number of edges to its right."""
    x0, y0, x1, y1 = (g.stack(each, 0) for each in (xs, ys, [*xs[1:], xs[0]], [*ys[1:], ys[0]]))

    def near(a: Value, b: Value) -> Value:
        return g.Abs(a - b) < _SLACK

    def between(at: Value, a: Value, b: Value) -> Value:
        return (g.Min(a, b) - at < _SLACK) & (at - g.Max(a, b) < _SLACK)

    level, crossing = near(y0, y1), (y - y0) * (x1 - x0) / (y1 - y0) + x0
    spanned = ~level & between(y, y0, y1)
    on_edge = (level & near(y, y0) & near(y, y1) & between(x, x0, x1)) | (spanned & near(crossing, x))
    to_the_right = spanned & ~near(y, g.Min(y0, y1)) & (crossing - x > _SLACK)
    return (ranking.count_true(g, on_edge, 0) > 0) | g.Equal(ranking.count_true(g, to_the_right, 0) % 2, 1)


@op(
    "",
    "roi_perspective_transform",
    onnx="Gather, Mul",
    torch="torch.nn.functional.grid_sample",
    reads_lod="rois",
)
def roi_perspective_transform(
    g: Builder,
    x: Value,
    rois: Value,
    *,
    spatial_scale: float = 1.0,
    transformed_height: int = 1,
    transformed_width: int = 1,
) -> tuple[Value, Value, Value]:
    """A region is four corners, clockwise from the top left. It fills the height and keeps its proportions,
    so that zeros may follow it. The other results are the mask of its pixels, and its matrix."""
    if x.rank != 4 or rois.rank != 2 or g.static_size(rois, 1) != 8:
        raise Error(f"it needs an NCHW map and regions of 8 columns, got {x} and {rois}")
    if min(transformed_height, transformed_width) < 1:
        raise Error("transformed_height and transformed_width must be positive")
    lengths = lod.required_lengths(g, rois)
    corners = g.unsqueeze(boxes.detached(g, rois)[0] * spatial_scale, [1, 2])
    xs, ys = ([ranking.column(g, corners, i) for i in range(first, 8, 2)] for first in (0, 1))
    matrix = _homography(g, xs, ys, transformed_height, transformed_width)

    row, column = (
        g.cast(indices(g, size), corners.dtype) for size in (transformed_height, transformed_width)
    )
    u, v, w = (matrix[i] * column + matrix[i + 1] * g.unsqueeze(row, [1]) + matrix[i + 2] for i in (0, 3, 6))
    places = list(zip((v / w, u / w), g.sizes(x)[2:], strict=True))
    mask = _is_inside(g, places[1][0], places[0][0], xs, ys)
    for at, size in places:
        mask = mask & (at + 0.5 >= _SLACK) & (g.cast(size, at.dtype) - 0.5 - at >= _SLACK)
    image = g.unsqueeze(lod.run_of_each_row(g, lengths), [1, 2])
    down, across = (bilinear.clamped(g, at, size, mask) for at, size in places)
    pixels = bilinear.sample(g, g.transpose(g.widened(x), [0, 2, 3, 1]), image, down, across)
    return (
        lod.with_lengths(g.cast(g.transpose(pixels, [0, 3, 1, 2]), x.dtype), lengths),
        g.unsqueeze(g.cast(mask, DType.INT32), [1]),
        g.cast(g.flatten(g.concat(matrix, 1)), x.dtype),
    )
