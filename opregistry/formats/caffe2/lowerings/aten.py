"""The operator through which a net that PyTorch exported calls back into it."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack

from opregistry import catalog
from opregistry.catalog import lists
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, Ints, Value


class Arguments(TypedDict, total=False):
    """Those of all the functions that have a lowering."""

    accumulate: bool
    align_corners: bool
    diagonal: int
    dim: int
    dimension: int
    dims: Ints
    downscale_factor: int
    eps: float
    equation: str
    include_last_offset: bool
    interpolation_mode: int
    mode: int
    momentum: float
    normalized_shape: Ints
    num_groups: int
    output_size: Ints
    pad: int
    padding_mode: int
    scale_grad_by_freq: bool
    shifts: Ints
    size: Any
    split_size: int
    step: int
    upscale_factor: int
    use_input_stats: bool
    value: float


@caffe2.op(
    "ATen", torch="torch.ops.aten", outputs=["outputs*"], ignore=["cudnn_enable", "cudnn_enabled", "sparse"]
)
def aten(g: Builder, *tensors: Value, operator: str, **arguments: Unpack[Arguments]) -> list[Value]:
    """`operator` is one of the functions that `opregistry list --framework aten` shows."""
    if (entry := catalog.find("aten", operator)) is None:
        raise UnsupportedError(f"the function {operator!r} is not supported")
    named, rest = dict(arguments), list(tensors)
    inputs: list[Any] = []
    for index, port in enumerate(entry.inputs):
        if (name := port.rstrip("*?")) in named:
            inputs.append(g.const(named.pop(name)))
        elif "*" in port:
            count = len(rest) - len(entry.inputs[index + 1 :])
            inputs, rest = [*inputs, rest[:count]], rest[count:]
        else:
            inputs.append(rest.pop(0) if rest else None)
    if rest:
        raise Error(f"{operator} takes {', '.join(entry.inputs)}, got {len(tensors)} inputs")
    results = g.apply(entry.qualified_name, *inputs, **named)
    return lists.flat(results if isinstance(results, list) else [results])
