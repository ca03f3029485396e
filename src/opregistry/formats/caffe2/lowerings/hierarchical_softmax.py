"""A softmax at each node on the way from a tree's root to a word."""

from __future__ import annotations

import math
import re

import numpy as np
from google.protobuf.message import DecodeError

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import as_rows, int64, vector
from opregistry.formats.caffe2.lowerings.losses import label_cross_entropy
from opregistry.formats.protos import Schema
from opregistry.graph import Builder, Value, training
from opregistry.graph.recipes import segments

SCHEMA = Schema(
    "hsm",
    {
        "Node": "1 index int32, 2 length int32, 3 target int32",
        "Path": "1 word_id int32, 2 path_nodes Node*",
        "Hierarchy": "2 paths Path*",
    },
)

_MOST_WORDS = 1 << 24


def _paths(hierarchy: str | bytes) -> dict[int, list[tuple[int, int, int]]]:
    """For each word, its nodes: the first row in W, the number of rows, and the one that leads on."""
    if isinstance(hierarchy, str):
        # The reader escapes bytes that are not UTF-8. No field of this message can spell such an escape.
        hierarchy = re.sub(
            rb"\\x([89a-f][0-9a-f])", lambda code: bytes([int(code[1], 16)]), hierarchy.encode()
        )
    message = SCHEMA.new("Hierarchy")
    try:
        message.ParseFromString(hierarchy)
    except DecodeError:
        raise Error("hierarchy is not a serialised HierarchyProto") from None
    paths: dict[int, list[tuple[int, int, int]]] = {}
    for path in message.paths:
        paths.setdefault(path.word_id, [(node.index, node.length, node.target) for node in path.path_nodes])
    if not paths or min(paths) < 0 or max(paths) >= _MOST_WORDS:
        raise Error(f"hierarchy must have words, with ids from 0 to {_MOST_WORDS - 1}")
    return paths


@caffe2.op(
    "HSoftmax",
    onnx="Gather, Softmax",
    torch="torch.nn.AdaptiveLogSoftmaxWithLoss",
    outputs=["Y", "intermediate_output"],
)
def hierarchical_softmax(
    g: Builder, X: Value, W: Value, b: Value, labels: Value, *, hierarchy: str | bytes
) -> list[Value]:
    """Each label's loss, and then the logits and the softmax of each node that was visited."""
    paths, row_count = _paths(hierarchy), g.static_size(W, 0)
    table = np.array([node for path in paths.values() for node in path], np.int64).reshape(-1, 3)
    if any(
        not 0 <= target < length or not 0 <= first <= row_count - length for first, length, target in table
    ):
        raise Error(f"a node of the hierarchy does not fit the {row_count} rows of W")
    # A label that has no path gets one out of range, which stops the run.
    path_of = np.full(max(paths) + 2, len(paths))
    path_of[list(paths)] = range(len(paths))
    words, depths = int64(g, vector(g, labels)), g.const([len(path) for path in paths.values()])
    chosen = g.Gather(g.const(path_of), g.Max(words, -1))

    x = g.unsqueeze(X, [0]) if X.rank == 1 else as_rows(g, X)
    examples, levels = segments.places(g, g.Gather(depths, chosen))
    nodes = g.Gather(g.Gather(segments.starts(g, depths), chosen), examples) + levels
    firsts, lengths, targets = (g.Gather(g.const(column.copy()), nodes) for column in table.T)
    visits, children = segments.places(g, lengths)
    rows = g.Gather(firsts, visits) + children
    products = g.Gather(as_rows(g, W), rows) * g.Gather(x, g.Gather(examples, visits))
    logits, _ = segments.pack(g, g.sum(products, [1]) + g.Gather(b, rows), lengths, -math.inf)
    softmax = g.Softmax(logits, axis=1)
    losses = segments.sums(g, label_cross_entropy(g, softmax, targets), examples, g.size(x, 0))

    both = g.reshape(g.concat([logits, softmax], 1), [2 * g.size(logits, 0), g.size(logits, 1)])
    record = segments.unpack(g, both, vector(g, g.stack([lengths, lengths], 1)))
    return [losses, training.stop_gradient(g, record)]
