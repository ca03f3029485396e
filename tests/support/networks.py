"""Thin ResNets and MobileNets with random weights, as MXNet's files."""

import numpy as np

from support.tiny_models import write_mxnet


class Network:
    def __init__(self):
        self.layers, self.weights, self.widths = [], {}, {"data": 3}
        self.random = np.random.default_rng(0)

    def op(self, op, name, *inputs, stored=None, width=None, **attributes):
        arrays = {f"{name}_{role}": array.astype("f") for role, array in (stored or {}).items()}
        self.weights |= arrays
        self.layers.append((op, name, [*inputs, *arrays], attributes))
        self.widths[name] = width or self.widths[inputs[0]]
        return name

    def conv(self, name, x, width, kernel=1, stride=1, groups=1, bias=False):
        shape = width, self.widths[x] // groups, kernel, kernel
        stored = {"weight": self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))}
        stored |= {"bias": self.random.normal(size=width)} if bias else {}
        window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
        options = {"num_filter": width, "num_group": groups, "no_bias": not bias, **window}
        return self.op("Convolution", name, x, stored=stored, width=width, **options)

    def unit(self, name, x, width, *window, act="relu", fix_gamma=False, **options):
        x = self.conv(f"{name}_conv", x, width, *window, **options)
        stored = {
            role: self.random.uniform(0.5, 1.5, width)
            for role in ("gamma", "beta", "moving_mean", "moving_var")
        }
        x = self.op("BatchNorm", f"{name}_bn", x, stored=stored, fix_gamma=fix_gamma, eps=1e-5)
        return self.act(x, act) if act else x

    def act(self, x, kind="relu"):
        if kind == "relu6":
            return self.op("clip", f"{x}_clip", x, a_min=0, a_max=6)
        return self.op("Activation", f"{x}_{kind}", x, act_type=kind)

    def mean(self, x):
        return self.op("Pooling", f"{x}_mean", x, global_pool=True, pool_type="avg", kernel=(1, 1))

    def excite(self, name, x):
        gate = self.act(self.conv(f"{name}_se_reduce", self.mean(x), self.widths[x] // 4, bias=True))
        gate = self.act(self.conv(f"{name}_se_expand", gate, self.widths[x], bias=True), "sigmoid")
        return self.op("broadcast_mul", f"{name}_se", x, gate)

    def save(self, folder, x):
        stored = {
            "weight": self.random.normal(size=(5, self.widths[x])) / 9,
            "bias": self.random.normal(size=5),
        }
        self.op(
            "softmax",
            "net_softmax",
            self.op("FullyConnected", "net_fc", self.mean(x), stored=stored, num_hidden=5),
        )
        return write_mxnet(folder, self.layers, self.weights)


def resnet(folder, groups=1, excite=False):
    """As in Gluon's, each block's first convolution has a bias. The stem's norm ignores its gamma."""
    net = Network()
    x = net.unit("net_stem", "data", 8, 7, 2, fix_gamma=True)
    x = net.op("Pooling", "net_pool", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for stage, width in enumerate([8, 16, 32], 1):
        for index in range(3):
            name, stride = f"net_stage{stage}_{index}", 2 if stage > 1 and index == 0 else 1
            y = net.unit(
                f"{name}_b", net.unit(f"{name}_a", x, width // 2, bias=True), width // 2, 3, stride, groups
            )
            y = net.unit(f"{name}_c", y, width, act=None)
            y = net.excite(name, y) if excite else y
            x = net.unit(f"{name}_shortcut", x, width, 1, stride, act=None) if stride > 1 else x
            x = net.act(net.op("elemwise_add", f"{name}_sum", x, y))
    return net.save(folder, x)


def mobilenet(folder):
    """Its blocks differ as version 3's do, and its names say nothing."""
    net = Network()
    x = net.unit("conv0", "data", 8, 3, 2)
    settings = [(1, 8, 2), (2, 12, 2), (3, 12, 1), (3, 12, 1), (2, 16, 2), (4, 16, 1), (4, 16, 1), (2, 24, 1)]
    for index, (expansion, width, stride) in enumerate(settings * 2):
        names, inner = [f"conv{3 * index + each}" for each in (1, 2, 3)], expansion * net.widths[x]
        act = "relu" if index < 3 else "relu6"
        y = net.unit(names[0], x, inner, act=act) if expansion > 1 else x
        y = net.unit(names[1], y, inner, 3 + index % 2 * 2, stride if index < 8 else 1, inner, act=act)
        y = net.unit(names[2], net.excite(names[1], y) if index % 3 else y, width, act=None)
        keeps_size = (stride == 1 or index >= 8) and width == net.widths[x]
        x = net.op("elemwise_add", f"sum{index}", x, y) if keeps_size else y
    return net.save(folder, x)
