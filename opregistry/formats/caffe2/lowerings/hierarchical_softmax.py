"""A softmax at each node on the way from a tree's root to a word."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import strings
from opregistry.formats.caffe2.lowerings.common import as_rows, int64, vector
from opregistry.formats.caffe2.lowerings.losses import label_cross_entropy
from opregistry.graph import Builder, Value, checks, training
from opregistry.io import limits
from opregistry.io.protos import Schema
from opregistry.recipes import segments

SCHEMA = Schema(
    "hsm",
    {
        "Node": "1 index int32, 2 length int32, 3 target int32",
        "Path": "1 word_id int32, 2 path_nodes Node*",
        "Hierarchy": "2 paths Path*",
        "Branch": "1 children Branch*, 2 word_ids int32*, 3 offset int32, 4 name string",
        "Tree": "1 root_node Branch",
    },
)

_MOST_WORDS = 1 << 24


def _parsed(kind: str, contents: str | bytes) -> Any:
    if isinstance(contents, str):
        # The reader escapes bytes that are not UTF-8. No number in these messages can spell such an escape.
        contents = re.sub(rb"\\x([89a-f][0-9a-f])", lambda code: bytes([int(code[1], 16)]), contents.encode())
    message = SCHEMA.new(kind)
    try:
        message.ParseFromString(contents)
    except DecodeError:
        raise Error(f"{kind.lower()} is not a serialised {kind}Proto") from None
    return message


def _paths(hierarchy: str | bytes) -> dict[int, list[tuple[int, int, int]]]:
    """For each word, its nodes: the first row in W, the number of rows, and the one that leads on."""
    message = _parsed("Hierarchy", hierarchy)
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
    path_of = np.full(max(paths) + 2, len(paths))
    path_of[list(paths)] = range(len(paths))
    words, depths = int64(g, vector(g, labels)), g.const([len(path) for path in paths.values()])
    chosen = g.Gather(g.const(path_of), g.Clip(words, -1, len(path_of) - 1))
    chosen = checks.require(g, chosen, chosen < len(paths), "a label has no path in the hierarchy")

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


def _choices(branch: Any, parent: int, depth: int, found: list[tuple[str, int, int, int]]) -> None:
    """Adds each choice below a branch: its name, its row of W, the choice that leads to it, and its depth."""
    first = len(found)
    names = [*(child.name for child in branch.children), *map(str, branch.word_ids)]
    found += [(name, branch.offset + place, parent, depth) for place, name in enumerate(names)]
    for place, child in enumerate(branch.children):
        _choices(child, first + place, depth + 1, found)


@caffe2.op("HSoftmaxSearch", onnx="Gemm, TopK", outputs=["Y_names", "Y_scores"])
def search(
    g: Builder, X: Value, W: Value, b: Value, *, tree: str | bytes, beam: float = 0.01, topN: int = 5
) -> list[Value]:
    """The likeliest nodes and words, by -log p. A choice that costs `beam` or more ends its path.

    Unused places have an empty name and the score 0.
    """
    found: list[tuple[str, int, int, int]] = []
    _choices(_parsed("Tree", tree).root_node, -1, 1, found)
    limits.check_parts(topN, "results")
    if topN < 1 or not found or not all(0 <= row < g.static_size(W, 0) for _, row, _, _ in found):
        raise Error(f"topN must be positive, and the tree must have choices, each with a row in {W}")
    names, rows, parents, depths = (list(column) for column in zip(*found, strict=True))
    x = g.unsqueeze(X, [0]) if X.rank == 1 else as_rows(g, X)
    logits = g.Gather(g.Gemm(W, x, g.unsqueeze(b, [1]), transB=1), rows)
    widths = g.const([len(list(run)) for _, run in itertools.groupby(parents)])
    shares = segments.unpack(g, g.Softmax(segments.pack(g, logits, widths, -math.inf)[0], axis=1), widths)
    costs = -g.Log(g.Max(shares, 1e-20))
    totals = costs = g.Where(costs < beam, costs, math.inf)
    for _ in range(max(depths) - 1):
        totals = costs + g.Gather(g.Pad(totals, [1, 0, 0, 0]), np.add(parents, 1))
    padded = g.Pad(g.transpose(totals, [1, 0]), [0, 0, 0, topN], g.const(math.inf, X.dtype))
    best, chosen = g.ops("TopK", 2, padded, [topN], largest=0)
    is_used = best < math.inf
    return [
        g.Gather(strings.constant(g, [*names, ""]), g.Where(is_used, chosen, len(names))),
        g.Where(is_used, best, 0),
    ]
