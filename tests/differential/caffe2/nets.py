"""Whole nets, for the operators that one call cannot show: control flow, indexes, and packed weights."""

import numpy as np
from google.protobuf.text_format import MessageToString

from differential.caffe2.common import draws, indices
from differential.draw import call
from support.netdefs import fills, net, op


def as_files(ops, outputs, init, *inputs):
    """The inputs are the blobs data0, data1 and so on."""
    stored = [name for each in init for name in each.output]
    fed = " ".join([*(f"data{index}" for index in range(len(inputs))), *dict.fromkeys(stored)])
    nets = {"predict_net.pbtxt": net(*ops, inputs=fed, outputs=outputs), "init_net.pbtxt": net(*init)}
    files = {name: MessageToString(each, as_one_line=True) for name, each in nets.items() if each.op}
    return call(*inputs).differentiating().using(files=files)


def statements(d, depth):
    """Operators that read and write the blobs a, b and c, in place or not."""
    return [each for _ in range(d.int(1, 3)) for each in statement(d, depth)]


def statement(d, depth):
    x, y, result = (d.choice(*"abc") for _ in range(3))
    if depth and d.flag(0.4):
        return d.choice(branch, loop, scope)(d, depth - 1)
    if d.flag():
        return [op(d.choice("Tanh", "Negative", "Sigmoid", "Softsign"), x, result)]
    return [op(d.choice("Add", "Sub"), f"{x} {y}", result)]


def branch(d, depth):
    test = op("SumElements", d.choice(*"abc"), "total"), op("GT", "total zero", "positive")
    arms = {name: net(*statements(d, depth)) for name in ("then_net", "else_net")[: d.int(1, 2)]}
    return [*test, op("If", "positive", "", **arms)]


def loop(d, depth):
    count, go = f"count{depth}", f"go{depth}"
    body, test = [*statements(d, depth), op("Add", f"{count} one", count)], op("LT", f"{count} data1", go)
    nets = {"loop_net": net(*body), "cond_net": net(test)} if d.flag() else {"loop_net": net(*body, test)}
    return [op("ConstantFill", "", count, value=0), test, op("While", go, "", **nets)]


def scope(d, depth):
    """Its net calls the outer blobs by other names, and has a c of its own."""
    inner, own = net(op("Copy", "a", "c"), *statements(d, 0), op("Add", "a c", "b")), f"scope{d.int(0, 999)}"
    bound = {"inner_blobs": ["a", "b"], "outer_blobs_idx": [0, 1]}
    outer = f"{d.choice('b c', 'c a', 'a b')} {own}"
    return [op("CreateScope", "", own), op("Do", outer, outer, net=inner, **bound)]


@draws("If While")
def control_flow(d):
    start = [
        op("Cast", "data1", "n"),
        op("Copy", "data0", "a"),
        op("Cos", "data0", "b"),
        op("Add", "data0 n", "c"),
    ]
    ops = [*start, *(branch if d.op == "If" else loop)(d, 2), *statements(d, 1)]
    init = fills(zero=np.array(0, "float32"), one=np.array(1))
    return as_files(ops, "a b c", init, d.smooth(2, 3), np.array(d.int(0, 3)))


@draws("ONNXWhile")
def onnx_while(d):
    """Caffe2 wrote past its result if a step collected several rows."""
    limits = dict.fromkeys(d.choice(["has_cond"], ["has_trip_count"], ["has_cond", "has_trip_count"]), 1)
    steps = op("Sin", "v", "wave"), op("Add", "wave v", "w"), op("LT", "i last", "more")
    body = net(
        op("ConstantFill", "", "last", value=d.int(0, 3)), *steps, inputs="i go v", outputs="more w wave"
    )
    repeat = op("ONNXWhile", "data0 data1 data2", "y all", body=body, **limits)
    inputs = np.array(d.int(1, 4)), np.array(True), d.smooth(1, *d.shape(0, 2))
    return as_files([repeat], "y all", [], *inputs)


@draws("RecurrentNetwork")
def recurrent_network(d):
    length, offset, window, steps = d.choice(1, 1, 3), d.int(0, 1), d.int(1, 2), d.int(1, 4)
    start = d.int(0, length - 1)
    links = [
        ("seen", "state", start, d.int(1, length - start)),
        ("next", "state", length, 1),
        ("recent", "state", start, length + 1 - start),
        ("previous", "outputs", 0, 1),
        ("output", "outputs", 1, 1),
        ("x", "data0", 0, 1),
        ("ahead", "data1", offset, window),
    ]
    means = {name: op("ReduceMean", name, f"{name}_mean", axes=[0]) for name in ("seen", "ahead", "recent")}
    step = net(
        *(
            means["seen"],
            means["ahead"],
            op("Sum", "x seen_mean ahead_mean", "sum"),
            op("Tanh", "sum", "next"),
        ),
        *(means["recent"], op("Sub", "recent_mean previous", "output")),
        inputs="seen recent previous x ahead",
    )
    parts = ("internal", "external", "offset", "window")
    unrolled = op(
        "RecurrentNetwork",
        "data0 data1 data2 first",
        "states last outputs scratch",
        step_net=step,
        recurrent_states=["state", "outputs"],
        initial_recurrent_state_ids=[2, 3],
        alias_src=["state", "outputs"],
        alias_dst=["states", "last"],
        alias_offset=[d.choice(0, 1, length, -1, -length), d.choice(1, -1)],
        **{f"link_{part}": column for part, column in zip(parts, zip(*links, strict=True), strict=True)},
    )
    inputs = d.smooth(steps, 2, 3), d.smooth(steps + 2, 2, 3), d.smooth(length, 2, 3)
    init = fills(first=d.smooth(*d.choice((3,), (2, 3), (1, 2, 3))))
    return as_files([unrolled], "states last outputs", init, *inputs)


