"""What shows only in a whole symbol: labels, open sizes, implied types, and control flow."""

import numpy as np
import onnxruntime
import pytest
import torch

import opregistry
from support.mxnet_files import Symbol, output

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def on_both(path, **feeds):
    """The outputs of `run`, which PyTorch must give too."""
    model = opregistry.load(path)
    results = model.run(feeds)
    tensors = model.to_torch(feeds)(*(torch.tensor(feeds[name]) for name in model.input_names))
    for got, want in zip(tensors if isinstance(tensors, tuple) else [tensors], results, strict=True):
        np.testing.assert_allclose(got.detach(), want, rtol=1e-6)
    return [each.tolist() for each in results]


def test_a_label_that_is_reshaped_is_fed_only_with_losses(tmp_path):
    s = Symbol()
    label = s.op("Reshape", s.var("softmax_label"), shape=(-1,))
    model = opregistry.load(s.save(tmp_path, s.op("Softmax", s.var("data"), label, normalization="batch")))
    assert model.input_names == ["data"]
    probabilities = torch.tensor(X).softmax(1)
    np.testing.assert_allclose(model.run({"data": X})[0], probabilities, rtol=1e-6)

    x = torch.tensor(X, requires_grad=True)
    model.to_torch({"data": X}, losses=True)(x, torch.tensor([2.0, 0.0])).sum().backward()
    torch.testing.assert_close(x.grad, (probabilities - torch.eye(3)[[2, 0]]) / 2)


def test_without_losses_a_head_has_its_true_gradient(tmp_path):
    s = Symbol()
    model = opregistry.load(s.save(tmp_path, s.op("MakeLoss", s.var("data"), grad_scale=5)))
    for losses, expected in ((False, 2), (True, 5)):
        x = torch.tensor(X, requires_grad=True)
        (model.to_torch({"data": X}, losses=losses)(x) * 2).sum().backward()
        assert x.grad.unique().tolist() == [expected]


@pytest.mark.parametrize(("unknown", "settings"), [(0, {}), (-1, {"is_np_shape": 1})])
def test_an_open_size_comes_from_a_later_node(tmp_path, unknown, settings):
    s = Symbol()
    state = s.op("Concat", s.op("_ones", shape=(unknown, 1)), s.op("_zeros", shape=(unknown, 2)))
    total = s.op("elemwise_add", s.op("_mul_scalar", state, scalar=10), s.op("negative", s.var("data")))
    model = opregistry.load(s.save(tmp_path, total, state, **settings))
    session = onnxruntime.InferenceSession(model.to_onnx({"data": X}).SerializeToString())
    assert [each.tolist() for each in session.run(None, {"data": X[:1]})] == [[[10, -1, -2]], [[1, 0, 0]]]
    assert session.run(None, {"data": X})[1].shape == (2, 3)


def test_a_range_infers_its_stop(tmp_path):
    s = Symbol()
    steps = s.op("_arange", start=1, step=10, repeat=2, infer_range=True, stop=None)
    path = s.save(tmp_path, s.op("elemwise_add", steps, s.var("data")))
    assert on_both(path, data=X[0]) == [[1, 2, 13]]


def test_an_open_size_that_nothing_tells_is_refused(tmp_path):
    s = Symbol()
    path = s.save(tmp_path, s.op("_zeros", shape=(0, 2), name="state"), s.op("relu", s.var("data")))
    with pytest.raises(opregistry.UnsupportedError, match=r"leaves open.*'state'"):
        opregistry.load(path).run({"data": X})


def test_a_convolution_implies_the_inputs_type(tmp_path):
    s = Symbol()
    scaled = s.op("_MulScalar", s.var("data"), scalar=0.5)
    layer = s.op("Convolution", scaled, s.var("w"), kernel=(1, 1), num_filter=2, no_bias=True)
    proto = opregistry.load(
        s.save(tmp_path, layer, weights={"w": np.ones((2, 3, 1, 1), np.float16)})
    ).to_onnx()
    declared = proto.graph.input[0].type.tensor_type
    assert (declared.elem_type, [dim.dim_value for dim in declared.shape.dim]) == (10, [0, 3, 0, 0])


