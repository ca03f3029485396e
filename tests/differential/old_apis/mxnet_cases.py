# ruff: noqa: E501, F401
import copy
import json
import os
import pickle
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon, nd, sym
from mxnet.gluon.data.vision import transforms

# oneDNN's fusions keep stale weights after set_params, and cannot cut a network.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"

SHAPES = str(Path(__file__).resolve().parents[3] / "examples" / "shapes")


def values(*shape):
    return np.random.RandomState(sum(shape)).randint(-8, 9, shape).astype("float32") / 4


def A(*shape):
    return nd.array(values(*shape))


def fresh():
    mx.name.NameManager().__enter__()
    pixels = np.random.RandomState(0).randint(0, 256, (7, 9, 3))
    return {"x": A(2, 3, 4), "m": A(3, 4), "v": A(4), "i": nd.array([[7, -7, 3], [0, 5, -2]], dtype="int32"), "a": sym.var("a"), "b": sym.var("b"), "im": nd.array(pixels, dtype="uint8")}  # fmt: skip


def network():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=2, name="conv")
    x = sym.Activation(sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="relu")
    x = sym.Pooling(sym.Dropout(x), global_pool=True, kernel=(1, 1), pool_type="avg")
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3, name="fc"), name="softmax")


def parameters(net, **shapes):
    arguments, _, states = net.infer_shape(**(shapes or {"data": (1, 3, 5, 5)}))
    named = zip(net.list_arguments(), arguments)
    weights = {name: A(*shape) / 4 for name, shape in named if name != "data" and "label" not in name}
    return weights, {name: A(*shape).abs() + 1 for name, shape in zip(net.list_auxiliary_states(), states)}


def checkpoint():
    net = network()
    mx.model.save_checkpoint("net", 3, net, *parameters(net))
    return mx.model.load_checkpoint("net", 3)


def bound(net=None, batch=1, **options):
    whole, arguments, states = checkpoint()
    module = mx.mod.Module(net(whole) if net else whole.get_internals()["fc_output"], label_names=None)
    module.bind([("data", (batch, 3, 5, 5))], **dict({"for_training": False}, **options))
    module.set_params(arguments, states, allow_missing=True, allow_extra=True)
    return module


def forward(module, *data, **options):
    module.forward(mx.io.DataBatch(list(data)), **options)
    return [each.asnumpy() for each in module.get_outputs()]


def filled(executor):
    for array in executor.arg_arrays + executor.aux_arrays:
        array[:] = np.abs(values(*array.shape)) / 2
    return executor


def described(net, **shapes):
    return net.list_arguments(), net.list_auxiliary_states(), net.list_outputs(), net.infer_shape(**shapes)


def block():
    checkpoint()
    net = sym.load("net-symbol.json").get_internals()["fc_output"]
    net.save("cut-symbol.json")
    return gluon.SymbolBlock.imports("cut-symbol.json", ["data"], "net-0003.params")


def batches(iterator):
    return [(each.data, each.label, each.pad) for each in iterator]


class Shift(mx.operator.CustomOp):
    def __init__(self, by):
        self.by = by

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0].asnumpy() + self.by + is_train)
        self.assign(out_data[1], req[1], nd.sum(in_data[0] * in_data[1]))


