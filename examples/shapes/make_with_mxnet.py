"""Trains the shape classifier in this folder on drawings of its own, and writes a sample picture.

It needs MXNet 1.9, NumPy and Pillow. The recording was then made with:

    opregistry recorder mxnet > record.py
    python record.py shapes-symbol.json shapes-0000.params -i data=star.npy --layers
"""

from pathlib import Path

import mxnet as mx
import numpy as np
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent
SIDE = 32
# The distance of each corner from the centre, going round.
OUTLINES = {"circle": [1] * 24, "square": [1] * 4, "triangle": [1] * 3, "star": [1, 0.45] * 5}

random = np.random.RandomState(0)


def drawing(shape, background, ink):
    radii = np.array(OUTLINES[shape]) * random.uniform(0.32, 0.46)
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + random.uniform(0, 2 * np.pi)
    corners = random.uniform(0.45, 0.55, 2) + np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)
    image = Image.new("RGB", (4 * SIDE, 4 * SIDE), background)
    ImageDraw.Draw(image).polygon((corners * 4 * SIDE).ravel().tolist(), fill=ink)
    return image.reduce(4)


def as_tensor(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1)


def batches(count):
    labels = random.randint(len(OUTLINES), size=count)
    images = []
    for label in labels:
        colours = [tuple(random.randint(low, low + 110, 3)) for low in random.permutation([0, 146])]
        images.append(as_tensor(drawing(list(OUTLINES)[label], *colours)))
    return mx.io.NDArrayIter(np.stack(images), labels, batch_size=50, shuffle=True)


def layer(x, name, filters, kernel, stride=1, groups=1):
    sizes = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
    x = mx.sym.Convolution(x, num_filter=filters, num_group=groups, no_bias=True, name=name, **sizes)
    x = mx.sym.BatchNorm(x, fix_gamma=False, name=f"{name}_bn")
    return mx.sym.Activation(x, act_type="relu", name=f"{name}_relu")


def network():
    x = layer((mx.sym.Variable("data") - 127.5) / 64, "stem", 8, kernel=3)
    for index, (channels, filters) in enumerate([(8, 16), (16, 16), (16, 16)], 1):
        x = layer(x, f"depthwise{index}", channels, kernel=3, stride=2, groups=channels)
        x = layer(x, f"pointwise{index}", filters, kernel=1)
    x = mx.sym.Pooling(x, global_pool=True, pool_type="avg", name="pool")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=len(OUTLINES), name="fc"), name="softmax")


if __name__ == "__main__":
    mx.random.seed(0)
    module = mx.mod.Module(network())
    schedule = mx.lr_scheduler.CosineScheduler(max_update=1200, base_lr=0.02)
    module.fit(
        batches(6000),
        num_epoch=10,
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.02, "lr_scheduler": schedule},
    )
    print(module.score(batches(1000), "accuracy"))
    module.save_checkpoint(str(FOLDER / "shapes"), 0)
    (FOLDER / "synset.txt").write_text("".join(f"{shape}\n" for shape in OUTLINES))
    sample = drawing("star", (20, 40, 100), (250, 210, 150))
    sample.save(FOLDER / "star.png")
    np.save(FOLDER / "star.npy", as_tensor(sample)[None])
