"""Deformable convolution as mmcv and mmdeploy wrote it, and under its common home-made names."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal, TypedDict, Unpack

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.mmcv import mmcv
from opregistry.graph import AlsoSpelled, Builder, Ints, Value
from opregistry.recipes.deformable import deformable_conv
from opregistry.recipes.expectations import expect

_ONNX, _TORCH = "DeformConv from opset 19; Gather, Mul, MatMul", "torchvision.ops.deform_conv2d"


class Options(TypedDict, total=False):
    """Each setting has several spellings, of which the first is mmcv's."""

    stride: Ints
    strides: Ints
    padding: Ints
    pads: Ints
    pad: Ints
    dilation: Ints
    dilations: Ints
    groups: int
    group: int
    deform_groups: int
    deform_group: int
    deformable_groups: int
    deformable_group: int
    stride_h: int
    stride_w: int
    padding_h: int
    padding_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int


_SPELLINGS = {
    "strides": "stride",
    "pads": "padding",
    "pad": "padding",
    "dilations": "dilation",
    "group": "groups",
    **dict.fromkeys(("deform_group", "deformable_groups", "deformable_group"), "deform_groups"),
}
# The weight tells the sizes, and the inputs whether there is a bias.
_REDUNDANT = (
    *("kernel", "kernel_size", "kernel_shape", "kernel_h", "kernel_w", "in_channels", "out_channels"),
    *("name", "with_bias", "im2col_step"),
)
_DCN_V2 = (
    *("_DCNv2", "DCNv2", "DCNv2_TRT", "DCNv2Plugin", "DCNv2Function", "dcn_v2_op"),
    *("DeformConv2d", "DeformConvFunction", "ModulatedDeformableConvPluginDynamic"),
    *(
        "ModulatedDeformConv",
        "ModulatedDeformConv2d",
        "ModulatedDeformConvFunction",
        "ModulatedDeformConv2dFunction",
    ),
)


class Scalars(TypedDict, total=False):
    """The trailing arguments of torchvision's operator, in its order."""

    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int
    offset_groups: int
    use_mask: bool


def _window(stride: Ints, padding: Ints, dilation: Ints, groups: int, offset_groups: int) -> dict[str, Any]:
    doubled = len(padding) == 4 and padding[::2] == padding[1::2]
    expect(len(padding) <= 2 or doubled, f"padding must be [h, w] or [h, h, w, w], got {list(padding)}")
    window = {"strides": stride, "pads": padding[:1] + padding[-1:], "dilations": dilation}
    return {**window, "groups": groups, "offset_groups": offset_groups}


@mmcv.op("MMCVDeformConv2d", onnx=_ONNX, torch=_TORCH)
def deform_conv(
    g: Builder,
    input_: Value,
    offset: Value,
    weight: Value,
    *,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    deform_groups: Annotated[int, AlsoSpelled("deformable_groups")] = 1,
    bias: Literal[False] = False,
    im2col_step: int = 32,
) -> Value:
    """mmdeploy writes the padding as [h, h, w, w]. im2col_step changes nothing."""
    window = _window(stride, padding, dilation, groups, deform_groups)
    return deformable_conv(g, input_, offset, None, weight, None, **window)


@mmcv.op("MMCVModulatedDeformConv2d", onnx=_ONNX, torch=_TORCH)
def modulated_deform_conv(
    g: Builder,
    input_: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None,
    *,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    deform_groups: Annotated[int, AlsoSpelled("deformable_groups")] = 1,
) -> Value:
    """Offsets are (dy, dx) for each tap. The mask arrives with its sigmoid applied."""
    window = _window(stride, padding, dilation, groups, deform_groups)
    return deformable_conv(g, input_, offset, mask, weight, bias, **window)


