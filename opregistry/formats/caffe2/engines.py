"""What an operator's `engine` changes, and the scale and zero point of the Int8 blobs that it writes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opregistry.errors import Error
from opregistry.formats.caffe2.lowerings import grids
from opregistry.formats.caffe2.netdef import Op
from opregistry.formats.caffe2.weights import Grid

# Caffe2 passed over an engine that an operator lacked.
_HAS_ENGINE = {
    "DNNLOWP": re.compile(
        r"(?!Int8((Add|\w+Pool)Relu|ConvTranspose|Flatten|LeakyRelu|Res\w+|RoIAlign|Slice|Softmax|Transpose"
        r"|Given\w+)$)(Int8\w+|Quantize|Dequantize)"
    ),
    "DNNLOWP_ACC16": re.compile(r"Int8(Conv(Relu)?|FC|\w+PackWeight)"),
    "DNNLOWP_ROWWISE": re.compile(r"Int8FC\w*|(Int8)?(Quantize|Dequantize)"),
}
_SERVER_ONLY = re.compile(
    r"Quantize|Int8(BatchMatMul|ElementwiseLinear|FCRelu|GroupNorm|LSTMUnit|Mul|SpatialBN(Relu)?|Tanh)"
)


def server_engine(op: Op) -> str:
    """The variant of DNNLOWP that ran the operator, if any."""
    return op.engine if op.engine in _HAS_ENGINE and _HAS_ENGINE[op.engine].fullmatch(op.type) else ""


def is_refused(op: Op) -> bool:
    """GREEDY searches for each row's range. The others widen their codes, or narrow their floats."""
    return op.engine not in _HAS_ENGINE and re.search("DNNLOWP|GREEDY|FAKE", op.engine.upper()) is not None


def grids_of(op: Op, input_grids: Sequence[Grid | None]) -> list[Grid]:
    """Those of its first outputs."""
    if grids.KEEPS_GRID.fullmatch(op.type) or (op.type == "Int8Concat" and not server_engine(op)):
        return [grid for grid in input_grids[:1] if grid]
    is_quantized = re.fullmatch(r"Quantize|Int8(?!Dequantize|\w+PackWeight)\w+", op.type)
    gives_floats = op.arguments.get("dequantize_output") and grids.DEQUANTIZES.fullmatch(op.type)
    if not is_quantized or (server_engine(op) and gives_floats):
        return []
    scales = [op.arguments.get(f"{output}_scale", 1.0) for output in ("Y", "Y2")]
    zeros = [op.arguments.get(f"{output}_zero_point", 0) for output in ("Y", "Y2")]
    if not all(isinstance(each, int | float) for each in scales + zeros):
        return []  # the lowering says what is wrong
    if not (server_engine(op) or _SERVER_ONLY.fullmatch(op.type)):
        return [(scales[0], zeros[0])]
    try:
        return [(grid.scale, grid.zero) for grid in _server_grids(op)]
    except Error:  # it follows the batch, or the lowering says what is wrong
        return []


def _server_grids(op: Op) -> list[grids.Grid]:
    if op.type in ("Int8Sigmoid", "Int8Tanh"):
        return [grids.SIGMOID_OUTPUT if op.type == "Int8Sigmoid" else grids.TANH_OUTPUT]
    first = grids.server_grid(op.arguments, relu=op.type.endswith("Relu"))
    if op.type != "Int8LSTMUnit":
        return [first]
    return [first, grids.Grid(op.arguments.get("Y2_scale", 1.0), op.arguments.get("Y2_zero_point", 0))]
