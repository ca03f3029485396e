"""Beam search and the hierarchical softmax, in nets and against their definitions."""

import itertools
from collections import Counter

import numpy as np
import pytest

import opregistry
from opregistry.formats.caffe2.lowerings.hierarchical_softmax import SCHEMA
from support.netdefs import fills, floats, load, net, op


def flat_hierarchy(words):
    tree = SCHEMA.new("Hierarchy")
    for target, word in enumerate(words):
        tree.paths.add(word_id=word).path_nodes.add(index=0, length=len(words), target=target)
    return tree.SerializeToString()


def test_a_hierarchy_that_is_not_text_survives_the_file(tmp_path):
    weights, bias, x, targets = floats(300, 4), floats(300), floats(3, 4), np.int32([92, 200, 299])
    loss = op("HSoftmax", "x w b labels", "y record", hierarchy=flat_hierarchy(range(0, 30000, 100)))
    model = load(tmp_path, net(loss, outputs="y"), fills(w=weights, b=bias))
    logits = x @ weights.T + bias
    want = np.log(np.exp(logits).sum(1)) - logits[range(3), targets]
    np.testing.assert_allclose(model.run({"x": x, "labels": targets * 100})[0], want, rtol=1e-5)


@pytest.mark.parametrize(
    ("label", "hierarchy"),
    [
        *((label, flat_hierarchy([0, 2])) for label in (-2, 1, 9)),
        (0, b"\xff"),
        (0, flat_hierarchy([0, 1, 2])),
    ],
    ids=["negative", "gap", "past the end", "damaged", "too many rows"],
)
def test_a_label_with_no_usable_path_is_refused(label, hierarchy):
    with pytest.raises(opregistry.Error, match="HSoftmax"):
        opregistry.lookup("caffe2::HSoftmax")(
            floats(1, 3), floats(2, 3), floats(2), np.int32([label]), hierarchy=hierarchy
        )


def test_a_wide_beam_sums_over_every_alignment(tmp_path):
    frames = np.random.default_rng(0).dirichlet(np.ones(3), 4).astype("f")
    totals = Counter()
    for path in itertools.product(range(3), repeat=4):
        totals[tuple(label for label, _ in itertools.groupby(path) if label)] += frames[range(4), path].prod()
    words, chances = zip(*totals.most_common(3), strict=True)
    decoder = op(
        "CTCBeamSearchDecoder",
        "x",
        "lengths values chances",
        beam_width=40,
        num_candidates=3,
        prune_threshold=0.0,
    )
    lengths, values, got = load(tmp_path, net(decoder)).run({"x": frames[:, None]})
    assert lengths.tolist() == list(map(len, words))
    assert values.tolist() == list(itertools.chain(*words))
    np.testing.assert_allclose(got, chances, rtol=1e-5)