@mmcv.op(*_DCN_V2, onnx=_ONNX, torch=_TORCH, outputs=["output"], ignore=_REDUNDANT)
def dcn_v2(g: Builder, input_: Value, *operands: Value, info: str = "", **options: Unpack[Options]) -> Any:
    """The operands are offset, mask, weight and perhaps bias. The form for TensorRT has offset_mask, weight
    and bias: the last third of offset_mask is the mask before its sigmoid. Only offset and weight mean that
    there is no mask. `info` is attributes as JSON.
    Defined in TensorRT's plugin/modulatedDeformConvPlugin, and under the other names in export scripts.
    """
    attributes: dict[str, Any] = {}
    for name, value in _paired(_parsed(info) | dict(options)).items():
        if name not in _REDUNDANT and attributes.setdefault(_SPELLINGS.get(name, name), value) != value:
            raise Error(f"attribute {name} contradicts another spelling of it")
    if missing := [name for name in ("stride", "padding") if name not in attributes]:
        raise Error(f"attribute {missing[0]} is required")
    if len(operands) == 2:
        return g.apply("mmcv::MMCVDeformConv2d", input_, *operands, **attributes)
    if len(operands) == 3 and operands[2].rank == 1:
        offset_mask, weight, bias = operands
        third = g.size(offset_mask, 1) // 3
        offset, mask = g.split(offset_mask, [third * 2, third], 1)
        operands = (offset, g.Sigmoid(mask), weight, bias)
    return g.apply("mmcv::MMCVModulatedDeformConv2d", input_, *operands, **attributes)


def _paired(given: dict[str, Any]) -> dict[str, Any]:
    """Joins NAME_h and NAME_w into NAME."""
    for name in ("stride", "padding", "pad", "dilation"):
        pair = tuple(given.pop(name + side) for side in ("_h", "_w") if name + side in given)
        if pair and (len(pair) == 1 or given.setdefault(name, pair) != pair):
            raise Error(f"attributes {name}_h and {name}_w must come together, and agree with {name}")
    return given


def _parsed(info: str) -> dict[str, Any]:
    try:
        parsed = json.loads(info or "{}")
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise Error(f"attribute info must be a JSON object, got {info[:80]!r}")
    return parsed


@mmcv.op("deform_conv2d", onnx=_ONNX, torch=_TORCH, outputs=["output"])
def deform_conv2d(
    g: Builder,
    input_: Value,
    weight: Value,
    offset: Value,
    mask: Value | None,
    bias: Value | None,
    *scalars: Value,
    **named: Unpack[Scalars],
) -> Any:
    """torchvision's operator. Its nine scalars are constant inputs, or attributes. Exactly one pixel outside
    the image an offset gets no gradient here, as in mmcv, where torchvision gives it one.
    """
    names = list(Scalars.__annotations__)
    if len(scalars) not in (0, len(names)):
        raise UnsupportedError(f"it takes none or all of {', '.join(names)} as inputs, got {len(scalars)}")
    given: dict[str, Any] = {name: _scalar(g, name, each) for name, each in zip(names, scalars, strict=False)}
    given |= named
    if missing := [name for name in names[:4] if name not in given]:
        raise Error(f"attribute {missing[0]} is required")
    if not given.get("use_mask", mask is not None):
        batch, channels, *sizes = g.sizes(offset)
        mask = g.full([batch, channels // 2, *sizes], 1, offset.dtype)
    taps = g.static_size(weight, 2) * g.static_size(weight, 3)
    return g.apply(
        "mmcv::MMCVModulatedDeformConv2d",
        input_,
        offset,
        mask,
        weight,
        bias,
        stride=(given["stride_h"], given["stride_w"]),
        padding=(given["pad_h"], given["pad_w"]),
        dilation=(given.get("dilation_h", 1), given.get("dilation_w", 1)),
        groups=given.get("groups") or g.static_size(input_, 1) // max(g.static_size(weight, 1), 1),
        deform_groups=given.get("offset_groups") or g.static_size(offset, 1) // max(2 * taps, 1),
    )


def _scalar(g: Builder, name: str, operand: Value) -> int:
    numbers = g.static_ints(operand)
    if len(numbers) != 1:
        raise Error(f"input {name} is {operand} but must be one number")
    return numbers[0]
