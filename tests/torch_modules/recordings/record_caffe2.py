"""Writes caffe2/: a small network, and one training step of it in Caffe2. The argument is the folder."""

import sys
from pathlib import Path

import numpy as np
from caffe2.python import core, workspace

folder, random = Path(sys.argv[1]), np.random.RandomState(0)
init, net = core.Net("init"), core.Net("net")
weights, statistics = [], []


def stored(name, shape, group=weights):
    values = random.randn(*shape) / 2 if group is weights else random.uniform(0.5, 1.5, shape)
    group.append(name)
    init.GivenTensorFill([], name, shape=shape, values=values.astype("f"))
    return net.AddExternalInput(name)


def norm(x, name, **options):
    inputs = [x, stored(name + "_s", [4]), stored(name + "_b", [4])]
    running = [stored(name + suffix, [4], statistics) for suffix in ("_rm", "_riv")]
    return net.SpatialBN(
        inputs + running, [name, *running, name + "_sm", name + "_siv"], is_test=0, **options
    )[0]


data, label = net.AddExternalInputs("data", "label")
x = net.Conv([data, stored("frozen_w", [4, 2, 3, 3]), stored("frozen_b", [4])], "frozen", kernel=3)
x = net.Conv([net.StopGradient(x, x), stored("stem_w", [4, 4, 1, 1])], "stem", kernel=1)
# After the Relu many windows are tied, and Caffe2 gives each maximum the whole gradient.
x = net.MaxPool(net.Relu(norm(x, "stem_bn"), "stem_relu"), "pool", kernel=3, stride=2)
shared = stored("shared_w", [4, 4, 3, 3])
y = net.Relu(norm(net.Conv([x, shared], "first", kernel=3, pad=1), "first_bn", momentum=0.7), "first_relu")
y = net.Conv([y, shared], "second", kernel=3, pad=1)
y = net.AffineChannel([y, stored("affine_s", [4]), stored("affine_b", [4])], "affine")
x = net.AveragePool(net.Sum([x, y], "sum"), "mean", global_pooling=True)
logits = net.FC([x, stored("fc_w", [5, 4]), stored("fc_b", [5])], "fc")
_, loss = net.SoftmaxWithLoss([logits, label], ["softmax", "loss"], scale=0.5)
net.AddExternalOutput(loss)
(folder / "init_net.pb").write_bytes(init.Proto().SerializeToString())
gradients = net.AddGradientOperators([loss])
(folder / "predict_net.pb").write_bytes(net.Proto().SerializeToString())

feeds = {"data": random.randn(3, 2, 10, 10).astype("f"), "label": np.int32([1, 4, 0])}
for name, array in feeds.items():
    workspace.FeedBlob(name, array)
workspace.RunNetOnce(init)
workspace.RunNetOnce(net)
step = {"in:" + name: array for name, array in feeds.items()}
step.update(
    {"gradient:" + name: workspace.FetchBlob(gradients[name]) for name in weights if name in gradients}
)
step.update({"after:" + name: workspace.FetchBlob(name) for name in statistics})
np.savez(str(folder / "step.npz"), loss=workspace.FetchBlob(loss), **step)
