"""Blobs, inputs, outputs, and inner nets."""

import numpy as np
import pytest
import torch

import opregistry
from opregistry.errors import UnsupportedError
from support.netdefs import fills, floats, load, net, op

X = floats(2, 3)


def assert_gives(model, feeds, *expected):
    module = model.to_torch(feeds)
    results = module(*(torch.tensor(feeds[name]) for name in model.input_names))
    tensors = [each.detach() for each in (results if isinstance(results, tuple | list) else [results])]
    for outputs in (model.run(feeds), tensors):
        for got, want in zip(outputs, expected, strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def test_a_name_means_its_latest_write(tmp_path):
    ops = op("Relu", "x", "a"), op("Scale", "a", "b", scale=2.0), op("Tanh", "x", "a"), op("Sub", "b a", "x")
    model = load(tmp_path, net(*ops, inputs="x", outputs="x a"))
    assert_gives(model, {"x": X}, 2 * X.clip(0) - np.tanh(X), np.tanh(X))


def test_an_alias_shows_later_writes_in_its_own_shape(tmp_path):
    ops = [
        op("Copy", "x", "a"),
        op("Alias", "a", "b"),
        op("Alias", "b", "c"),
        op("Reshape", "a", "a old", shape=[6]),
    ]
    model = load(tmp_path, net(*ops, op("Relu", "c", "c"), outputs="a b"))
    assert_gives(model, {"x": X}, X.clip(0).ravel(), X.clip(0))


@pytest.mark.parametrize(
    "dummy",
    [
        op("ConstantFill", "", "data", shape=[1]),
        *fills(data=np.zeros((1, 1), "f")),
        *fills(data=floats(1, 3)),
    ],
)
def test_an_input_that_the_init_net_fills_is_still_an_input(tmp_path, dummy):
    ops = op("FC", "data w b", "h"), op("Add", "h shift", "y")
    init = [*fills(w=floats(4, 3), b=floats(4)), op("ConstantFill", "", "shift", shape=[1]), dummy]
    model = load(tmp_path, net(*ops, inputs="w b queue shift data", outputs="y"), init)
    assert model.input_names == ["data"]
    assert_gives(model, {"data": X, "queue": X}, X @ floats(4, 3).T + floats(4))


def test_stored_image_info_is_a_default(tmp_path):
    model = load(
        tmp_path, net(op("Mul", "x im_info", "y"), outputs="y"), fills(im_info=np.float32([[1, 2, 3]]))
    )
    np.testing.assert_array_equal(model.run({"x": X})[0], X * np.float32([1, 2, 3]))
    np.testing.assert_array_equal(model.run({"x": X, "im_info": np.float32([[0, 0, 1]])})[0], X * [0, 0, 1])


def test_a_filter_may_be_an_input(tmp_path):
    predict = net(op("Conv", "image template", "y", kernel=1), inputs="image template", outputs="y")
    assert load(tmp_path, predict).input_names == ["image", "template"]


def test_unlisted_outputs_are_the_results_that_nothing_reads(tmp_path):
    ops = (
        op("Relu", "x", "a"),
        op("Concat", "a a", "joined sizes"),
        op("Print", "joined", ""),
        op("Tanh", "a", "t"),
    )
    assert load(tmp_path, net(*ops)).output_names == ["joined", "t"]


def test_outputs_need_only_what_leads_to_them(tmp_path):
    predict = net(op("Relu", "x", "a"), op("Python", "a roidb", "b", token="f"), outputs="b")
    with pytest.raises(UnsupportedError, match=r"caffe2::Python: .*not in the file.*'b'"):
        load(tmp_path, predict).run({"x": X, "roidb": X})
    assert_gives(load(tmp_path, predict, outputs=["a"]), {"x": X}, X.clip(0))
    with pytest.raises(opregistry.Error, match="no tensor 'aa'"):
        load(tmp_path, predict, outputs=["aa"])


def test_each_of_detectrons_python_classes_is_named(tmp_path):
    ops = [op("Python", f"b{index}", f"b{index + 1}") for index in range(3)]
    for each, name in zip(ops, ["Propose:b0", "Propose:b1", "Collect:b2"], strict=True):
        each.name = name
    with pytest.raises(UnsupportedError, match="'Propose', 'Collect' and 1 more"):
        load(tmp_path, net(*ops)).run({"b0": X})


def test_an_argument_that_caffe2_never_read_is_noted_in_a_net_and_refused_in_a_call(tmp_path):
    model = load(tmp_path, net(op("LeakyRelu", "x", "y", alhpa=0.5, order="NCHW", use_cudnn=1), outputs="y"))
    assert model.notes == ["Caffe2 never read the argument alhpa of LeakyRelu, so it is ignored."]
    assert_gives(model, {"x": X}, np.maximum(X, X * 0.01))
    with pytest.raises(UnsupportedError, match="alhpa"):
        opregistry.lookup("caffe2::LeakyRelu")(X, alhpa=0.5)


def test_if_reads_and_writes_outer_blobs(tmp_path):
    """The first branch is wrapped in a Do, as brew.cond wrote it."""
    inner = net(op("Tanh", "in", "t"), op("Add", "t out", "out"))
    scoped = op("Do", "x y scope", "y scope", net=inner, inner_blobs=["in", "out"], outer_blobs_idx=[0, 2])
    choice = op(
        "If",
        "c",
        "",
        then_net=net(op("CreateScope", "", "scope"), scoped),
        else_net=net(op("Relu", "x", "t")),
    )
    model = load(tmp_path, net(op("Copy", "x", "y"), op("Exp", "x", "t"), choice, outputs="y t"))
    assert_gives(model, {"x": X, "c": np.array(True)}, X + np.tanh(X), np.exp(X))
    assert_gives(model, {"x": X, "c": np.array(False)}, X, X.clip(0))


@pytest.mark.parametrize(("dtype", "wide"), [("int32", "int64"), ("bool", "float"), ("float", "double")])
def test_a_branch_reads_a_blob_that_was_cast_there_and_back(tmp_path, dtype, wide):
    casts = op("Cast", "x", "wide", to=wide), op("Cast", "wide", "back", to=dtype)
    choice = op("If", "c", "", then_net=net(op("Copy", "back", "y")), else_net=net(op("Copy", "x", "y")))
    x = X.astype(dtype.replace("float", "float32"))
    assert_gives(load(tmp_path, net(*casts, choice, outputs="y")), {"x": x, "c": np.array(True)}, x)


def test_slice_bounds_as_the_onnx_importer_builds_them_keep_the_sizes_known(tmp_path):
    ops = [op("Shape", "x", "shape")]
    for name, rest in (("starts", 0), ("ends", -1)):
        ops += [
            op("ConstantFill", "shape", name, value=rest),
            op("ScatterAssign", f"{name} axis {name}_at", name),
        ]
    init = fills(axis=np.int32([1]), starts_at=np.int64([1]), ends_at=np.int64([3]))
    model = load(tmp_path, net(*ops, op("Slice", "x starts ends", "y"), outputs="y"), init)
    assert_gives(model, {"x": X}, X[:, 1:3])
    assert [node.op_type for node in model.to_onnx({"x": X}).graph.node] == ["Slice"]


def test_a_dummy_result_may_have_another_rank(tmp_path):
    choice = op("If", "none", "", then_net=net(), else_net=net(op("Tanh", "x", "y")))
    model = load(
        tmp_path, net(op("ConstantFill", "", "y", shape=[1]), op("IsEmpty", "x", "none"), choice, outputs="y")
    )
    assert_gives(model, {"x": X}, np.tanh(X))
    assert_gives(model, {"x": X[:0]}, [0])


def test_a_blob_that_one_branch_alone_sets_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="'y' is read, but is set only if"):
        load(
            tmp_path,
            net(op("If", "c", "", then_net=net(op("Relu", "x", "y"))), op("Tanh", "y", "z"), outputs="z"),
        )


