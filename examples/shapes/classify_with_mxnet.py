"""An ordinary MXNet program. It runs under MXNet, and unedited under opregistry:

opregistry exec examples/shapes/classify_with_mxnet.py examples/shapes/star.png
"""

import sys
from pathlib import Path

import mxnet as mx

here = Path(__file__).parent
image = mx.image.imread(sys.argv[1]).transpose((2, 0, 1)).expand_dims(0).astype("float32")

module = mx.mod.Module.load(str(here / "shapes"), 0, label_names=None)
module.bind([("data", image.shape)], for_training=False)
module.forward(mx.io.DataBatch([image]))

scores = module.get_outputs()[0][0]
best = int(scores.argmax(axis=0).asscalar())
print((here / "synset.txt").read_text().splitlines()[best], f"{scores[best].asscalar():.4f}")
