"""Times a ResNet-50 ported from an MXNet symbol beside the same network written by hand.

python benchmarks/ported_resnet50.py [--device cuda] [--batch 64] [--rounds 30]
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import opregistry

STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]


def conv_norm(inputs, outputs, kernel, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow = conv_norm(inputs, width, 1)
        self.middle = conv_norm(width, width, 3, stride)
        self.widen = conv_norm(width, 4 * width, 1)
        self.shortcut = conv_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else None

    def forward(self, x):
        y = self.widen(self.middle(self.narrow(x).relu_()).relu_())
        y += x if self.shortcut is None else self.shortcut(x)
        return y.relu_()


class ResNet50(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks, inputs = conv_norm(3, 64, 7, 2), nn.Sequential(), 64
        for width, count, stride in STAGES:
            for index in range(count):
                self.blocks.append(Bottleneck(inputs, width, 1 if index else stride))
                inputs = 4 * width
        self.fc = nn.Linear(inputs, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x).relu_(), 3, 2, 1)
        return self.fc(nn.functional.adaptive_avg_pool2d(self.blocks(x), 1).flatten(1))


class Symbol:
    """Writes the hand-written network, with its weights, as MXNet would have saved it."""

    def __init__(self):
        self.nodes, self.weights = [], {}

    def add(self, op, *inputs, **attributes):
        """An input is a node's index, or a tensor, which becomes a weight."""
        name = f"{op.lower()}{len(self.nodes)}"
        indices = [
            each if isinstance(each, int) else self.variable(f"{name}_{slot}", each)
            for slot, each in enumerate(inputs)
        ]
        texts = {key: str(value) for key, value in attributes.items()}
        self.nodes.append(
            {"op": op, "name": name, "attrs": texts, "inputs": [[index, 0, 0] for index in indices]}
        )
        return len(self.nodes) - 1

    def variable(self, name, tensor=None):
        if tensor is not None:
            self.weights[name] = tensor.detach().numpy()
        self.nodes.append({"op": "null", "name": name, "inputs": []})
        return len(self.nodes) - 1

    def conv_norm(self, x, layers):
        conv, norm = layers
        window = {"kernel": conv.kernel_size, "stride": conv.stride, "pad": conv.padding}
        x = self.add("Convolution", x, conv.weight, num_filter=conv.out_channels, no_bias=True, **window)
        stored = norm.weight, norm.bias, norm.running_mean, norm.running_var
        return self.add("BatchNorm", x, *stored, eps=norm.eps, fix_gamma=False)

    def network(self, net):
        x = self.add("relu", self.conv_norm(self.variable("data"), net.stem))
        x = self.add("Pooling", x, pool_type="max", kernel=(3, 3), stride=(2, 2), pad=(1, 1))
        for block in net.blocks:
            y = self.add("relu", self.conv_norm(x, block.narrow))
            y = self.conv_norm(self.add("relu", self.conv_norm(y, block.middle)), block.widen)
            x = x if block.shortcut is None else self.conv_norm(x, block.shortcut)
            x = self.add("relu", self.add("elemwise_add", y, x))
        x = self.add("Pooling", x, pool_type="avg", global_pool=True)
        head = self.add("FullyConnected", x, net.fc.weight, net.fc.bias, num_hidden=1000)
        return {"nodes": self.nodes, "heads": [[head, 0, 0]], "attrs": {"mxnet_version": ["int", 10901]}}


def port(net):
    symbol = Symbol()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "resnet50-symbol.json")
        file.write_text(json.dumps(symbol.network(net)))
        return opregistry.load(file, weights=symbol.weights).to_torch()


def infer(net, images):
    with torch.no_grad():
        net(images)


def train(net, images):
    net.zero_grad()
    net(images).sum().backward()


def milliseconds(step, net, images):
    start = time.perf_counter()
    step(net, images)
    if images.is_cuda:
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=int, help="64 on a GPU and 4 on a CPU, if not given")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()

    by_hand = ResNet50().eval()
    nets = [net.to(arguments.device) for net in (by_hand, port(by_hand))]
    batch = arguments.batch or (4 if arguments.device == "cpu" else 64)
    images = torch.randn(batch, 3, 224, 224, device=arguments.device)
    torch.testing.assert_close(nets[1](images[:1]), nets[0](images[:1]), atol=1e-3, rtol=1e-3)

    machine = torch.cuda.get_device_name() if images.is_cuda else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}, torch {torch.__version__}, float32, batch {batch}; median of {arguments.rounds}\n")
    print("| | by hand, ms | ported, ms | ratio |\n|---|---|---|---|")
    for name, step in [("inference", infer), ("forward and backward", train)]:
        for net in nets:
            net.train(step is train)
        rounds = [[milliseconds(step, net, images) for net in nets] for _ in range(3 + arguments.rounds)]
        hand, ported = map(statistics.median, zip(*rounds[3:], strict=True))
        print(f"| {name} | {hand:.2f} | {ported:.2f} | {ported / hand:.3f} |")


if __name__ == "__main__":
    main()
