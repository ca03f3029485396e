# ruff: noqa: E501, F401
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import inference
from paddle.vision import transforms as V
from PIL import Image

PROGRAMS = Path(__file__).resolve().parents[2] / "paddle" / "programs"
PIXELS = np.random.RandomState(0).randint(0, 256, (7, 9, 3)).astype("uint8")
PREFIX = str(PROGRAMS / "branches_2" / "model")


def values(*shape):
    return (
        np.random.RandomState(sum(shape)).permutation(int(np.prod(shape))).reshape(shape).astype("float32")
        / 4
        - 1
    )


def T(*shape):
    return paddle.to_tensor(values(*shape))


def fresh():
    paddle.disable_static()
    return {"x": T(2, 3, 4), "m": T(3, 4), "v": T(4), "i": paddle.to_tensor([[7, -7, 3], [0, 5, -2]])}


def config():
    return inference.Config(PREFIX + ".pdmodel", PREFIX + ".pdiparams")


def predict(predictor, array):
    handle = predictor.get_input_handle(predictor.get_input_names()[0])
    handle.reshape(array.shape)
    handle.copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def loaded(*path, **names):
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    return [executor, *paddle.static.load_inference_model(*path, executor, **names)]


@paddle.no_grad()
def doubled(x):
    return x * 2


BOXES = [[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6], [0, 0.1, 2, 2]]