@pytest.mark.parametrize("count", [0, 3])
def test_while_tests_its_condition_before_each_pass(tmp_path, count):
    body = net(op("Scale", "x", "x", scale=2.0), op("Add", "i one", "i"))
    loop = op("While", "go", "", loop_net=body, cond_net=net(op("LT", "i n", "go")))
    start = op("ConstantFill", "", "i", value=0), op("ConstantFill", "", "one", value=1)
    assert_gives(load(tmp_path, net(*start, loop, outputs="x")), {"x": X, "n": np.array(count)}, X * 2**count)


def test_deeply_nested_loops_are_refused(tmp_path):
    body = net(op("Relu", "x", "x"))
    for _ in range(25):
        body = net(op("While", "go", "", loop_net=body))
    with pytest.raises(opregistry.FileError, match="nest too deeply"):
        load(tmp_path, body)


def test_onnx_while_collects_its_steps(tmp_path):
    body = net(op("Scale", "v", "w", scale=2.0), op("Negative", "w", "s"), inputs="i go v", outputs="go w s")
    model = load(tmp_path, net(op("ONNXWhile", "n c x", "y all", body=body, has_trip_count=1, has_cond=1)))
    assert_gives(model, {"x": X, "n": np.array(2), "c": np.array(True)}, X * 4, [*X * -2, *X * -4])


