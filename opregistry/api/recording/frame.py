"""Records what a model gives in its old framework, for `opregistry verify MODEL RECORDING.npz`.

It needs Python 2.7 or 3, NumPy and that framework, and not opregistry.
"""

import argparse

import numpy as np


def read_feeds(files, shapes):
    feeds = {}
    for argument in files:
        if argument.endswith(".npz"):
            archive = np.load(argument)
            keys = [key for key in archive.files if key.startswith("in:")]
            feeds.update((str(key[3:] if keys else key), archive[key]) for key in keys or archive.files)
        else:
            name, path = argument.split("=", 1)
            feeds[name] = np.load(path)
    for argument in shapes:
        name, sizes = argument.rsplit("=", 1)
        shape = [int(size) for size in sizes.split(",")]
        feeds[name] = np.random.RandomState(len(feeds)).random_sample(shape).astype(np.float32)
    return feeds


def main(run):
    parser = argparse.ArgumentParser(description=__doc__, epilog=run.__doc__)
    parser.add_argument("graph")
    parser.add_argument("weights", nargs="?")
    parser.add_argument("-i", "--input", action="append", default=[], help="NAME=FILE.npy, or FILE.npz")
    parser.add_argument("--shape", action="append", default=[], help="NAME=1,3,224,224 for a random input")
    parser.add_argument("--layers", action="store_true", help="record the inner tensors too")
    parser.add_argument("-o", "--out", default="recording.npz")
    arguments = parser.parse_args()
    if not all("=" in each or each.endswith(".npz") for each in arguments.input + arguments.shape):
        parser.error("give each input's name, as in data=x.npy")

    feeds = read_feeds(arguments.input, arguments.shape)
    outputs, layers = run(arguments.graph, arguments.weights, feeds, arguments.layers)
    arrays = {"in:" + name: array for name, array in feeds.items()}
    arrays.update(("out:%d" % index, array) for index, array in enumerate(outputs))
    arrays.update(("layer:" + name, array) for name, array in layers.items())
    np.savez_compressed(arguments.out, **arrays)
    print("Wrote %s: %d outputs and %d inner tensors." % (arguments.out, len(outputs), len(layers)))
