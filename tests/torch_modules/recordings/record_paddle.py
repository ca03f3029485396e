"""Writes paddle/: a small network, and one training step of it in Paddle 2. The argument is the folder."""

import sys
import traceback

import numpy as np
import paddle
from paddle import nn, static

# Paddle would store the stack, with its paths, in every operator.
traceback.extract_stack = list
paddle.enable_static()
folder, random = sys.argv[1], np.random.RandomState(0)
data, label = static.data("data", [-1, 2, 10, 10]), static.data("label", [-1, 1], "int64")
shared = nn.Conv2D(4, 4, 3, padding=1, bias_attr=False)
x = nn.functional.hardswish(nn.BatchNorm2D(4)(nn.Conv2D(2, 4, 3)(data)))
x = nn.functional.max_pool2d(x, 3, 2, ceil_mode=True)
y = nn.functional.relu(nn.BatchNorm2D(4, momentum=0.7)(shared(x)))
x = nn.functional.relu(x + nn.BatchNorm2D(4, use_global_stats=True)(shared(y)))
logits = nn.Linear(4, 5)(paddle.flatten(nn.functional.adaptive_avg_pool2d(x, 1), 1))
loss = nn.functional.cross_entropy(logits, label)

program, executor = static.default_main_program(), static.Executor(paddle.CPUPlace())
executor.run(static.default_startup_program())
for each in program.all_parameters():
    values = random.randn(*each.shape) / 2 if each.trainable else random.uniform(0.5, 1.5, each.shape)
    each.set_value(values.astype("f"))
static.save_inference_model(folder + "/net", [data, label], [loss], executor, program=program.clone())

pairs = static.append_backward(loss)
feeds = {"data": random.randn(3, 2, 10, 10).astype("f"), "label": np.int64([[1], [4], [0]])}
value, *gradients = executor.run(program, feed=feeds, fetch_list=[loss] + [each for _, each in pairs])
step = {"in:" + name: array for name, array in feeds.items()}
step.update({"gradient:" + pairs[index][0].name: array for index, array in enumerate(gradients)})
step.update(
    {
        "after:" + each.name: np.array(each.get_value())
        for each in program.all_parameters()
        if not each.trainable
    }
)
np.savez(folder + "/step.npz", loss=value, **step)
