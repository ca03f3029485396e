"""Writes Detectron's Faster R-CNN R50-FPN as Caffe2 saved it, at full size and with random weights."""

import pickle
from pathlib import Path

import numpy as np

from support import netdefs

HEIGHT, WIDTH, CLASSES = 800, 1216, 81
_STAGES = [(64, 3), (128, 4), (256, 6), (512, 3)]


class _Net:
    def __init__(self):
        self.ops, self.weights, self._random = [], {}, np.random.default_rng(0)

    def add(self, kind, inputs, outputs=1, **arguments):
        names = [f"{kind.lower()}{len(self.ops)}_{index}" for index in range(outputs)]
        self.ops.append(netdefs.op(kind, " ".join(inputs), " ".join(names), **arguments))
        return names[0] if outputs == 1 else names

    def stored(self, array):
        self.weights[name := f"weight{len(self.weights)}"] = np.asarray(array, np.float32)
        return name

    def layer(self, outputs, *inputs, gain=1.4):
        weight = self._random.standard_normal((outputs, *inputs)) * gain / np.sqrt(np.prod(inputs))
        return [self.stored(weight), self.stored(self._random.standard_normal(outputs) / 100)]

    def conv(self, x, layer, stride=1):
        kernel = self.weights[layer[0]].shape[-1]
        return self.add("Conv", [x, *layer], kernel=kernel, stride=stride, pad=kernel // 2)

    def normed(self, x, inputs, outputs, kernel, stride=1, scale=1.0):
        weight, shift = self.layer(outputs, inputs, kernel, kernel)
        scales = self.stored(scale * self._random.uniform(0.8, 1.2, outputs))
        return self.add("AffineChannel", [self.conv(x, [weight], stride), scales, shift])

    def relu(self, x):
        return self.add("Relu", [x])


def _backbone(net):
    x, inputs, maps = net.relu(net.normed("data", 3, 64, 7, 2)), 64, []
    x = net.add("MaxPool", [x], kernel=3, stride=2, pad=1)
    for width, count in _STAGES:
        for block in range(count):
            stride = 2 if maps and not block else 1
            y = net.relu(net.normed(net.relu(net.normed(x, inputs, width, 1, stride)), width, width, 3))
            shortcut = x if block else net.normed(x, inputs, 4 * width, 1, stride, 0.7)
            x = net.relu(net.add("Sum", [net.normed(y, width, 4 * width, 1, scale=0.2), shortcut]))
            inputs = 4 * width
        maps.append((x, inputs))
    pyramid, above = [], None
    for x, channels in reversed(maps):
        lateral = net.conv(x, net.layer(256, channels, 1, 1, gain=1))
        above = net.add("Sum", [lateral, net.add("UpsampleNearest", [above], scale=2)]) if above else lateral
        pyramid.insert(0, net.conv(above, net.layer(256, 256, 3, 3, gain=1)))
    return pyramid


def _proposals(net, pyramid):
    hidden, objects, deltas = (
        net.layer(256, 256, 3, 3),
        net.layer(3, 256, 1, 1, gain=0.3),
        net.layer(12, 256, 1, 1, gain=0.05),
    )
    found = []
    for level, x in enumerate([*pyramid, net.add("MaxPool", [pyramid[-1]], kernel=1, stride=2)], 2):
        half = 4 * 2**level * np.array([[2**0.5, 0.5**0.5], [1, 1], [0.5**0.5, 2**0.5]])
        x, anchors = net.relu(net.conv(x, hidden)), net.stored(np.hstack([-half, half]))
        # Finer levels have more anchors and larger scores, and would otherwise give every proposal.
        prior = net.stored(np.full(3, -1.6 * 0.5 ** (level - 2) + 0.3 * (level > 3)))
        inputs = [
            net.add("Sigmoid", [net.conv(x, [objects[0], prior])]),
            net.conv(x, deltas),
            "im_info",
            anchors,
        ]
        limits = {"pre_nms_topN": 1000, "post_nms_topN": 1000, "nms_thresh": 0.7, "min_size": 0.0}
        found.append(net.add("GenerateProposals", inputs, 2, spatial_scale=0.5**level, **limits))
    boxes, scores = zip(*found, strict=True)
    return net.add("CollectAndDistributeFpnRpnProposals", [*boxes, *scores], 6, rpn_post_nms_topN=1000)


def write(folder: Path) -> tuple[Path, Path]:
    """The graph's file and the weights' file."""
    net = _Net()
    pyramid = _backbone(net)
    rois, *by_level, restore = _proposals(net, pyramid)
    pooled = [
        net.add("RoIAlign", pair, spatial_scale=0.5**level, pooled_h=7, pooled_w=7, sampling_ratio=2)
        for level, pair in enumerate(zip(pyramid, by_level, strict=True), 2)
    ]
    x = net.add("BatchPermutation", [net.add("Concat", pooled, 2, axis=0)[0], restore])
    x = net.relu(
        net.add("FC", [net.relu(net.add("FC", [x, *net.layer(1024, 256 * 49)])), *net.layer(1024, 1024)])
    )
    scores = net.add("Softmax", [net.add("FC", [x, *net.layer(CLASSES, 1024, gain=0.5)])])
    deltas = net.add("FC", [x, *net.layer(4 * CLASSES, 1024, gain=0.1)])
    boxes = net.add("BBoxTransform", [rois, deltas, "im_info"], weights=[10.0, 10.0, 5.0, 5.0])
    outputs = net.add(
        "BoxWithNMSLimit", [scores, boxes], 3, score_thresh=0.05, nms=0.5, detections_per_im=100
    )
    graph = netdefs.net(
        *net.ops, inputs=" ".join(["data", "im_info", *net.weights]), outputs=" ".join(outputs)
    )
    (folder / "model_final.pkl").write_bytes(pickle.dumps({"blobs": net.weights}, 4))
    return netdefs.write(folder / "predict_net.pb", graph), folder / "model_final.pkl"


def feeds(seed):
    """Blocks of colour, so that the proposals differ from place to place and from image to image."""
    blocks = np.random.default_rng(seed).standard_normal((1, 3, HEIGHT // 16, WIDTH // 16), np.float32)
    return {"data": blocks.repeat(16, 2).repeat(16, 3), "im_info": np.float32([[HEIGHT, WIDTH, 1]])}


def in_torchvision(device):
    """The same layers, numbers of proposals and detections, with weights of its own."""
    import torch
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    options = {"min_size": HEIGHT, "num_classes": CLASSES, "box_score_thresh": 0.02}
    module = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, **options).eval().to(device)

    @torch.inference_mode()
    def run(given):
        [found] = module([torch.from_numpy(given["data"][0]).to(device)])
        return [each.cpu().numpy() for each in found.values()]

    return run
