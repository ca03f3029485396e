"""What the reader must know of operators before any is lowered."""

from __future__ import annotations

from opregistry.formats.mxnet.symbol import Node
from opregistry.io import limits

_EQUAL_SHAPES = frozenset({"add_n", "_maximum", "_minimum", "_power", "_grad_add"})
_SHAPE_KEEPING = frozenset(
    {"Activation", "BatchNorm", "BatchNorm_v1", "BlockGrad", "Cast", "Dropout", "InstanceNorm", "LRN"}
    | {"L2Normalization", "LayerNorm", "LeakyReLU", "_contrib_SyncBatchNorm", "_copy", "_image_normalize"}
    | {"abs", "amp_cast", "clip", "exp", "log", "negative", "ones_like", "relu", "sigmoid", "softmax", "sqrt"}
    | {"square", "tanh", "zeros_like"}
)
_LOSS_HEADS = frozenset(
    {"SoftmaxOutput", "SVMOutput", "WarpCTC"}
    | {f"{kind}RegressionOutput" for kind in ("Linear", "Logistic", "MAE")}
)
_OUTPUT_NAMES = {
    "BatchNorm": ("output", "mean", "var"),
    "GroupNorm": ("output", "mean", "std"),
    "LayerNorm": ("output", "mean", "std"),
    "RNN": ("output", "state", "state_cell"),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
    "_contrib_MultiProposal": ("output", "score"),
    "_contrib_Proposal": ("output", "score"),
    "Custom": ("output", "score"),
}


def wants_equal_shapes(node: Node) -> bool:
    return node.op.startswith("elemwise_") or node.op in _EQUAL_SHAPES


def keeps_shape(node: Node) -> bool:
    """Whether its first output has the shape of its first input."""
    return node.op in _SHAPE_KEEPING or node.op.endswith("_scalar") or wants_equal_shapes(node)


def is_label_slot(op: str, slot: int) -> bool:
    return slot == 1 and op in _LOSS_HEADS


def output_names(node: Node, used: int) -> list[str]:
    """As MXNet names them. `used` is how many the graph reads."""
    declared = node.value("num_outputs")
    count = max(used, declared if isinstance(declared, int) and declared <= limits.MOST_PARTS else 1)
    suffixes = _OUTPUT_NAMES.get(node.op, ())
    if len(suffixes) < count:
        numbered = count > 1 or node.op == "SliceChannel" or node.value("ret_typ") == "both"
        suffixes = tuple(f"output{index if numbered else ''}" for index in range(count))
    return [f"{node.name}_{suffix}" for suffix in suffixes[:count]]