CASES = """
# Predictors
p = inference.create_predictor(config()); p.get_input_names(), p.get_output_names(), predict(p, values(2, 3)), predict(p, -values(4, 3))
c = config(); c.disable_gpu(); c.enable_memory_optim(); c.switch_ir_optim(False); c.disable_glog_info(); c.set_cpu_math_library_num_threads(2); c.delete_pass("fc_fuse_pass"); c.switch_use_feed_fetch_ops(False); predict(inference.create_predictor(c), values(1, 3)), c.ir_optim(), c.use_gpu(), c.cpu_math_library_num_threads(), c.glog_info_disabled(), c.prog_file() == PREFIX + ".pdmodel", c.tensorrt_engine_enabled()
c = inference.Config(); graph, weights = (Path(PREFIX + end).read_bytes() for end in (".pdmodel", ".pdiparams")); c.set_model_buffer(graph, len(graph), weights, len(weights)); predict(inference.create_predictor(c), values(2, 3)), c.model_from_memory()
p = inference.create_predictor(config()); first = predict(p, values(1, 3)); second = predict(p.clone(), values(2, 3)); out = p.get_output_handle(p.get_output_names()[0]); first, second, out.copy_to_cpu(), out.shape(), out.type().name, out.lod()
p = inference.create_predictor(config()); array = values(1, 3); p.get_input_handle("x0").copy_from_cpu(array); array[:] = 9; p.run(); p.get_output_handle(p.get_output_names()[0]).copy_to_cpu()
pool = inference.PredictorPool(config(), 2); predict(pool.retrive(1), values(1, 3))
inference.create_predictor(inference.Config("absent.pdmodel", "absent.pdiparams"))  # refused
inference.create_predictor(config()).get_input_handle("absent")  # refused
# Executors and translated layers
executor, program, feeds, fetches = loaded(PREFIX); feeds, [each.name for each in fetches], executor.run(program, {feeds[0]: values(2, 3)}, fetches), executor.run(paddle.static.default_startup_program())
executor, program, feeds, fetches = loaded(str(PROGRAMS / "branches_2"), model_filename="model.pdmodel", params_filename="model.pdiparams"); np.array(executor.run(program, feed={"x0": values(1, 3)}, fetch_list=[fetches[0].name], return_numpy=False)[0]), program.global_block().var("x0").shape
layer = paddle.jit.load(PREFIX); layer.eval(); layer(T(2, 3)), layer.forward(T(1, 3))
# Tensors
paddle.to_tensor(1.5), paddle.to_tensor([1, 2]), paddle.to_tensor(np.float64([1])), paddle.to_tensor([1.5], "int32"), paddle.to_tensor([True]), paddle.to_tensor(v, dtype=paddle.float64), doubled(v)
x.shape, x.ndim, str(x.dtype), x.dtype == paddle.float32, len(x), x.size, v[1].item(), float(v[1]), int(i[0, 0]), i.tolist(), str(x.place), list(m), m.T, np.array(v)
paddle.zeros([2]), paddle.ones([1, 2], "int64"), paddle.full([2], 3), paddle.zeros_like(i), paddle.full_like(v, 2), paddle.arange(3), paddle.arange(0, 1, 0.25, "float32"), paddle.shape(x), x.numel(), paddle.rand([2, 3]).shape
x + m, 1 - v, v * 2, 2 / v, m / v, -v, v**2, 2**v, m @ m.T, v % 0.75, v + np.ones(4, "float32"), v * paddle.ones([4], "int64")
i + 1, i * 0.5, i / 2, i / (i + 9), i % 3, i**2, i + i, i // 2, paddle.floor_divide(i, i * 0 + 4)
m > v, v == 0, i >= 3, i > 2.5, (m > 0) & (m < 1), ~(v > 0), bool(v[0] < 9)
x[1], x[-1, 2, 3], x[:, 1:], x[..., ::-1], x[:, None, 0], m[[2, 0]], m[m > 0], m[paddle.to_tensor([1])], m[v[:3] < 0], v[i[1, 0]], x[:, :, paddle.to_tensor([3, 0])]
m[0] = 5; m[1, 1:] = v[:3]; v[v < -0.6] = 0; i[0, 0] = 2; m, v, i
row = m[1]; row[0] = 9; other = v; other += 1; m, v
x.argmax(), x.argmax(1), paddle.argmax(x, axis=-1, keepdim=True, dtype="int32"), x.argmin(0), paddle.argsort(m, descending=True), paddle.sort(m, 0), paddle.topk(m, 2), m.topk(1, axis=0, largest=False)
x.sum(), x.sum(1), i.sum(), (m > 0).sum(), x.mean(), x.mean([0, 2], keepdim=True), x.max(), x.max(axis=2), x.min(0), paddle.cumsum(m), m.cumsum(1), (m > 0).any(), paddle.all(m > -1, axis=0)
x.reshape([0, -1]), x.transpose([2, 0, 1]), m.unsqueeze(0), paddle.unsqueeze(m, [0, 3]), x[:1].squeeze(), x[:1].squeeze(0), x.flatten(), x.flatten(1), v.tile([2, 1]), v.expand([2, 4]), paddle.flip(m, [1]), m.astype("int32"), paddle.cast(i, "float32")
paddle.concat([m, m]), paddle.concat([m, m], axis=-1), paddle.stack([v, v], 1), paddle.split(m, 2, 1), paddle.split(m, [1, -1]), paddle.chunk(v, 2), paddle.unbind(m, 1), paddle.meshgrid(v, v[:2])
paddle.where(m > 0, m, -m), paddle.where(v > -0.6), paddle.nonzero(m > 0), paddle.gather(m, paddle.to_tensor([2, 0])), paddle.gather(m, paddle.to_tensor([1]), axis=1), paddle.index_select(m, paddle.to_tensor([1]), 1), paddle.masked_select(m, m > 0)
paddle.exp(v), paddle.log(m), m.abs().sqrt(), m.clip(0, 1), m.clip(min=0), paddle.maximum(m, v), paddle.matmul(m, m, transpose_y=True), paddle.pow(v, 2), m.round(), m.floor(), paddle.add(m, v), paddle.equal(m, v), paddle.norm(m), paddle.linalg.norm(m, 1, 1)
F.softmax(m), F.softmax(x, axis=1), F.sigmoid(v), F.relu(m), F.log_softmax(m), F.normalize(m), F.one_hot(i.abs()[1], 6), F.gelu(v), F.leaky_relu(v)
F.interpolate(T(1, 1, 2, 3), scale_factor=2), F.interpolate(T(1, 1, 2, 3), [3, 5], mode="bilinear"), F.interpolate(T(1, 1, 2, 3), size=paddle.to_tensor([3, 2], "int32"), mode="bilinear", align_corners=True), F.interpolate(T(1, 1, 3, 3), scale_factor=1.5, mode="bicubic")
m.std(), m.var(1, False, True), paddle.unique(i.abs()), paddle.unique(i.abs(), True, True, True), paddle.slice(x, [2, 1], [1, -2], [9, 3]), paddle.broadcast_to(v, [2, 4]), v.expand_as(m)
row = m[0]; m.scale_(2.0); v.unsqueeze_(0); m.clip_(0, 1), row, v
image = T(1, 2, 3, 4); F.pad(image, [1, 0, 0, 2], value=7), F.pad(image, [1, 0, 0, 1], "reflect"), F.pad(image, [0, 1, 1, 0], "replicate", data_format="NHWC"), F.pad(m, [1, 0, 0, 2])
image = T(1, 1, 5, 4); F.max_pool2d(image, 3, 1, 1), F.max_pool2d(image, 2, ceil_mode=True), F.max_pool2d(image, [2, 3], padding="same"), paddle.nn.MaxPool2D(3, stride=1, padding=1)(image), F.cosine_similarity(m, m * m), paddle.nn.CosineSimilarity(0)(m, -m)
boxes = paddle.to_tensor(BOXES); nms = paddle.vision.ops.nms; nms(boxes), nms(boxes, 0.5, v), nms(boxes, 0.5, v, paddle.to_tensor([0, 1, 0, 0]), [0, 1], 3)
paddle.nn.Softmax(axis=0)(m), paddle.nn.Softmax()(m), paddle.nn.Sigmoid()(v), paddle.nn.ReLU()(m), paddle.nn.LeakyReLU(0.5)(v), paddle.nn.Upsample(scale_factor=2)(T(1, 1, 2, 2)), paddle.nn.LogSoftmax(0)(m), paddle.nn.Hardsigmoid()(m), paddle.nn.GELU()(m)
V.Compose([V.Resize(5), V.CenterCrop(4), V.ToTensor(), V.Normalize([0.1, 0.2, 0.3], 0.5)])(Image.fromarray(PIXELS)), np.array(V.Resize((2, 3), "nearest")(Image.fromarray(PIXELS)))
V.Compose([V.CenterCrop((2, 4)), V.Transpose(), V.Normalize(127.5, 127.5)])(PIXELS), V.Normalize([1, 2, 3], 2, "HWC", True)(PIXELS[:1]), V.ToTensor("HWC")(PIXELS[:1, :, 0])
paddle.set_device("cpu"); paddle.get_device(), paddle.is_tensor(v), paddle.in_dynamic_mode(), paddle.distributed.get_rank(), hasattr(paddle, "nonsense"), hasattr(v, "nonsense")
"""

