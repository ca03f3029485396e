"""Runs one operator in the real MXNet. It calls the registry directly, past the Python wrappers."""

import ctypes
import os

# oneDNN's results differ from those of MXNet's own kernels, which are the specification.
os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_USE_MKLDNN_RNN="0", MXNET_ENGINE_TYPE="ThreadedEngine")
os.environ.update(MXNET_ONEDNN_ENABLED="0", MXNET_USE_ONEDNN_RNN="0")
# With AVX-512, oneDNN cannot lay out the weights of an int8 LSTM.
os.environ.setdefault("DNNL_MAX_CPU_ISA", "AVX2")

import mxnet as mx
import numpy as np

from differential import protocol

IS_VERSION_2 = mx.__version__.startswith("2")


def spelled(value):
    if isinstance(value, list):
        return "(" + "".join(spelled(each) + "," for each in value)[: -1 if len(value) > 1 else None] + ")"
    return str(value)


def invoke(op, arrays, attributes, numpy_mode, out=None):
    handle = mx.base.OpHandle()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(mx.base.c_str(op), ctypes.byref(handle)))
    keys, values = list(attributes), [spelled(value) for value in attributes.values()]
    results = mx.nd._internal._imperative_invoke(handle.value, arrays, keys, values, out, numpy_mode, False)
    return results if isinstance(results, list) else [results]


def run_symbol(text, inputs, wanted):
    symbol = (mx.sym.fromjson if IS_VERSION_2 else mx.sym.load_json)(text)
    arrays = {f"data{index}": mx.nd.array(each, dtype=each.dtype) for index, each in enumerate(inputs)}
    states = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
    gradients = {f"data{index}": arrays[f"data{index}"].zeros_like() for index in wanted}
    bind = symbol._bind if IS_VERSION_2 else symbol.bind
    executor = bind(mx.cpu(), arrays, gradients or None, aux_states=states)
    values = [each.asnumpy() for each in executor.forward(is_train=bool(wanted))]
    if not wanted:
        return values, None
    heads = [protocol.upstream(index, each.shape, each.dtype) for index, each in enumerate(values)]
    executor.backward([mx.nd.array(each, dtype=each.dtype) for each in heads])
    return values, [each.asnumpy() for each in gradients.values()]


def in_canonical_form(values, vectors=None):
    """Rising eigenvalues, and columns with their largest element positive. LAPACK promises neither."""
    order = values.argsort(-1)
    if vectors is None:
        return [np.take_along_axis(values, order, -1)]
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    signs = np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(-2)[..., None, :], -2))
    return [np.take_along_axis(values, order, -1), vectors * signs]


def run(
    op,
    inputs,
    attributes,
    wanted,
    training=False,
    outputs=None,
    num_args=False,
    onednn=False,
    sparse=(),
    into=None,
    files=None,
    eigen=False,
):
    """`outputs` lists those that mean something. `num_args` adds that attribute, as the wrappers do.

    `sparse` lists the inputs to store as row-sparse, and `into` is the one that takes the result, or "new".
    MXNet reads `onednn` once, at a process's first call.
    """
    os.environ["MXNET_MKLDNN_ENABLED"] = str(int(onednn))
    mx.npx.reset_np()
    if files:
        mx.set_np_shape("is_np_shape" in files["model-symbol.json"])
        return run_symbol(files["model-symbol.json"], inputs, wanted)
    op = op.partition("::")[2]
    numpy_mode = op.startswith("_np") or any(each.ndim == 0 for each in inputs)
    mx.set_np_shape(numpy_mode)
    make = mx.np.array if numpy_mode else mx.nd.array
    arrays = [make(each, dtype=each.dtype) for each in inputs]
    for index in sparse:
        arrays[index] = arrays[index].tostype("row_sparse")
    if num_args:
        attributes = dict(attributes, num_args=len(inputs))
    out = arrays[0].zeros_like() if into == "new" else dict(enumerate(arrays)).get(into)
    results = invoke(op, arrays, attributes, numpy_mode, out)
    values = [each.asnumpy() if outputs is None or i in outputs else None for i, each in enumerate(results)]
    values = in_canonical_form(*values) if eigen else values
    floats = [i for i, each in enumerate(values) if each is not None and each.dtype.kind == "f"]
    if not (wanted and floats):
        return values, None
    for index in wanted:
        arrays[index].attach_grad()
    heads = [protocol.upstream(i, values[i].shape, values[i].dtype) for i in floats]
    try:
        with mx.autograd.record(train_mode=training):
            results = invoke(op, arrays, attributes, numpy_mode)
        heads = [make(each, dtype=each.dtype) for each in heads]
        mx.autograd.backward([results[i] for i in floats], heads, train_mode=training)
        return values, [arrays[index].grad.asnumpy() for index in wanted]
    except mx.base.MXNetError:
        return values, None


if __name__ == "__main__":
    protocol.serve(run)
