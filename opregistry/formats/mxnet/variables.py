"""What a symbol tells of its variables: which are weights, which train, and the types of the inputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from opregistry import catalog
from opregistry.formats.mxnet.conventions import DTYPE_NAMES, dtype_of
from opregistry.formats.mxnet.families import keeps_shape
from opregistry.formats.mxnet.symbol import Node, Symbol
from opregistry.graph.legacy import GUESSED_DTYPE

Sizes = list[int | None]

_WEIGHT_SLOTS = frozenset({"weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "parameters"})
_RANK_KEEPING = frozenset({"Concat", "SwapAxis", "slice", "slice_axis", "reverse", "_npi_concatenate"})
_BROADCASTING = ("add", "sub", "subtract", "mul", "multiply", "div", "true_divide")
# By the name of the slot that reads a tensor, or else of the operator whose first input it is.
_RANKS = {"im_info": 2, "rois": 2, "sequence_length": 1, "state": 3, "state_cell": 3, "RNN": 3, "grid": 4}
_RANKS |= dict.fromkeys(
    ("Crop", "LRN", "UpSampling", "ROIPooling", "BilinearSampler", "SpatialTransformer"), 4
)
_RANKS |= dict.fromkeys(
    ("_contrib_BilinearResize2D", "_contrib_AdaptiveAvgPooling2D", "_contrib_ROIAlign"), 4
)


class Variables:
    def __init__(self, symbol: Symbol, arrays: Mapping[str, np.ndarray]) -> None:
        self._symbol, self._arrays, self._readers = symbol, arrays, symbol.readers()

    def is_weight(self, index: int) -> bool:
        """For one that the params lack: Gluon made it as a parameter, or a layer reads it as one."""
        node = self._symbol.nodes[index]
        if node.name.startswith("data"):
            return False
        slots = {self._slot_name(*reader) for reader in self._readers.get((index, 0), ())}
        return bool(slots & _WEIGHT_SLOTS) or {"__lr_mult__", "__wd_mult__"} <= node.attributes.keys()

    def trains(self, index: int) -> bool:
        """Gluon's constants do not, nor do weights with a learning rate of 0."""
        node = self._symbol.nodes[index]
        rates = [node.value(key) for key in ("__lr_mult__", "lr_mult")] + [
            self._symbol.nodes[reader].value(f"{self._slot_name(reader, slot)}_lr_mult")
            for reader, slot in self._readers.get((index, 0), ())
        ]
        return 0 not in rates and not node.attributes.get("__init__", "").startswith("Constant_")

    def imply_type(self, index: int, value: ir.Value, is_label: bool) -> None:
        """Gives an input the rank that the graph implies, if any. Only its channels can get a size."""
        node = self._symbol.nodes[index]
        sizes, dtype = self._from_readers(index)
        if sizes is None and (rank := len(node.ints("__shape__")) or int(is_label)):
            sizes = [None] * rank
        if dtype is None and (number := node.value("__dtype__")) in range(len(DTYPE_NAMES)):
            dtype = dtype_of(DTYPE_NAMES[int(number)])
        if sizes is not None:
            value.type, value.shape = ir.TensorType(dtype or ir.DataType.FLOAT), ir.Shape(sizes)
            value.meta[GUESSED_DTYPE] = dtype is None

    def _from_readers(self, start: int) -> tuple[Sizes | None, ir.DataType | None]:
        # Each entry says whether the tensor still has the input's sizes, and its dtype.
        queue, seen = deque([(start, True, True)]), {start}
        while queue:
            source, same_sizes, same_dtype = queue.popleft()
            for index, slot in self._readers.get((source, 0), ()):
                node = self._symbol.nodes[index]
                if rank := _RANKS.get(self._slot_name(index, slot)) or (slot == 0 and _rank_of_data(node)):
                    return self._with_weight(node, rank, slot == 0 and same_sizes, slot == 0 and same_dtype)
                if index not in seen and (slot == 0 or node.op in _RANK_KEEPING) and _keeps_rank(node):
                    seen.add(index)
                    converts = node.op in ("Cast", "amp_cast")
                    queue.append((index, same_sizes and keeps_shape(node), same_dtype and not converts))
        return None, None

    def _with_weight(
        self, node: Node, rank: int, same_sizes: bool, same_dtype: bool
    ) -> tuple[Sizes, ir.DataType | None]:
        sizes: Sizes = [None] * rank
        is_layer = node.op in ("Convolution", "FullyConnected") and len(node.inputs) > 1
        weight = self._arrays.get(self._symbol.nodes[node.inputs[1][0]].name) if is_layer else None
        if weight is None or weight.ndim != rank:
            return sizes, None
        if same_sizes and isinstance(groups := node.value("num_group", 1), int):
            axis = -1 if str(node.value("layout")).endswith("C") else 1
            sizes[axis] = weight.shape[axis] * groups
        return sizes, ir.DataType.from_numpy(weight.dtype) if same_dtype else None

    def _slot_name(self, index: int, slot: int) -> str:
        node = self._symbol.nodes[index]
        if node.op == "UpSampling" and node.value("sample_type") == "bilinear" and slot == 1:
            return "weight"
        entry = catalog.find("mxnet", node.op)
        return entry.inputs[slot].rstrip("?") if entry and slot < len(entry.inputs) else ""


def _rank_of_data(node: Node) -> int:
    if kernel := node.ints("kernel"):
        return len(kernel) + 2
    if node.op == "FullyConnected" and node.value("flatten", True):
        return 2
    transposes = node.op.endswith("transpose")
    return _RANKS.get(node.op) or len(node.ints("pad_width")) // 2 or transposes * len(node.ints("axes"))


def _keeps_rank(node: Node) -> bool:
    broadcasts = node.op.removeprefix("broadcast_").removeprefix("_npi_") in _BROADCASTING
    splits = node.op == "SliceChannel" and not node.value("squeeze_axis")
    return keeps_shape(node) or broadcasts or splits or node.op in _RANK_KEEPING
