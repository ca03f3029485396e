"""The operator through which a net that PyTorch exported calls back into it."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack

from opregistry import catalog
from opregistry.catalog import lists
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, Ints, Value


class Arguments(TypedDict, total=False):
    """Those that PyTorch 1.8 gave to the functions that have a lowering."""

    accumulate: bool
    align_corners: bool
    alpha: Any
    atol: float
    axis: int
    batch_first: bool
    beta: Any
    bidirectional: bool
    ceil_mode: bool
    chunks: int
    compute_mode: int
    count_include_pad: bool
    descending: bool
    destination: Any
    diagonal: int
    dilation: Ints
    dim: Any
    dim0: int
    dim1: int
    dim2: int
    dimension: int
    dims: Ints
    dims_other: Ints
    dims_self: Ints
    divisor_override: int
    downscale_factor: int
    dropout: float
    dtype: int
    end: int
    end_dim: int
    eps: float
    equal_nan: bool
    equation: str
    exponent: Any
    fill_value: Any
    groups: int
    has_biases: bool
    include_last_offset: bool
    index: int
    input_scale: float
    interpolation_mode: int
    k: int
    keepdim: bool
    kernel_size: Ints
    lambd: float
    largest: bool
    length: int
    lower: float
    max: Any
    max_val: float
    min: Any
    min_val: float
    minlength: int
    mode: int
    momentum: float
    n: int
    nan: float
    negative_slope: float
    neginf: float
    normalized_shape: Ints
    num_classes: int
    num_groups: int
    num_layers: int
    offset: int
    ord: Any
    other: Any
    out_int32: bool
    output_padding: Ints
    output_size: Ints
    p: float
    pad: Any
    padding: Ints
    padding_idx: int
    padding_mode: int
    padding_value: float
    posinf: float
    quant_max: int
    quant_min: int
    rcond: float
    repeats: Ints
    return_counts: bool
    return_inverse: bool
    right: bool
    rounding_mode: str
    rtol: float
    scale: float
    scale_grad_by_freq: bool
    scales_d: float
    scales_h: float
    scales_w: float
    shape: Ints
    shifts: Ints
    size: Any
    sorted: bool
    source: Any
    split_size: int
    split_sizes: Ints
    start: int
    start_dim: int
    step: int
    stride: Ints
    threshold: float
    total_length: int
    train: bool
    training: bool
    transposed: bool
    unbiased: bool
    upper: Any
    upscale_factor: int
    use_input_stats: bool
    value: Any
    weight: Any
    zero_point: int


# Arguments that the lowerings know by the name that another overload gives them.
_RENAMED = {("scatter", "value"): "src", ("split", "split_sizes"): "split_size", ("tile", "dims"): "repeats"}
# They choose a kernel, a kind of copy or a kind of gradient.
_HINTS = [
    *("allow_tf32", "benchmark", "cudnn_enable", "cudnn_enabled", "implicit", "non_blocking"),
    *("sparse", "sparse_grad"),
]


@caffe2.op("ATen", torch="torch.ops.aten", outputs=["outputs*"], ignore=_HINTS)
def aten(g: Builder, *tensors: Value, operator: str, **arguments: Unpack[Arguments]) -> list[Value]:
    """`operator` is one of the functions that `opregistry list --framework aten` shows."""
    if (entry := catalog.find("aten", operator)) is None:
        raise UnsupportedError(f"the function {operator!r} is not supported")
    named = {_RENAMED.get((operator, name), name): value for name, value in arguments.items()}
    rest = list(tensors)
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
    # Caffe2 called the functions of the PyTorch that it was part of.
    if operator == "floor_divide":
        named["truncates"] = True
    results = g.apply(entry.qualified_name, *inputs, **named)
    return lists.flat(results if isinstance(results, list) else [results])