@draws("RecurrentNetwork")
def state_without_a_past(d):
    """As in a convolution over time whose window is one step."""
    unrolled = op(
        "RecurrentNetwork",
        "data0 data1",
        "states scratch",
        step_net=net(op("Tanh", "x", "next"), op("Add", "recent x", "next"), inputs="x recent"),
        recurrent_states=["state"],
        initial_recurrent_state_ids=[1],
        alias_src=["state"],
        alias_dst=["states"],
        alias_offset=[0],
        link_internal=["x", "recent", "next"],
        link_external=["data0", "state", "state"],
        link_offset=[0, 0, 0],
    )
    return as_files([unrolled], "states", [], d.smooth(d.int(1, 4), 2, 3), d.smooth(0, 2, 3))


@draws("IntIndexCreate LongIndexCreate StringIndexCreate IndexLoad IndexFreeze IndexGet IndexSize IndexStore")
def index(d):
    kind = d.op.removesuffix("IndexCreate") if "Create" in d.op else d.choice("Int", "Long", "String")
    keys = [d.rng.permutation(12)[: d.int(1, 6)], indices(d, 12, 4), indices(d, 14, 2, 3)]
    if kind == "String":
        stored, added, asked = (each.astype(str).astype(object) for each in keys)
        given = {"stored": stored, "added": added}
        init = [op("GivenTensorStringFill", "", k, shape=v.shape, values=list(v)) for k, v in given.items()]
    else:
        stored, added, asked = (each.astype("int32" if kind == "Int" else "int64") - 3 for each in keys)
        init = fills(stored=stored, added=added)
    init += [
        op(f"{kind}IndexCreate", "", "index"),
        op("IndexLoad", "index stored", "index", skip_first_entry=d.int(0, 1)),
        *[op("IndexGet", "index added", "unused")] * d.flag(),
        op("IndexFreeze", "index", "index"),
    ]
    ops = (
        op("IndexGet", "index data0", "ids"),
        op("IndexSize", "index", "size"),
        op("IndexStore", "index", "keys"),
    )
    return as_files(ops, "ids size keys", init, asked)


@draws("FbGemmPack FbGemmPackTranspose FbFCPacked")
def half_weights(d):
    pack, axis = d.op if d.op.startswith("FbGemm") else "FbGemmPack", d.int(1, 2)
    weight = d.smooth(5, 12 if axis == 1 else 4)
    init = [*fills(w=weight.T if "Transpose" in pack else weight, b=d.smooth(5)), op(pack, "w", "packed")]
    layer = op("FbFCPacked", "data0 packed b", "y", axis=axis)
    return as_files([layer], "y", init, d.smooth(2, 3, 4))


@draws("Int8ConvPackWeight Int8FCPackWeight")
def packed_codes(d):
    """The inputs' codes are small, so that no sum saturates at 16 bits."""
    engine, parts, bias = d.choice("DNNLOWP", "DNNLOWP_ACC16"), d.int(0, 1), d.choice("b", "packed")
    if d.op == "Int8ConvPackWeight":
        kind, weight = d.choice("Int8Conv", "Int8ConvRelu", "Conv"), d.smooth(4, 2, 2, 2)
        own = {"kernel": 2, "pad": d.int(0, 1), "group": 2, "order": "NHWC", "quantize_groupwise": parts}
    else:
        kind, weight = d.choice("Int8FC", "FC"), d.smooth(4, 36)
        own = {"quantize_channelwise": parts * (engine == "DNNLOWP")}
    own |= {"engine": engine} | ({"nbits_in_non_outlier": d.int(6, 8)} if "ACC16" in engine else {})
    packing = op(d.op, "w b" if bias == "packed" else "w", "packed", in_scale=0.25, **own)
    ops = (
        op("Int8Quantize", "data0", "x", Y_scale=0.25, Y_zero_point=8, engine="DNNLOWP"),
        op(
            kind, f"x packed {bias}", "y", Y_scale=float(d.smooth(low=0.1, high=0.2)), Y_zero_point=120, **own
        ),
        op("Int8Dequantize", "y", "result", engine="DNNLOWP"),
    )
    init = [*fills(w=weight, b=d.smooth(4)), packing]
    return as_files(ops, "result", init, d.smooth(2, 3, 3, 4))


@draws("Assert EnforceFinite")
def passed_check(d):
    subject = "flags" if d.op == "Assert" else "data0"
    ops = op("EQ", "data0 data0", "flags"), op(d.op, subject, ""), op("Tanh", "data0", "y")
    return as_files(ops, "y", [], d.values(2, 3))
