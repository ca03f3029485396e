"""A convolution's geometry and gradients, channels first, with equal padding on both sides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opregistry.errors import Error
from opregistry.graph import Builder, Ints, Value
from opregistry.graph.builder import END
from opregistry.io import limits


@dataclass(frozen=True)
class Geometry:
    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    groups: int

    def attributes(self) -> dict[str, Any]:
        """As Conv and ConvTranspose take them."""
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "dilations": self.dilations,
            "pads": self.pads * 2,
            "group": self.groups,
        }

    def check(self, x: Value, weight: Value, filters: int) -> None:
        if min(*self.kernel, *self.strides, *self.dilations, self.groups) < 1 or min(self.pads) < 0:
            raise Error("kernel, stride, dilation and groups must be positive, and padding not negative")
        channels = x.shape[1]
        if filters % self.groups or (isinstance(channels, int) and channels % self.groups):
            raise Error(f"{self.groups} groups do not divide the {filters} filters and the channels of {x}")
        expected = (filters, channels // self.groups if isinstance(channels, int) else channels, *self.kernel)
        if weight.rank != len(expected) or any(
            isinstance(a, int) and isinstance(b, int) and a != b
            for a, b in zip(weight.shape, expected, strict=True)
        ):
            raise Error(
                f"the weight is {weight}, which does not fit {filters} filters of {self.kernel} on {x}"
            )


def data_gradient(g: Builder, dy: Value, x: Value, weight: Value, geometry: Geometry) -> Value:
    # Rows that no window reaches are fewer than a stride. They are made, and the padding is cut after.
    spatial = range(2, x.rank)
    attributes = geometry.attributes() | {
        "pads": None,
        "output_padding": [each - 1 for each in geometry.strides],
    }
    padded = g.ConvTranspose(dy, weight, **attributes)
    ends = [g.size(x, axis) + pad for axis, pad in zip(spatial, geometry.pads, strict=True)]
    return g.Slice(padded, list(geometry.pads), ends, list(spatial))


def weight_gradient(g: Builder, dy: Value, x: Value, geometry: Geometry) -> Value:
    """A convolution of the input with the output's gradient, in which the batch takes the channels' place."""
    batch, channels, *sizes = g.sizes(x)
    groups, rank = geometry.groups, len(sizes)
    grouped = g.reshape(x, [batch, groups, channels // groups, *sizes])
    swapped = g.transpose(grouped, [2, 1, 0, *range(3, rank + 3)])
    images = g.reshape(swapped, [channels // groups, batch * groups, *sizes])
    taps = g.Conv(
        images,
        g.move_axis(dy, 0, 1),
        strides=geometry.dilations,
        dilations=geometry.strides,
        pads=geometry.pads * 2,
        group=groups,
    )
    return g.move_axis(g.Slice(taps, [0] * rank, list(geometry.kernel), list(range(2, rank + 2))), 0, 1)


def unfolded(g: Builder, x: Value, attributes: Mapping[str, Any]) -> Value:
    """What each window of a Conv with these attributes reads, as (N, C, window element, *positions)."""
    kernel, dilations, pads = attributes["kernel_shape"], attributes["dilations"], attributes["pads"]
    rank = len(kernel)
    padded = g.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]]) if any(pads) else x
    taps = []
    for offset in limits.taps(kernel):
        starts = [at * step for at, step in zip(offset, dilations, strict=True)]
        stops = [
            (at + 1 - width) * step or END for at, width, step in zip(offset, kernel, dilations, strict=True)
        ]
        taps.append(g.Slice(padded, starts, stops, list(range(2, x.rank)), list(attributes["strides"])))
    return g.stack(taps, 2)
