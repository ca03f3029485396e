"""Exports GluonCV networks with random weights, and records their outputs. It runs in MXNet's environment.

Each line of input is JSON: a folder, a name in the model zoo, the input's shape, and the model's options.
"""

# ruff: noqa: E402

import json
import os
import sys
import warnings

os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_USE_MKLDNN_RNN="0", MXNET_SUBGRAPH_VERBOSE="0")
# Some constructors fetch trained weights whatever they are told. This address has no host, so they fail.
os.environ["MXNET_GLUON_REPO"] = "offline"
warnings.simplefilter("ignore")

import gluoncv
import mxnet as mx
import numpy as np

# Added to every variance, so that no nearly constant channel magnifies rounding.
VARIANCE_FLOOR = 0.25


def random_weight(name, shape, rng):
    if "rpnhead0_conv2" in name:
        # Larger offsets throw the proposals off the image, where they become equal and their scores tie.
        return rng.uniform(-1e-3, 1e-3, shape)
    if len(shape) > 1:
        # Larger logits round the best proposals' scores to 1, where rounding alone orders them.
        gain = 0.1 if "rpnhead0_conv1" in name else 1
        return (rng.random(shape, np.float32) - 0.5) * np.float32(gain * np.sqrt(16 / np.prod(shape[1:])))
    # With most ReLUs on, a deep network does not magnify rounding from layer to layer.
    ranges = {"gamma": (0.5, 1), "var": (0.5, 1), "beta": (0.2, 0.8)}
    return rng.uniform(*ranges.get(name.rpartition("_")[2], (-0.2, 0.4)), shape)


def run(symbol, arrays, training):
    states = {name: arrays[name] for name in symbol.list_auxiliary_states()}
    arguments = {name: arrays[name] for name in symbol.list_arguments()}
    executor = symbol.bind(mx.cpu(), arguments, grad_req="null", aux_states=states)
    return [each.asnumpy() for each in executor.forward(is_train=training)], executor


def calibrate(symbol, arrays):
    """Gives each BatchNorm the statistics of its real input, so that depth neither kills nor inflates it."""
    document = json.loads(symbol.tojson())
    for node in document["nodes"]:
        if "BatchNorm" in node["op"]:
            node.setdefault("attrs", {}).update(
                momentum="0", use_global_stats="False", eps=str(VARIANCE_FLOOR)
            )
        elif node["op"] == "Dropout":
            node.setdefault("attrs", {})["p"] = "0"
    inner = mx.sym.load_json(json.dumps(document)).get_internals()
    names = {node["name"] + "_output" for node in document["nodes"] if "BatchNorm" in node["op"]}
    norms = [each for each in inner if each.list_outputs()[0] in names]
    if not norms:
        return
    inputs, _ = run(mx.sym.Group([each.get_children()[0] for each in norms] + norms), arrays, training=True)
    for norm, x in zip(norms, inputs):  # noqa: B905
        channels = x.swapaxes(0, 1).reshape(x.shape[1], -1)
        mean, variance = norm.get_children().list_outputs()[-2:]
        arrays[mean] = mx.nd.array(channels.mean(1))
        arrays[variance] = mx.nd.array(channels.var(1) + VARIANCE_FLOOR)


def export(folder, name, shape, options):
    rng = np.random.default_rng(0)
    net = gluoncv.model_zoo.get_model(name, **options)
    net.hybridize()
    outputs = net(mx.sym.var("data"))
    symbol = mx.sym.Group(list(outputs)) if isinstance(outputs, (list, tuple)) else outputs
    constants = {k: p.value for k, p in net.collect_params().items() if isinstance(p, mx.gluon.Constant)}
    arguments, _, states = symbol.infer_shape(data=tuple(shape))
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    arrays = {
        key: constants[key] if key in constants else mx.nd.array(random_weight(key, sizes, rng))
        for key, sizes in zip(names, arguments + states)  # noqa: B905
    }
    arrays["data"] = mx.nd.array(rng.standard_normal(shape))
    calibrate(symbol, arrays)
    results, _ = run(symbol, arrays, training=False)
    np.savez(f"{folder}/recording.npz", *results, data=arrays.pop("data").asnumpy())
    symbol.save(f"{folder}/model-symbol.json")
    kinds = dict.fromkeys(symbol.list_auxiliary_states(), "aux")
    mx.nd.save(f"{folder}/model-0000.params", {f"{kinds.get(k, 'arg')}:{k}": v for k, v in arrays.items()})


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            export(*json.loads(line))
            print("exported", file=answers, flush=True)
        except Exception as error:
            print(type(error).__name__, *str(error).split()[-40:], file=answers, flush=True)
