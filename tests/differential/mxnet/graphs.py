"""Operators that run only in a symbol: control flow, and the nodes that oneDNN's backend fused."""

import json

import numpy as np

from differential.draw import ABSENT, call, drawer
from differential.mxnet.quantized import calibration, ranged, ranges_last, weights
from support.mxnet_files import Symbol, output

draws = drawer("mxnet")


def given(attributes):
    return {name: value for name, value in attributes.items() if value is not ABSENT}


def in_symbol(d, inputs, outputs, subgraphs=(), **attributes):
    s = Symbol()
    variables = [s.var(f"data{index}") for index in range(len(inputs))]
    node = s.op(d.op, *variables, subgraphs=subgraphs, **given(attributes))
    text = json.dumps(s.document(*(output(node, index) for index in range(outputs))))
    return call(*inputs, **attributes).using(files={"model-symbol.json": text})


def fused(d, inputs, outputs, subgraphs=(), **attributes):
    drawn = in_symbol(d, inputs, outputs, subgraphs, **attributes)
    return drawn.differentiating().using(interpreter=1, onednn=True)


def subgraph(build, *names):
    """MXNet takes the variables in the order that the outputs reach them, so `build` must keep to that."""
    s = Symbol()
    return s.document(*build(s, *map(s.var, names)))


def mixed(d, s, *values):
    """In a loop, MXNet's gradient through elemwise_add can be wrong, by its own finite differences."""
    total = values[0]
    for each in values[1:]:
        total = s.op(d.choice("broadcast_add", "elemwise_sub", "elemwise_mul"), total, each)
    return s.op(d.choice("tanh", "sin", "softsign"), total)


@draws("_foreach")
def foreach(d):
    sequences, states, others, collected = d.int(1, 2), d.int(1, 2), d.int(0, 1), d.int(0, 2)
    count, steps, shape = sequences + states + others, d.int(1, 4), d.shape(1, 2)
    body = subgraph(lambda s, *x: [mixed(d, s, *x) for _ in range(collected + states)], *"abcde"[:count])
    places = d.rng.permutation(count).tolist()
    inputs = [d.smooth(*[steps][: index < sequences], *shape) for index in range(count)]
    return in_symbol(
        d,
        inputs,
        collected + states,
        [body],
        num_args=count + 1,
        num_outputs=collected + states,
        num_out_data=collected,
        in_data_locs=places[:sequences],
        in_state_locs=places[sequences : sequences + states],
        remain_locs=places[sequences + states :],
    )


@draws("_while_loop")
def while_loop(d):
    """It collects only where it takes every step, since MXNet leaves the other rows unwritten."""
    most, steps, shape = d.int(1, 4), d.int(1, 5), d.shape(1, 2)
    collected = int(steps >= most)
    test = subgraph(lambda s, count: [s.op("_lesser_scalar", count, scalar=steps)], "a")

    def step(s, state, other, count):
        return [*(mixed(d, s, state, other) for _ in range(collected + 1)), s.op("_plus_scalar", count)]

    return in_symbol(
        d,
        [np.zeros(1, np.float32), d.smooth(*shape), d.smooth(*shape)],
        collected + 2,
        [test, subgraph(step, *"abc")],
        num_args=5,
        num_outputs=collected + 2,
        num_out_data=collected,
        max_iterations=most,
        cond_input_locs=[0],
        func_input_locs=[2, 1, 0],
        func_var_locs=[0, 2],
    ).differentiating(1, 2)


@draws("_cond")
def conditional(d):
    shape, count = d.shape(), d.int(1, 2)
    test = subgraph(lambda s, x: [s.op("relu", x)], "a")
    branches = [subgraph(lambda s, *x: [mixed(d, s, *x) for _ in range(count)], *"ab") for _ in range(2)]
    places = {"cond_input_locs": [1], "then_input_locs": [0, 2], "else_input_locs": [2, 0]}
    inputs = [d.smooth(*shape), d.whole(1, low=-1, high=2, dtype="float32"), d.smooth(*shape)]
    drawn = in_symbol(d, inputs, count, [test, *branches], num_args=6, num_outputs=count, **places)
    return drawn.differentiating(0, 2)


@draws("_contrib_quantized_elemwise_mul")
def quantized_multiply(d):
    shape, form = d.shape(), output_form(d)
    inputs = ranges_last(*(ranged(d, *shape, dtype="int8") for _ in range(2)))
    return fused(d, inputs, 1 if "enable_float_output" in form else 3, **form)


def output_form(d):
    return d.choice({}, {"enable_float_output": True}, calibration(d, 1))


_ACTIVATIONS = [("Activation", {"act_type": kind}) for kind in ("relu", "sigmoid", "tanh", "softrelu")]
_ACTIVATIONS += [("LeakyReLU", {"act_type": kind, "slope": 0.1}) for kind in ("leaky", "elu", "gelu")]
_ACTIVATIONS += [("clip", {"a_min": 0, "a_max": 1.5})]