# The functions that are generated from the catalog, a case for each.
GENERATED = {
    "paddle.{}(m)": "abs acos acosh amax amin angle asin asinh atan atanh ceil conj cos cosh diag_embed diagonal erf exp expm1 floor i0 i0e i1 i1e is_empty isfinite isinf isnan lgamma log10 log1p log2 logical_not logsumexp prod reciprocal round rsqrt scale sign sin sinh square stanh tan tanh tril triu trunc",
    "paddle.{}(m.abs() / 2 + 0.1)": "digamma erfinv",
    "paddle.{}(m, m.flip(0) + 0.25)": "allclose atan2 dist divide dot equal_all fmax fmin greater_equal greater_than heaviside isclose kron less_equal less_than logical_and logical_or logical_xor minimum mod multiply nextafter not_equal remainder subtract",
    "paddle.{}(i.abs(), i.abs() + 1)": "bitwise_and bitwise_or bitwise_xor floor_divide divide",
    "paddle.{}(x, axis=1, keepdim=True)": "amax amin logsumexp prod",
    "paddle.{}([m, m])": "add_n broadcast_tensors",
    "F.{}(m)": "celu elu hardswish relu6 swish hardshrink hardsigmoid selu silu softplus softshrink softsign tanh",
    "F.{}(T(2, 4, 2, 2), 2)": "channel_shuffle maxout pixel_shuffle pixel_unshuffle temporal_shift",
    "paddle.linalg.{}(m @ m.T + 1)": "cholesky det slogdet",
    "paddle.linalg.{}(m @ m.T + 1, m)": "solve triangular_solve",
}
CASES += "".join(call.format(name) + "\n" for call, names in GENERATED.items() for name in names.split())
CASES += """
paddle.addmm(m[:, :3], m, m.T, 0.5), paddle.lerp(m, -m, m), paddle.bincount(i.abs()[0]), paddle.cross(m, m * m), paddle.renorm(m, 2.0, 0, 1.0), paddle.bitwise_not(i), paddle.polygamma(v.abs(), 1), paddle.linalg.matrix_power(m[:, :3], 2), paddle.linalg.multi_dot([m, m.T, m])
paddle.gather_nd(m, paddle.to_tensor([[1, 2]])), paddle.index_sample(m[:2], i.abs() % 4), paddle.take_along_axis(m, paddle.to_tensor([[1], [0], [3]]), 1), paddle.searchsorted(v.sort(), m), paddle.roll(m, 1), paddle.roll(m, 1, 0)
paddle.bmm(x, x.transpose([0, 2, 1])), paddle.mv(m, v), paddle.trace(m), paddle.diag(v), paddle.diag(m, 1), paddle.strided_slice(m, [1], [0], [4], [2]), paddle.divide(i, i * 0 + 4)
paddle.scatter(m, paddle.to_tensor([2]), m[:1]), paddle.scatter_nd_add(m, paddle.to_tensor([[0]]), m[:1]), paddle.scale(v, 2.0, 1.0, False), paddle.lerp(m, -m, 0.25)
F.grid_sample(T(1, 1, 3, 3), T(1, 2, 2, 2)), F.softmax(m, 0), F.elu(v, 0.5), F.gelu(v, True)
"""
