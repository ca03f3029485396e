"""Beam search, losses over trees and lists, and histograms."""

import numpy as np

from differential.caffe2.common import draws, indices, lengths, probabilities
from differential.draw import call
from opregistry.formats.caffe2.lowerings.hierarchical_softmax import SCHEMA


@draws("CTCBeamSearchDecoder")
def beam_search(d):
    steps, batch, classes, width = d.int(1, 9), d.int(1, 3), d.int(1, 5), d.int(1, 6)
    # Quarters multiply exactly, so they give ties.
    quarters = indices(d, 4, steps, batch, classes).astype("float32") / 4
    frames = d.choice(probabilities(d, steps, batch, classes), quarters)
    counts = [indices(d, steps + 1, batch, dtype="int32")] * d.flag()
    arguments = {"num_candidates": d.maybe(d.int(1, width)), "prune_threshold": d.maybe(0.0, 0.25, 0.6)}
    return call(frames, *counts, beam_width=width, **arguments).differentiating().using(outputs=3)


@draws("HSoftmax")
def hierarchical_softmax(d):
    # The root has two words and a node, which has two more words.
    ways = {5: [(0, 3, 1)], 0: [(0, 3, 2)], 2: [(0, 3, 0), (3, 2, 0)], 3: [(0, 3, 0), (3, 2, 1)]}
    tree = SCHEMA.new("Hierarchy")
    for word, nodes in ways.items():
        path = tree.paths.add(word_id=word)
        for index, length, target in nodes:
            path.path_nodes.add(index=index, length=length, target=target)
    batch, features = d.int(1, 4), d.shape(1, 2)
    operands = d.smooth(batch, *features), d.smooth(5, *features), d.smooth(5)
    labels = np.int32([d.choice(*ways) for _ in range(batch)])
    return call(*operands, labels, hierarchy=tree.SerializeToString().decode()).using(outputs=2)


@draws("HSoftmaxSearch")
def tree_search(d):
    tree = SCHEMA.new("Tree", root_node={"name": "root", "offset": 0, "word_ids": [7]})
    tree.root_node.children.add(name="left", offset=3, word_ids=[1]).children.add(
        name="deep", offset=5, word_ids=[2, 3]
    )
    tree.root_node.children.add(name="right", offset=7, word_ids=[4, 5, 6])
    operands = d.smooth(d.int(1, 3), 2, low=-0.5, high=0.5), d.smooth(10, 2), d.smooth(10, low=-0.5, high=0.5)
    arguments = {
        "tree": tree.SerializeToString().decode(),
        "beam": d.choice(1.3, 2.0, 9.0),
        "topN": d.maybe(2, 12),
    }
    return call(*operands, **arguments).differentiating().using(outputs=2)


@draws("LambdaRankNdcg")
def lambda_rank(d):
    counts = np.append(lengths(d)[0], d.int(1, 9)).astype("int32")
    total = int(counts.sum())
    flags = {name: d.maybe(0, 1) for name in ("use_ndcg_as_loss", "use_idcg_normalization", "use_exp_gain")}
    scores, ratings = d.values(total) * d.choice(1, 1, 12), indices(d, d.int(1, 4), total).astype("float32")
    return call(scores, ratings, counts, **flags).differentiating(0).using(outputs=2)


@draws("SelfBinningHistogram")
def histogram(d):
    dtype, high = d.choice("float32", "float64"), d.choice(3.0, 3.0, 3.0, -3.0)
    inputs = [d.values(d.int(0, 4), 3, high=high, dtype=dtype) for _ in range(d.int(1, 2))]
    arguments = {"bin_spacing": d.maybe("linear", "logarithmic"), "logspace_start": d.maybe(0.1)}
    drawn = call(*inputs, num_bins=d.int(1, 6), abs=d.maybe(0, 1), **arguments)
    return drawn.differentiating().using(outputs=2)