def recurrent(**changes):
    links = {
        "link_internal": ["prev", "next", "x_t"],
        "link_external": ["states", "states", "x"],
        "link_offset": [0, 1, 0],
    }
    aliases = {"alias_src": ["states"] * 2, "alias_dst": ["all", "last"], "alias_offset": [1, -1]}
    step = net(op("Mul", "prev decay", "kept"), op("Add", "kept x_t", "next"))
    states = {"recurrent_states": ["states"], "initial_recurrent_state_ids": [1]}
    return op(
        "RecurrentNetwork",
        "x h0 decay",
        "all last scratch",
        **{"step_net": step} | links | aliases | states | changes,
    )


def test_recurrent_network(tmp_path):
    x, state, steps = floats(4, 2, 3), floats(3), []
    model = load(tmp_path, net(recurrent(), outputs="all last"), fills(h0=state, decay=np.float32([0.5])))
    for row in x:
        steps.append(state := state * 0.5 + row)
    assert_gives(model, {"x": x}, steps, steps[-1:])
    with pytest.raises(opregistry.FileError, match="RecurrentNetwork"):
        load(tmp_path, net(recurrent(link_window=[3, 1, 1]), outputs="all"))


def test_a_link_may_span_steps(tmp_path):
    """Each state is the sum of the two before it, and of its input."""
    step = net(op("ReduceSum", "prev", "kept", axes=[0]), op("Add", "kept x_t", "next"))
    predict = net(recurrent(step_net=step, link_offset=[0, 2, 0], link_window=[2, 1, 1]), outputs="all last")
    model = load(tmp_path, predict, fills(h0=np.ones((2, 1, 1), "f")))
    assert_gives(model, {"x": np.zeros((3, 1, 1), "f")}, np.reshape([1, 2, 3, 5], (4, 1, 1)), [[[5]]])


def test_depthwise_convolution_reaches_the_core(tmp_path):
    predict = net(op("Conv", "x conv_w", "y", kernel=3, pad=1, group=4), outputs="y")
    model, feeds = load(tmp_path, predict, fills(conv_w=floats(4, 1, 3, 3))), {"x": floats(1, 4, 5, 5)}
    assert model.core_nodes(feeds, native=True) == ["Convolution"]
    assert [node.op_type for node in model.to_onnx().graph.node] == ["Conv"]
    np.testing.assert_allclose(model.run(feeds, native=True)[0], model.run(feeds, native=False)[0], atol=1e-5)


def test_a_last_reshape_does_not_copy_or_infer_the_sizes_of_an_empty_batch(tmp_path):
    model = load(tmp_path, net(op("Reshape", "x", "y old", shape=[0, -1]), inputs="x", outputs="y"))
    assert_gives(model, {"x": X}, X)
    assert_gives(model, {"x": X[:0]}, np.zeros((0, 0)))