def layer_with(op, attributes, activation):
    def build(s, *operands):
        result = s.op(op, *operands, **attributes)
        return [s.op(activation[0], result, **activation[1]) if activation else result]

    return subgraph(build, *"xwb"[: 3 - attributes["no_bias"]])


@draws("_sg_mkldnn_fully_connected")
def fully_connected(d):
    no_bias, flatten, form = d.flag(), d.flag(), output_form(d)
    activation = d.choice(None, *_ACTIVATIONS, ("square", {}), ("abs", {})) if form else None
    x = ranged(d, *d.shape(2, 3), largest=127, dtype=d.choice("uint8", "uint8", "int8"))
    width = x[0][0].size if flatten else x[0].shape[-1]
    body = layer_with("FullyConnected", {"num_hidden": 3, "no_bias": no_bias, "flatten": flatten}, activation)
    floats, options = [d.smooth(3, width), d.smooth(3)][: 2 - no_bias], {"with_eltwise": bool(activation)}
    if d.flag(0.2):
        return fused(d, [d.smooth(*x[0].shape), *floats], 1, [body], **options)
    if form and x[0].dtype == np.uint8 and d.flag():
        inputs, options["channel_wise_quantize"] = [x[0], *floats, *x[1:]], True
    else:
        inputs = ranges_last(x, *weights(d, no_bias, 3, width))
    return fused(
        d, inputs, 1 if "enable_float_output" in form else 3, [body], quantized=True, **options, **form
    )


@draws("_sg_mkldnn_conv")
def convolution(d):
    no_bias, groups, kernel = d.flag(), d.choice(1, 1, 4), d.ints(2, 1, 3)
    layer = {"kernel": kernel, "num_filter": 4, "num_group": groups, "no_bias": no_bias}
    layer |= {"stride": d.ints(2, 1, 2), "pad": tuple(d.int(0, size - 1) for size in kernel)}
    floats = [d.smooth(4, 4 // groups, *kernel), d.smooth(4)][: 2 - no_bias]
    if d.flag(0.3):
        activation = d.choice(*_ACTIVATIONS)
        body = layer_with("Convolution", layer, activation)
        return fused(d, [d.smooth(2, 4, 4, 5), *floats], 1, [body], with_act=True)
    x, *bounds = ranged(d, 2, 4, 4, 5, dtype="uint8", largest=127)
    form = calibration(d)
    activation = d.choice(None, _ACTIVATIONS[0], *[_ACTIVATIONS[4], _ACTIVATIONS[7]] * bool(form))
    body = layer_with("Convolution", layer, activation)
    return fused(d, [x, *floats, *bounds], 3, [body], quantized=True, with_act=bool(activation), **form)


@draws("_sg_mkldnn_selfatt_qk _sg_mkldnn_selfatt_valatt")
def attention(d):
    steps, batch, heads, width = d.ints(4, 1, 4)
    shapes = [(steps, batch, heads * 3 * width), (batch * heads, steps, steps)][: 1 + ("valatt" in d.op)]
    replaced = d.op.replace("_sg_mkldnn", "_contrib_interleaved_matmul")
    body = subgraph(lambda s, *x: [s.op(replaced, *x, heads=heads)], *"ab"[: len(shapes)])
    if d.flag(0.2):
        return fused(d, [d.smooth(*shape) for shape in shapes], 1, [body], heads=heads)
    form = output_form(d)
    tensors = [ranged(d, *shapes[0], dtype="int8", largest=63)]
    tensors += [ranged(d, *shape, dtype="uint8") for shape in shapes[1:]]
    outputs = 1 if "enable_float_output" in form else 3
    return fused(d, ranges_last(*tensors), outputs, [body], heads=heads, quantized=True, **form)


@draws("Custom.resize_fallback Custom.unravel_index_fallback Custom.empty_like_fallback")
def written_in_python(d):
    kind = d.op.removeprefix("Custom.")
    x, attributes = {
        "resize_fallback": (d.values(*d.shape(0, 2)), {"new_shape": d.shape(0, 3)}),
        "unravel_index_fallback": (d.whole(*d.shape(1, 2), low=0, high=23), {"shape": (2, 3, 4)}),
        # Only a result of no elements is certain.
        "empty_like_fallback": (
            d.values(0, 3),
            {"dtype": d.choice("None", "int32"), "order": "C", "subok": "False", "shape": "None"},
        ),
    }[kind]
    s = Symbol()
    document = s.document(s.op("Custom", s.var("data0"), op_type=kind, **attributes))
    document.setdefault("attrs", {})["is_np_shape"] = ["int", 1]
    return call(x).differentiating().using(files={"model-symbol.json": json.dumps(document)})


@draws("_CachedOp")
def with_its_symbol_as_text(d):
    body = subgraph(lambda s, *x: [mixed(d, s, *x)], "a", "b")
    return in_symbol(d, [d.smooth(2, 3), d.smooth(2, 3)], 1, subgraph=json.dumps(body)).differentiating()