def test_a_guessed_dtype_gives_way_to_integers(tmp_path):
    s = Symbol()
    steps = s.op("transpose", s.var("data"), axes=(1, 0))
    path = s.save(tmp_path, s.op("SequenceLast", steps, s.var("length"), use_sequence_length=True))
    assert on_both(path, data=X.astype(np.int64), length=np.int32([3, 1])) == [[2, 3]]


def test_pixels_in_bytes_are_refused_where_a_weight_tells_the_dtype(tmp_path):
    s = Symbol()
    layer = s.op(
        "FullyConnected",
        s.op("_div_scalar", s.var("data"), scalar=255),
        s.var("w"),
        num_hidden=2,
        no_bias=True,
    )
    with pytest.raises(opregistry.Error, match="is uint8, but the model takes float32"):
        opregistry.load(s.save(tmp_path, layer, weights={"w": X})).run({"data": X.astype(np.uint8)})


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        ("sort", {"is_ascend_s": 0}, [[[3, 2, 1, 0]]]),
        ("_npi_around", {"decimal": -1}, [[[0, 0, 0, 0]]]),
        ("Pooling", {"kernel": "[2]", "stride": "[2]", "output_size": None, "global_pool": 0}, [[[1, 3]]]),
        ("Concat", {"dim": None, "num_args": 1}, [0, 1, 2, 3]),
    ],
)
def test_attributes_as_version_2_writes_them(tmp_path, op, attributes, expected):
    s = Symbol()
    path = s.save(tmp_path, s.op(op, s.var("data"), **attributes), version=20000, is_np_shape=1)
    assert on_both(path, data=np.float32([[[0, 1, 2, 3]]])) == [expected]


@pytest.mark.parametrize(("version", "expected"), [(10901, np.int32([2])), (20000, np.float32([6]) ** 0.5)])
def test_the_root_of_an_integer_depends_on_the_version(tmp_path, version, expected):
    s = Symbol()
    model = opregistry.load(
        s.save(tmp_path, s.op("_npi_sqrt", s.var("data")), version=version, is_np_shape=1)
    )
    np.testing.assert_array_equal(model.run({"data": np.int32([6])})[0], expected, strict=True)


def test_what_trains(tmp_path):
    s = Symbol()
    names = ["bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"]
    x = s.op("BatchNorm", s.var("data"), *map(s.var, names))
    for name, marks in {
        "anchors": {"__init__": "Constant_a_1"},
        "fixed": {"__lr_mult__": 0.0},
        "free": {},
    }.items():
        x = s.op("broadcast_mul", x, s.var(name, **marks))
    weights = {name: np.ones(3, np.float32) for name in [*names, "anchors", "fixed", "free"]}
    module = opregistry.load(s.save(tmp_path, x, weights=weights)).to_torch({"data": X})
    trained = {id(each) for each in module.parameters() if each.requires_grad}
    assert trained == {id(module.get_parameter(name)) for name in ("bn_beta", "free")}


@pytest.mark.parametrize(
    ("shape", "reverse", "expected"),
    [
        ((0, -3, 0), False, (3, 20, 6)),
        ((-3, -2), False, (12, 5, 6)),
        ((0, -4, 2, -1, -2), False, (3, 2, 2, 5, 6)),
        ((-3, -3), False, (12, 30)),
        ((-1, 0), True, (60, 6)),
        ((-2, -1, 2, -4), True, (3, 4, 5, 3, 2)),
        ((0, 2, -1, 0), False, (3, 2, 10, 6)),
    ],
)
def test_reshape_codes_leave_sizes_free(tmp_path, shape, reverse, expected):
    s = Symbol()
    model = opregistry.load(s.save(tmp_path, s.op("Reshape", s.var("data"), shape=shape, reverse=reverse)))
    session = onnxruntime.InferenceSession(
        model.to_onnx({"data": np.zeros((1, 2, 2, 2), np.float32)}).SerializeToString()
    )
    assert session.run(None, {"data": np.zeros((3, 4, 5, 6), np.float32)})[0].shape == expected


def test_padding_with_zeros_stays_out_of_the_pool_after_it(tmp_path):
    s = Symbol()
    padded = s.op("Pad", s.var("data"), mode="constant", pad_width=(0, 0, 0, 0, 0, 0, 1, 0))
    path = s.save(tmp_path, s.op("Pooling", padded, kernel=(1, 2)))
    assert on_both(path, data=np.float32([[[[-3, -2]]]])) == [[[[[0, -2]]]]]


