"""What the use of a blob tells about it. A NetDef records neither roles nor types."""

from __future__ import annotations

import re
from pathlib import Path

import onnx_ir as ir

from opregistry.errors import FileError
from opregistry.formats.caffe2.dtypes import dtype_of
from opregistry.graph.legacy import attributes_of
from opregistry.io.files import read_json

_FLOAT, _INT32 = ir.DataType.FLOAT, ir.DataType.INT32

# The operators whose inputs after the first are weights.
_LAYER = re.compile(
    r"(Int8)?(Conv(\dD|Relu|Transpose)?|FC(Transposed|Relu)?)|LC(\dD)?|SpatialBN|AffineChannel|PRelu"
    r"|(Instance|Group|Layer|RMS)Norm|ElementwiseLinear"
)
_WEIGHTS = {("GenerateProposals", 3), ("Recurrent", 3), ("IndexGet", 0)}
_WINDOWED = re.compile(r"Conv(\dD|Relu|Transpose)?|(Max|Average|Lp)Pool(\dD)?")
_KEEPS_TYPE = re.compile(
    r"Copy\w*|Alias\w*|StopGradient|Scale|Relu|Clip|SpatialBN|AffineChannel|Add|Sub|Mul|Div|NCHW2NHWC|NHWC2NCHW"
    r"|Transpose|Dropout|Sigmoid|Tanh"
)
# The dtype and the rank of each input, where only one of each is usual.
_OPERANDS: dict[str, list[tuple[ir.DataType, int] | None]] = {
    "GenerateProposals": [(_FLOAT, 4), (_FLOAT, 4), (_FLOAT, 2), (_FLOAT, 2)],
    "BBoxTransform": [(_FLOAT, 2)] * 3,
    "BoxWithNMSLimit": [(_FLOAT, 2), (_FLOAT, 2), (_FLOAT, 1)],
    "SoftmaxWithLoss": [None, (_INT32, 1), (_FLOAT, 1)],
    "Recurrent": [(_FLOAT, 3)] * 3,
    "Accuracy": [(_FLOAT, 2), (_INT32, 1)],
    "LabelCrossEntropy": [None, (_INT32, 1)],
    "SpatialSoftmaxWithLoss": [(_FLOAT, 4), (_INT32, 3), (_FLOAT, 3)],
    "SelectSmoothL1Loss": [(_FLOAT, 4), (_FLOAT, 2), (_FLOAT, 2), (_FLOAT, 1)],
    "PackedInt8BGRANHWCToNCHWCStylizerPreprocess": [(ir.DataType.UINT8, 4)],
    **{name: [(_FLOAT, 4), (_INT32, 4), (_FLOAT, 1)] for name in ("SoftmaxFocalLoss", "SigmoidFocalLoss")},
    **{name: [(_FLOAT, 4), (_FLOAT, 2)] for name in ("RoIAlign", "RoIAlignRotated", "RoIPool", "RoIPoolF")},
    **{name: [(_FLOAT, 4)] for name in ("PadImage", "LRN", "ResizeNearest", "NormalizePlanarYUV")},
}


def is_weight(value: ir.Value) -> bool:
    return any(
        (index > 0 and _LAYER.fullmatch(node.op_type)) or (node.op_type, index) in _WEIGHTS
        for node, index in value.uses()
    )


def is_image_info(blob: str) -> bool:
    return blob.rpartition("/")[2] == "im_info"


def implied_type(value: ir.Value) -> tuple[ir.DataType, int] | None:
    """The dtype and rank that the first telling use calls for, past operators that change neither."""
    if is_image_info(value.name or ""):
        return _FLOAT, 2
    reached = [value]
    for each in reached:
        for node, index in each.uses():
            arguments = attributes_of(node)
            if index == 0 and _WINDOWED.fullmatch(node.op_type) and not arguments.get("global_pooling"):
                kernel = arguments.get("kernels")
                return _FLOAT, 2 + (len(kernel) if isinstance(kernel, tuple) and kernel else 2)
            if index == 0 and node.op_type == "Int8Quantize" and each is not value:
                return _FLOAT, 4
            known = [] if arguments.get("label_prob") else _OPERANDS.get(node.op_type, [])
            if index < len(known) and known[index]:
                return known[index]
            if index == 0 and _KEEPS_TYPE.fullmatch(node.op_type):
                reached += node.outputs[:1]
    return None


def declared_types(file: Path) -> dict[str, tuple[ir.DataType, int]]:
    """The model zoo's value_info.json, as in {"data": [1, [1, 3, 227, 227]]}. Its sizes are only examples."""
    listed, types = read_json(file), {}
    for name, entry in listed.items() if isinstance(listed, dict) else [("", None)]:
        match entry:
            case [int() | str() as kind, list() as shape]:
                types[name] = ir.DataType.from_numpy(dtype_of(kind)), len(shape)
            case _:
                raise FileError(f"{file} does not list each input as [type number, shape].")
    return types


def is_data(value: ir.Value) -> bool:
    """Whether it is the batch that a layer takes."""
    return implied_type(value) is not None or any(_LAYER.fullmatch(node.op_type) for node, _ in value.uses())
