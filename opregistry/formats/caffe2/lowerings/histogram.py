"""A histogram that takes its edges from the data."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import int64, vector
from opregistry.graph import Builder, DType, Value, training
from opregistry.recipes import ranking, segments


@caffe2.op(
    "SelfBinningHistogram",
    onnx="ReduceMin, ReduceMax, ScatterElements",
    torch="torch.histogram",
    outputs=["histogram_values", "histogram_counts"],
)
def self_binning_histogram(
    g: Builder,
    X: Value,
    *others: Value,
    num_bins: int,
    bin_spacing: Literal["linear", "logarithmic"] = "linear",
    logspace_start: float = 1e-24,
    abs_: bool = False,
) -> list[Value]:
    """There is a count for each edge. The last edge lies just past the maximum, so its count is 0."""
    if not 1 <= num_bins <= 1 << 20 or logspace_start <= 0:
        raise Error(f"num_bins must be from 1 to {1 << 20}, and logspace_start positive")
    x = training.stop_gradient(g, g.concat([vector(g, each) for each in (X, *others)], 0))
    x = g.Abs(x) if abs_ else x
    low, high = g.min(g.vector([x, math.inf], x.dtype)), g.max(g.vector([x, -math.inf], x.dtype))
    if bin_spacing == "logarithmic":
        low, high = (g.Max(each, float(np.float32(logspace_start))) for each in (low, high))
    end = low + (high - low) * 1.0001
    fractions = g.const(np.arange(num_bins + 1) / num_bins, x.dtype)
    if bin_spacing == "linear":
        edges = low + fractions * (end - low)
    else:
        edges = low * g.Exp((g.Log(end) - g.Log(low)) * fractions)
    # Where the edges do not get past the maximum, everything counts in the first bin.
    collapsed = g.Gather(edges, num_bins) <= high
    edges = g.Where(collapsed & g.const(np.arange(num_bins + 1) == num_bins, DType.BOOL), end, edges)
    bins = ranking.count_true(g, g.slice(edges, 0, 1) <= g.unsqueeze(x, [1]))
    counts = segments.sizes(g, g.Where(collapsed, 0, bins), num_bins + 1)
    return [g.Where(int64(g, g.size(x, 0)) > 0, edges, 0), counts]