def subgraph(build, *names):
    s = Symbol()
    return s.document(*build(s, *map(s.var, names)))


def test_foreach(tmp_path):
    def body(s, state, scale, item):
        total = s.op("elemwise_add", state, item)
        return s.op("elemwise_mul", total, scale), total

    s = Symbol()
    places = {"in_data_locs": [2], "in_state_locs": [0], "remain_locs": [1], "num_out_data": 1}
    inputs = map(s.var, ("data", "start", "scale"))
    node = s.op("_foreach", *inputs, subgraphs=[subgraph(body, "a", "b", "c")], num_outputs=2, **places)
    results = on_both(
        s.save(tmp_path, node, output(node, 1)), data=X, start=X[0], scale=np.float32([1, 1, 10])
    )
    assert results == [[[0, 2, 40], [3, 6, 90]], [3, 6, 9]]


@pytest.mark.parametrize(("limit", "expected"), [(5, [[[2], [4], [0]], [8]]), (1, [[[0], [0], [0]], [2]])])
def test_while_loop(tmp_path, limit, expected):
    test = subgraph(lambda s, value, limit: [s.op("_lesser", value, limit)], "a", "b")
    body = subgraph(lambda s, value: [s.op("_copy", value), s.op("_mul_scalar", value, scalar=2)], "a")
    s = Symbol()
    places = {"cond_input_locs": [1, 0], "func_input_locs": [1], "func_var_locs": [0], "num_out_data": 1}
    node = s.op(
        "_while_loop", s.var("limit"), s.var("data"), subgraphs=[test, body], max_iterations=3, **places
    )
    path = s.save(tmp_path, node, output(node, 1))
    assert on_both(path, data=np.float32([2]), limit=np.float32([limit])) == expected


@pytest.mark.parametrize(("flag", "expected"), [(1, [9]), (0, [-3])])
def test_cond(tmp_path, flag, expected):
    bodies = [subgraph(lambda s, x, op=op: [s.op(op, x)], "a") for op in ("_copy", "square", "negative")]
    s = Symbol()
    places = {"cond_input_locs": [1], "then_input_locs": [0], "else_input_locs": [0]}
    node = s.op("_cond", s.var("data"), s.var("flag"), subgraphs=bodies, **places)
    assert on_both(s.save(tmp_path, node), data=np.float32([3]), flag=np.float32([flag])) == [expected]


def test_the_proposal_layer_of_the_example(tmp_path):
    """Of five cells, one lies outside the image, one is too small, and one is moved onto a better one."""
    s = Symbol()
    options = {
        "scales": (1,),
        "ratios": (1,),
        "rpn_post_nms_top_n": 3,
        "rpn_min_size": 8,
        "output_score": True,
    }
    node = s.op("Custom", *map(s.var, ("scores", "deltas", "im_info")), op_type="proposal", **options)
    scores, deltas = np.zeros((1, 2, 1, 5), np.float32), np.zeros((1, 4, 1, 5), np.float32)
    scores[0, 1, 0] = [0.5, 0.875, 0.25, 0.75, 1]
    deltas[0, 2, 0, 1], deltas[0, 0, 0, 2] = -2, 1
    path = s.save(tmp_path, node, output(node, 1))
    rois, kept = on_both(path, scores=scores, deltas=deltas, im_info=np.float32([[16, 70, 1]]))
    assert rois == [[0, 48, 0, 63, 15], [0, 0, 0, 15, 15], [0, 48, 0, 63, 15]]
    assert kept == [[0.75], [0.5], [0.75]]


def test_unique_integers_port_to_a_file_that_runs(tmp_path):
    s, feeds = Symbol(), {"data": np.int32([3, 1, 3])}
    model = opregistry.load(s.save(tmp_path, s.op("_npi_unique", s.var("data"))))
    [values] = onnxruntime.InferenceSession(model.to_onnx(feeds).SerializeToString()).run(None, feeds)
    assert (values.dtype, values.tolist()) == (np.int32, [1, 3])


def test_a_python_operator_is_refused_by_its_type(tmp_path):
    s = Symbol()
    model = opregistry.load(s.save(tmp_path, s.op("Custom", s.var("data"), op_type="mine", size=2)))
    with pytest.raises(opregistry.UnsupportedError, match=r"op_type.*'mine'"):
        model.run({"data": np.float32([1])})
