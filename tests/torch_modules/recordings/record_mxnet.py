"""Writes mxnet/: a small network, and one training step of it in MXNet 1.9. The argument is the folder."""

import sys

import mxnet as mx
import numpy as np

folder, random = sys.argv[1], np.random.RandomState(0)
shared = mx.sym.Variable("shared_weight")


def block(x, name, **norm):
    x = mx.sym.Convolution(x, shared, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True, name=name)
    return mx.sym.BatchNorm(x, name=name + "_bn", **norm)


x = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=4, name="stem")
x = mx.sym.LeakyReLU(mx.sym.BatchNorm(x, fix_gamma=True, name="stem_bn"), act_type="leaky")
x = mx.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type="max", pooling_convention="full")
y = mx.sym.relu(block(x, "first", fix_gamma=False, momentum=0.7))
x = mx.sym.relu(x + block(y, "second", fix_gamma=False, use_global_stats=True))
x = mx.sym.Pooling(x, global_pool=True, pool_type="avg")
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=5, name="fc"), grad_scale=0.5, name="softmax")

feeds = {"data": random.randn(3, 2, 10, 10).astype("f"), "softmax_label": np.float32([1, 4, 0])}
executor = net.simple_bind(mx.cpu(), **{name: array.shape for name, array in feeds.items()})
weights = {name: array for name, array in executor.arg_dict.items() if name not in feeds}
for array in weights.values():
    array[:] = random.randn(*array.shape) / 2
for array in executor.aux_dict.values():
    array[:] = random.uniform(0.5, 1.5, array.shape)
mx.model.save_checkpoint(folder + "/net", 0, net, weights, executor.aux_dict)

[probabilities] = executor.forward(is_train=True, **feeds)
executor.backward()
step = {"in:" + name: array for name, array in feeds.items()}
step.update({"gradient:" + name: executor.grad_dict[name].asnumpy() for name in weights})
step.update({"after:" + name: array.asnumpy() for name, array in executor.aux_dict.items()})
np.savez(folder + "/step.npz", loss=probabilities.asnumpy(), **step)
