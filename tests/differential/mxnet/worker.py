"""Runs one operator in the real MXNet. It calls the registry directly, past the Python wrappers."""

import ctypes
import os

# oneDNN's results differ from those of MXNet's own kernels, which are the specification.
os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_USE_MKLDNN_RNN="0", MXNET_ENGINE_TYPE="ThreadedEngine")

import mxnet as mx

from differential import protocol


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
):
    """`outputs` lists those that mean something. `num_args` adds that attribute, as the wrappers do.

    `sparse` lists the inputs to store as row-sparse, and `into` is the one that takes the result, or "new".
    MXNet reads `onednn` once, at a process's first call.
    """
    os.environ["MXNET_MKLDNN_ENABLED"] = str(int(onednn))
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
