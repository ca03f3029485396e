"""Records small networks that MXNet's own passes fused and quantised. Run it in MXNet's environment.

On a CPU without VNNI, oneDNN saturates pairs of products and halves the weights of a convolution of int8
data. So that every CPU records the same, layers read uint8 data that stays in the lower half of its range.
"""

import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.contrib.quantization import quantize_model

SHAPE = (2, 4, 6, 6)
S = mx.sym


def convolution(x, name, norm=None, kernel=3, **options):
    x = S.Convolution(x, kernel=(kernel,) * 2, pad=(kernel // 2,) * 2, num_filter=4, name=name, **options)
    return x if norm is None else S.BatchNorm(x, name=f"{name}_norm", **norm)


def relu(x):
    return S.Activation(x, act_type="relu")


def residual(x):
    x = relu(convolution(x, "stem", {"fix_gamma": False, "eps": 1e-5}, no_bias=True))
    x = relu(convolution(x, "signed", {}, kernel=1) + convolution(x, "shortcut", kernel=1))
    x = relu(x + convolution(relu(convolution(x, "inner", kernel=1)), "unsigned", {}, kernel=1))
    x = S.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg")
    x = relu(S.FullyConnected(x, num_hidden=6, name="hidden"))
    return S.FullyConnected(x, num_hidden=5, name="scores")


def branches(x):
    return S.Group(
        [
            S.clip(convolution(x, "depthwise", {}, num_group=4), 0, 6),
            S.LeakyReLU(convolution(x, "leaky", kernel=1), slope=0.1),
            convolution(x, "summed", kernel=1) + relu(convolution(x, "term", kernel=1)),
            S.FullyConnected(x, num_hidden=3, flatten=False, no_bias=True, name="rows"),
        ]
    )


def full_range(x):
    """One channel has no pairs to saturate. The sums have an int8 term and a uint8 one."""
    x = S.abs(S.sin(S.slice_axis(x, axis=1, begin=0, end=1) * 9))
    a, b, c, d, e, f = (convolution(x, name, kernel=1) for name in "abcdef")
    return S.Group([relu(a + b), relu(relu(c) + d), relu(e) + f])


def uncalibrated(x):
    total = convolution(x, "summed", kernel=1) + relu(convolution(x, "term", {}))
    return S.Group([total, S.FullyConnected(x, num_hidden=3, name="scores")])


def products(x):
    (a, *a_range), (b, *b_range) = (S.contrib.quantize_v2(each) for each in (x - 0.5, S.sin(x * 9)))
    forms = [{}, {"enable_float_output": True}, {"min_calib_range": -0.2, "max_calib_range": 0.3}]
    return S.Group([S.contrib.quantized_elemwise_mul(a, b, *a_range, *b_range, **each) for each in forms])


def attention(x):
    x = S.reshape(x, (4, 3, 24))
    weights = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(x, heads=2))
    return S.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=2)


INT8 = {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full"}
CASES = {
    "residual_float": (residual, None),
    "branches_float": (branches, None),
    "residual_int8": (residual, INT8),
    "residual_int8_by_channel": (residual, dict(INT8, quantize_granularity="channel-wise")),
    "branches_int8": (branches, INT8),
    "full_range_int8": (full_range, INT8),
    "uncalibrated_int8": (uncalibrated, {"calib_mode": "none", "quantized_dtype": "uint8"}),
    "products_int8": (products, None),
    "attention_float": (attention, None),
}


def record(network, options):
    rng = np.random.default_rng(0)
    symbol = network(S.var("data"))
    sizes, _, state_sizes = symbol.infer_shape(data=SHAPE)

    def drawn(names, shapes, low):
        return {name: mx.nd.array(rng.uniform(low, 1, shapes[i])) for i, name in enumerate(names)}

    weights = drawn(symbol.list_arguments()[1:], sizes[1:], -0.8)
    states = drawn(symbol.list_auxiliary_states(), state_sizes, 0.3)
    data = rng.random(SHAPE, np.float32)
    symbol = symbol.get_backend_symbol("MKLDNN_QUANTIZE" if options else "MKLDNN")
    if options:
        samples = mx.io.NDArrayIter(np.concatenate([data, data * 5]), batch_size=len(data))
        symbol, weights, states = quantize_model(
            symbol, weights, states, label_names=(), calib_data=samples, **options
        )
        symbol = symbol.get_backend_symbol("MKLDNN_QUANTIZE")
    if options and options["calib_mode"] == "none":
        # The range comes from the data, so one large value keeps the others low.
        data[0, 0, 0, :2] = 2.5, 0
        data[0, 1:, 0, 0] = 0
    with tempfile.TemporaryDirectory() as folder:
        mx.model.save_checkpoint(f"{folder}/model", 0, symbol, weights, states)
        files = {path.name: np.fromfile(path, np.uint8) for path in Path(folder).iterdir()}
    executor = symbol.bind(mx.cpu(), dict(weights, data=mx.nd.array(data)), aux_states=states)
    outputs = {f"output{index}": each.asnumpy() for index, each in enumerate(executor.forward())}
    return dict(files, data=data, **outputs)


if __name__ == "__main__":
    for name, case in CASES.items():
        np.savez_compressed(Path(__file__).parent / "fused" / name, **record(*case))
