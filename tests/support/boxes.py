"""Plain statements of NMS, and a way to run an operator's lowering."""

import numpy as np
import torch

import opregistry
from opregistry import catalog
from opregistry.execution.runner import ArrayRunner
from opregistry.graph.legacy import one_node_graph


def scattered(count, seed=0, extent=100.0, dtype=np.float32):
    """Boxes, and distinct scores."""
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, extent, (count, 2))
    boxes = np.concatenate([low, low + rng.uniform(5, 40, (count, 2))], 1)
    return boxes.astype(dtype), ((rng.permutation(count) + 0.5) / max(count, 1)).astype(dtype)


def iou(box, others, one=0):
    sides = np.minimum(box[2:], others[..., 2:]) - np.maximum(box[:2], others[..., :2]) + one
    shared = np.maximum(sides, 0).prod(-1)
    areas = [(each[..., 2:] - each[..., :2] + one).prod(-1) for each in (box, others)]
    with np.errstate(invalid="ignore"):
        return shared / (areas[0] + areas[1] - shared)


def greedy(boxes, scores, threshold, one=0):
    waiting, kept = np.argsort(-scores, kind="stable"), []
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[1:][~(iou(boxes[kept[-1]], boxes[waiting[1:]], one) > np.float32(threshold))]
    return np.array(kept, np.int64)


def lowered(name, *inputs, **attributes):
    """The outputs of the standard ONNX form, with every size free."""
    entry = catalog.resolve(name)
    graph = one_node_graph(entry.framework, entry.name, [each is not None for each in inputs], attributes)
    feeds = {f"input{index}": each for index, each in enumerate(inputs) if each is not None}
    return [each for each in ArrayRunner(graph, native=False)(feeds) if each is not None]


def called(name, *inputs, **attributes):
    results = opregistry.lookup(name)(*inputs, **attributes)
    return list(results) if isinstance(results, tuple) else [results]


def called_on(device, name, *inputs, **attributes):
    tensors = [None if each is None else torch.tensor(each, device=device) for each in inputs]
    return [each.cpu().numpy() for each in called(name, *tensors, **attributes)]


def assert_same(got, wanted):
    assert len(got) == len(wanted)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)