@mx.operator.register("shift")
class ShiftProp(mx.operator.CustomOpProp):
    def __init__(self, by="1"):
        super().__init__(need_top_grad=False)
        self.by = float(by + "0")

    def list_arguments(self):
        return ["data", "weight"]

    def list_outputs(self):
        return ["moved", "total"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0]], [in_shape[0], [1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Shift(self.by)


def with_custom():
    first = sym.relu(sym.var("data"))
    moved, total = sym.Custom(data=first, by=0.5, op_type="shift", name="s")
    again = sym.Custom(sym.tanh(moved), first, op_type="shift")
    return sym.Group([sym.broadcast_mul(again[0] + first, total.reshape((1, 1))), again[1], first])


CASES = """
# Making arrays
nd.array(np.arange(3)), nd.array(np.float64([1.5])), nd.array(i), nd.array([[1, 2]], dtype=np.uint8), nd.array([True])
nd.array(3.0).asnumpy().size
nd.zeros(3), nd.ones((1, 2), mx.cpu(), "int32"), nd.full((2,), 2.7, dtype="int32"), nd.empty((2, 3)).shape
nd.arange(4), nd.arange(1, 2, 0.25, repeat=2), nd.arange(0, 3, dtype="int32"), nd.eye(2, 3, 1), nd.linspace(0, 1, 4)
x.shape, x.size, x.ndim, x.dtype == np.float32, str(x.context), len(x), x.stype, str(v), x.T
v[1].asscalar(), bool(v[0]), [each for each in m], v.astype("int32"), (v * 90).abs().astype(np.uint8)
bool(v)  # refused
v.asscalar()  # refused
nd.array([1], ctx=mx.gpu(63)).asnumpy()  # refused
mx.cpu() == mx.cpu(0), mx.cpu(1) == mx.cpu(), str(mx.gpu(2)), mx.gpu(1).device_id, str(mx.current_context()), str(v.as_in_context(mx.cpu(1)).context)
# Arithmetic
x + m, x - v, m * v, m / v, 2 - v, 2 / v, v / 0, -v, abs(v), v**2, 2**v, v % 0.75, 1 % v, m % v, m.abs() ** v
m > v, m >= 0.5, 0.5 < m, m == v, m != 0, m <= v, v * np.float64(0.1), np.float32(2) * v
i + 1, i * 2, i / 2, i % 3, 20 / (i + 9), i + i, i / (i + 9), i > 0, -i, i**2
i * 0.5
i + 0.7, i > 2.5
im[0] + 200, im[0] - im[1], im[0] * 2, im[0] / 3
im[0] / 255.0
v.astype("float16") * 0.1, v.astype("float64") + 0.1
v + v.astype("float64")  # refused
(m + A(3)).asnumpy()  # refused
v + np.ones(4)  # refused
w = v; v += 1; v *= m[0]; v -= 2; v /= 4; w
v += m; v.asnumpy()  # refused
nd.maximum(m, 0.5), nd.minimum(0, m), nd.maximum(m, v), nd.add(m, v), nd.divide(1, v), nd.power(v, 2), nd.equal(m, v), nd.lesser(1, v), nd.logical_and(m, v), float(nd.maximum(2, 3))
# Indexing
x[1], x[-1, 2], x[1, 2, 3], v[2], x[:, 1], x[..., ::-1], x[:, None, 0], x[0, 1:, :2], x[1:5], x[:, :, 0:1]
x[[1, 0]], x[nd.array([1, 1]), :, nd.array([0, 3])], m[np.array([2, 0])], m[:, [1, 2]], v[v > 0], m[[0, 1], [2, 3]], v[np.int64(1)]
x[2]  # refused
row = m[1]; row[:] = 9; m
rows = m[1:]; rows += 1; m
column = m[:, 1]; column[:] = 9; m
v[1][:] = 7; m[1][2] = 5; x[0, 1][:] = 3; v, m, x
m[0] = v; m[1, 1:3] = [5, 6]; m[2, -1] = 2; x[:, :, 0] = np.arange(3); i[0] = 2.9; m, x, i
m[nd.array([0, 2])] = 4; v[:] = nd.array([3]); x[0, [0, 1], [1, 2]] = nd.array([7, 8]); m, v, x
m[:, 0] = nd.array([[1], [2], [3]]); m  # refused
flat = m.reshape(-1); flat[0] = 9; other = m.expand_dims(0); other[:] = 0; m.copy()[:] = 1; m.asnumpy()[:] = 2; m
x.reshape(6, 4).shape, x.reshape((0, -1)).shape, x.reshape(-3, -2).shape, x.reshape(shape=(-4, 1, 2, -2)).shape, x.reshape(-1, 0, reverse=True).shape
x.reshape(5, 5)  # refused
x.flatten(), v.flatten(), x[:1].squeeze(), v[:1].squeeze(), m.expand_dims(axis=-1), v.reshape(1, 4).broadcast_to((2, 4))
target = nd.zeros(4, dtype="int32"); (v * 3).copyto(target); target, pickle.loads(pickle.dumps(m)), copy.deepcopy(v)
# Operators
x.sum(), x.sum(1), x.mean(axis=(0, 2), keepdims=True), x.max(axis=-1), x.argmax(1), x.argmin(axis=2), x.norm(), v.prod()
x.transpose((2, 0, 1)), x.transpose(), x.swapaxes(0, 1), m.clip(0, 1), m.softmax(), m.sigmoid(), v.tile((2, 1)), v.repeat(2), m.flip(1), v.round()
v.topk(k=2), m.topk(axis=None), v.topk(k=2, ret_typ="both"), m.sort(), v.argsort(is_ascend=False), m.split(2, axis=1), m.slice_axis(1, 1, None), m.take(nd.array([2]))
nd.concat(m, m), nd.concat(m, m, dim=0), nd.stack(v, v, axis=1), nd.concatenate([m, m]), nd.add_n(v, v, v), nd.split(m, 1), nd.split_v2(m, (1,)), nd.split_v2(m, 2, 1)
nd.dot(m, m.T), nd.dot(m, m, transpose_a=True), nd.linalg.gemm2(m, m, transpose_b=True), nd.where(v > 0, v, -v), nd.one_hot(nd.array([1, 0]), 3), nd.moveaxis(x, 0, 2)
nd.cast(v, np.int32), nd.Cast(v, dtype="float16"), nd.zeros_like(i), nd.L2Normalization(m), nd.softmax(data=m, axis=0), nd.slice(m, (0, 1), (2, None)), nd.reshape(m, (2, -1))
nd.Convolution(A(1, 2, 4, 4), A(2, 1, 3, 3), None, kernel=(3, 3), num_filter=2, num_group=2, no_bias=True, workspace=64, cudnn_off=True, name="c")
nd.BatchNorm(x, A(3), A(3), A(3), A(3).abs()), nd.UpSampling(A(1, 1, 2, 2), scale=2, sample_type="nearest"), nd.Dropout(v), nd.LeakyReLU(v, slope=0.1)
nd.contrib.box_nms(nd.array([[0, 0.5, 0, 0, 2, 2], [0, 0.9, 0, 0, 2, 2.1], [1, 0.7, 5, 5, 6, 6]]), overlap_thresh=0.5)
nd.contrib.MultiBoxPrior(A(1, 1, 1, 2), sizes=[0.5, 0.25], ratios=[1, 2]), mx.contrib.nd.BilinearResize2D(A(1, 1, 2, 2), height=3, width=3), nd.contrib.boolean_mask(m, nd.array([1, 0, 1])), nd.contrib.isnan(v / v)
nd.log_softmax(m, 0)
target = nd.zeros(4); nd.exp(v, out=target); target
nd.relu(np.ones(2))  # refused
nd.sum(v, nonsense=1)  # refused
nd.random.uniform(shape=(2, 3)).shape, nd.random.normal(0, 1, 4).dtype == np.float32, nd.random.randn(2, 1).shape
nd.save("f", {"arg:a": m, "b": i}); nd.load("f"), Path("f").read_bytes().hex()
nd.save("f", [v, im[0]]); nd.save("g", v); nd.load("f"), nd.load_frombuffer(Path("g").read_bytes())
nd.load("absent")  # refused
# Symbols
net = network(); described(net, data=(2, 3, 6, 5)), net.name, net.get_internals().list_outputs(), net.get_children().list_outputs()
net = sym.load_json(network().tojson()); net.get_internals().infer_shape(data=(1, 3, 4, 4))[1], net.get_internals()[3].name, len(net), net.list_inputs()
network().infer_shape()
network().get_internals()["absent"]  # refused
[each.name for each in (a + b, a - b, a * b, a / b, a + 1, 1 - a, a * 2, 2 / a, a**2, -a, a > b, a > 1, a == b, sym.maximum(a, b), sym.maximum(a, 1), a.reshape((1,)), sym.concat(a, b), sym.contrib.box_nms(a), sym.zeros(2))]
sym.Group([a * b + 1, 2 / a, sym.maximum(a, 0), a > b, a.sum(axis=1), a.astype("int32"), a + sym.ones((3, 4))]).eval(mx.cpu(), a=m, b=m + 1)
(a + b).eval(mx.cpu(), a=m, b=A(5))[0].asnumpy()  # refused
parts = sym.split(a, num_outputs=2, axis=1, name="s"); parts.list_outputs(), parts[1].eval(a=m), sym.split(a, num_outputs=1).list_outputs(), sym.topk(a, ret_typ="both").list_outputs()
described(sym.Deconvolution(a, kernel=(2, 2), num_filter=4, num_group=2), a=(1, 6, 3, 3)), described(sym.LeakyReLU(a, act_type="prelu"), a=(1, 2, 3))
described(sym.LayerNorm(sym.Embedding(a, input_dim=5, output_dim=3)), a=(2, 4)), described(sym.FullyConnected(a, num_hidden=2, flatten=False, no_bias=True), a=(2, 3, 4))
described(sym.RNN(a, state_size=3, num_layers=2, mode="lstm", bidirectional=True, state_outputs=True), a=(4, 2, 5))
described(sym.UpSampling(a, scale=2, num_filter=2, sample_type="bilinear", num_args=2), a=(1, 2, 3, 3)), described(sym.Crop(a, b), a=(1, 1, 5, 5), b=(1, 1, 2, 2))
described(sym.SoftmaxOutput(a, multi_output=True), a=(2, 3, 4, 5)), described(sym.LinearRegressionOutput(a), a=(2, 1)), described(a + b, a=(2, 3)), described(sym.SoftmaxOutput(a), a=(2, 3, 4))
described(sym.InstanceNorm(sym.var("a", shape=(1, 2, 3)))), described(sym.contrib.MultiBoxPrior(a, sizes=(1, 2)), a=(1, 1, 2, 2))
state = sym.FullyConnected(sym.zeros((0, 3)), num_hidden=4) + sym.FullyConnected(a[0].sum(axis=0), num_hidden=4); described(state, a=(5, 2, 6)), filled(state.simple_bind(mx.cpu(), a=(5, 2, 6))).forward()
net = sym.FullyConnected(a, num_hidden=2, name="fc")(a=sym.relu(b), name="top"); described(net, b=(1, 3))
scope = mx.name.Prefix("p_"); scope.__enter__(); net = sym.FullyConnected(a, num_hidden=2); scope.__exit__(None, None, None); net.list_arguments(), net.attr("num_hidden"), sym.var("w", lr_mult=2).attr("lr_mult")
described(pickle.loads(pickle.dumps(network())), data=(1, 3, 3, 3)), json.loads(network().tojson())["heads"]
# Executors
run = filled(network().simple_bind(mx.cpu(), data=(2, 3, 5, 5), grad_req="null")); early = run.outputs[0]; run.forward(); early, list(run.arg_dict), run.output_dict
run = filled(network().simple_bind(mx.cpu(), data=(1, 3, 5, 5))); [run.forward(data=A(1, 3, 5, 5) * k)[0].asnumpy() for k in (1, 2)]
run = filled((a * b).simple_bind(mx.cpu(), a=(2,))); [(run.arg_dict["b"][1:].__iadd__(1), run.forward()[0].asnumpy())[1] for _ in range(4)]
run = filled(sym.FullyConnected(a, b, num_hidden=2, no_bias=True).simple_bind(mx.cpu(), a=(1, 3))); [(run.arg_dict["b"].__imul__(2), run.forward()[0].asnumpy())[1] for _ in range(4)]
net, arguments, states = checkpoint(); run = net.simple_bind(mx.cpu(), data=(1, 3, 5, 5)); run.copy_params_from(arguments, states); run.reshape(data=(1, 3, 4, 4)).forward(data=A(1, 3, 4, 4))
run = (a + b).bind(mx.cpu(), [v, v * 2]); first = run.forward()[0].copy(); v[:] = 1; first, run.forward(), sym.Group([a, a]).bind(mx.cpu(), {"a": v}).forward()
(a + b).bind(mx.cpu(), {"a": v})  # refused
a.simple_bind(mx.cpu(), a=(2,), type_dict={"a": "int32"}).forward(a=np.float32([1.5, 2.5]))
# Modules
module = bound(); forward(module, A(1, 3, 5, 5)), forward(module, A(2, 3, 6, 4)), module.output_shapes, module.data_shapes[0].shape, module.output_names
module = bound(lambda net: sym.Group([net.get_internals()["conv_output"], net])); module.reshape([("data", (1, 3, 3, 3))]); module.output_shapes, forward(module, A(1, 3, 3, 3))
forward(bound(for_training=True), A(1, 3, 5, 5), is_train=False), forward(bound(lambda net: net.get_internals()["conv_output"], for_training=True), A(1, 3, 5, 5))
forward(bound(), (A(1, 3, 5, 5) * 4).astype("int32"))
module = bound(batch=2); module.predict(mx.io.NDArrayIter(values(5, 3, 5, 5), batch_size=2)), module.predict(A(1, 3, 5, 5)), module.get_outputs(merge_multi_context=False)
module = bound(); before = forward(module, A(1, 3, 5, 5)); arguments, states = module.get_params(); module.set_params({k: w * 2 for k, w in arguments.items()}, states); before, forward(module, A(1, 3, 5, 5))
checkpoint(); module = mx.mod.Module.load("net", 3); module.bind([("data", (1, 3, 5, 5))], [("softmax_label", (1,))], for_training=False); forward(module, A(1, 3, 5, 5))
module = mx.mod.Module(network()); module.bind([("data", (1, 3, 5, 5))], for_training=False); module.init_params(mx.init.One()); module.get_params()
module = mx.mod.Module(network()); module.bind([("data", (1, 3, 5, 5))]); module.set_params({}, {})  # refused
net = sym.FullyConnected(sym.var("data"), num_hidden=2); module = mx.mod.Module(net, label_names=None); module.bind([mx.io.DataDesc("data", (3, 4), np.float64)]); module.set_params(*parameters(net, data=(3, 4))); forward(module, m)
module = bound(); group = module._exec_group; group.reshape([mx.io.DataDesc("data", (1, 3, 4, 4))], None); group.data_arrays[0][0][1][:] = values(1, 3, 4, 4); group.execs[0].forward(is_train=False); group.execs[0].outputs, sorted(module._aux_params)
module = bound(); data = A(1, 3, 5, 5); forward(module, data); first = module.get_outputs()[0]; forward(module, data * 2); data[0, 0], first
mx.mod.Module(network(), data_names=["x"])  # refused
checkpoint(); model = mx.model.FeedForward.load("net", 3, ctx=mx.cpu(), numpy_batch_size=2); model.predict(values(3, 3, 5, 5).astype("float64")), pickle.loads(pickle.dumps(model)).predict(values(1, 3, 4, 6))
net, arguments, states = checkpoint(); mx.model.FeedForward(sym.Group([net, net.get_internals()["fc_output"]]), arg_params=arguments, aux_params=states).predict(mx.io.NDArrayIter(values(3, 3, 5, 5), batch_size=2))
net, arguments, states = mx.model.load_checkpoint(SHAPES + "/shapes", 0); net.list_arguments(), net.list_outputs(), sorted(arguments), sorted(states)
# Iterators
it = mx.io.NDArrayIter(np.arange(5), np.arange(5) + 1, 2); batches(it), [tuple(each) for each in it.provide_data + it.provide_label], it.reset(), len(batches(it))
batches(mx.io.NDArrayIter({"z": v, "y": v + 1}, batch_size=3, last_batch_handle="discard")), mx.io.NDArrayIter([v, v]).provide_data[1].name
it = mx.io.NDArrayIter(np.arange(5), batch_size=3, last_batch_handle="roll_over"); batches(it), it.reset(), batches(it)
# Gluon
net = block(); net.hybridize(static_alloc=True); net(A(2, 3, 5, 5)), net(A(1, 3, 3, 4)), sorted(net.collect_params()), net.collect_params()["fc_bias"].data()
net = block(); before = net(A(1, 3, 5, 5)); net.collect_params()["fc_bias"].set_data(nd.ones(3)); before, net(A(1, 3, 5, 5))
whole = checkpoint()[0].get_internals(); net = gluon.SymbolBlock([whole["conv_output"], whole["bn_output"]], sym.var("data")); net.collect_params().load("net-0003.params", ignore_extra=True); net(A(1, 3, 3, 3))
net = block(); gluon.SymbolBlock(net(sym.var("data")).get_internals()["conv_output"], sym.var("data"), net.collect_params())(A(1, 3, 3, 3))
block()(values(1, 3, 5, 5))  # refused
gluon.utils.split_and_load(m, [mx.cpu(), mx.cpu(1)], 1)
# Operators in Python
described(with_custom(), data=(2, 2)), with_custom().get_internals().list_outputs()
run = filled(with_custom().simple_bind(mx.cpu(), data=(2, 2))); [each.copy() for each in run.forward()], run.forward(data=A(2, 2))
nd.Custom(v, v, op_type="shift", by=2.5)
# Images
star = mx.image.imread(SHAPES + "/star.png"); star.shape, star[8:12, 8:12], mx.img.imdecode(Path(SHAPES, "star.png").read_bytes(), to_rgb=0)[9:11], mx.image.imread(SHAPES + "/star.png", 0).shape
mx.image.imresize(im, 4, 5), mx.image.imresize(im, 11, 3, interp=0), mx.image.resize_short(im.astype("float32"), 4), mx.image.resize_short(im.astype("float32"), 3, 9)
mx.image.center_crop(im, (4, 3)), mx.image.center_crop(im.astype("float32"), (10, 8)), mx.image.fixed_crop(im, 1, 2, 3, 2), mx.image.scale_down((640, 480), (720, 120))
mx.image.color_normalize(im[:2].astype("float32"), nd.array([1, 2, 3]), nd.array([2, 4, 8]))
mx.image.copyMakeBorder(im[:2, :2], 1, 0, 0, 1), mx.image.copyMakeBorder(im[:2, :2], 1, 0, 0, 1, value=7), mx.image.copyMakeBorder(im[:2, :2], 1, 0, 0, 1, values=(1, 2, 3)), mx.image.copyMakeBorder(im[:2, :3], 0, 1, 2, 0, type=4)
steps = mx.image.CreateAugmenter((3, 2, 3), resize=4, mean=True, std=True, inter_method=1); mx.image.SequentialAug(steps)(im)
transforms.Compose([transforms.Resize(5, keep_ratio=True), transforms.CenterCrop(3), transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], 0.2)])(im), transforms.Resize((2, 3))(im)
"""
