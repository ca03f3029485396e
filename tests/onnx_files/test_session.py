"""InferenceSession as a drop-in, and what a repaired file keeps."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import opregistry
from opregistry import InferenceSession, NodeMapping
from opregistry.formats.mappings import parse_mapping
from opregistry.formats.onnx import binding
from support.onnx_files import assert_same, check_every_route, loaded, normal, one_node, parse, stock

X = normal(2, 3)
W = normal(3, 400)


def linear(opset, first="Identity"):
    text = f"g (float[batch, 3] x) => (float[batch, 400] y) {{ same = {first} (x) y = MatMul (same, w) }}"
    model = parse(text, opset, {"w": W})
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model


def test_a_valid_file_passes_through_unchanged(tmp_path):
    model = linear(13)
    repaired = loaded(model, tmp_path)
    assert repaired.repairs == [] and repaired.to_onnx() == model
    assert_same(repaired.run({"x": X}), X @ W)
    repaired.save(tmp_path / "copy.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "copy.onnx").graph.node] == ["Identity", "MatMul"]
    assert repaired.to_onnx(opset=18).opset_import[0].version == 18
    session = InferenceSession(tmp_path / "model.onnx")
    assert session.repairs == [] and session._model_path == str(tmp_path / "model.onnx")


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("opset", [6, 13])
def test_large_weights_leave_the_message_and_come_back(tmp_path, raw, opset):
    model, w = parse("g (float[N, 3] x) => (float[N, 9000] y) { y = MatMul (x, w) }", opset), normal(3, 9000)
    contents = w.tobytes() if raw else w.ravel()
    stored = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, w.shape, contents, raw)
    model.graph.initializer.append(stored)
    check_every_route(model, {"x": X}, X @ w, tmp_path)
    read = loaded(model, tmp_path)
    assert_same(read.run({"x": X}), X @ w)
    assert opset == 6 or read.to_onnx() == model
    read.save(tmp_path / "copy.onnx")
    assert_same(stock(onnx.load(tmp_path / "copy.onnx"), {"x": X}), X @ w)


def test_the_interface_is_onnxruntimes():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(linear(6).SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert isinstance(session, onnxruntime.InferenceSession)
    described = [(each.name, each.shape, each.type) for each in session.get_inputs() + session.get_outputs()]
    assert described == [("x", ["batch", 3], "tensor(float)"), ("y", ["batch", 400], "tensor(float)")]
    assert session.get_modelmeta().custom_metadata_map["labels"] == "cat,dog"
    assert session.get_session_options().intra_op_num_threads == 1
    assert_same(session.run(["y"], {"x": X}), X @ W)
    bound = session.io_binding()
    bound.bind_cpu_input("x", X)
    bound.bind_output("y")
    session.run_with_iobinding(bound)
    assert_same(bound.copy_outputs_to_cpu(), X @ W)
    with pytest.raises(InvalidArgument) as caught:
        session.run(None, {"x": X.astype(np.float64)})
    assert isinstance(caught.value, opregistry.Error)


def test_options_may_be_reused_and_may_have_the_library_already():
    model, feeds = one_node("kldiv_loss", 17, [X, X * X], domain="opregistry.paddle", reduction="sum")
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(opregistry.ort_library_path())
    for _ in range(2):
        session = InferenceSession(model.SerializeToString(), options)
        assert_same(session.run(None, feeds), (X * X * (np.log(X * X) - X)).sum())


def test_the_nodes_of_a_users_own_library_are_left_to_it(monkeypatch):
    monkeypatch.delitem(binding._DOMAINS, "mmdeploy")  # so that only the library knows the node
    model = parse(
        """g (float[2, 3] x) => (float[2, 3] y) {
            doubled = Affine <alpha = 2.0> (x)
            running, indices = mmdeploy.cummax <dim = 1> (doubled)
            y = Clip <min = 0.0> (running)
        }""",
        10,
    )
    options = onnxruntime.SessionOptions()
    with pytest.raises(opregistry.UnsupportedError, match="mmdeploy::cummax: no such operator"):
        InferenceSession(model.SerializeToString(), options)
    options.register_custom_ops_library(opregistry.ort_library_path())
    session = InferenceSession(model.SerializeToString(), options)
    assert_same(session.run(None, {"x": X}), np.maximum.accumulate(2 * X, 1).clip(0))


def test_a_repaired_model_that_no_message_could_hold_goes_through_a_file(monkeypatch):
    monkeypatch.setattr("opregistry.api.session.LARGEST_MESSAGE", 2000)
    monkeypatch.setattr("opregistry.backends.onnx_file.writer.LARGEST_MESSAGE", 2000)
    assert_same(InferenceSession(linear(6).SerializeToString()).run(None, {"x": X}), X @ W)


def test_a_file_that_declares_no_rank_is_repaired_when_it_is_run():
    model, _ = one_node("Add", 6, [X, [X[0]]], broadcast=1, axis=1)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = InferenceSession(model.SerializeToString())
    assert [each.name for each in session.get_inputs() + session.get_outputs()] == ["x0", "y0"]
    for x in (X, normal(1, 3, 3)):
        assert_same(session.run(None, {"x0": x}), x + X[0].reshape(-1, *[1] * (x.ndim - 2)))
    bound = session.io_binding()
    bound.bind_cpu_input("x0", X)
    bound.bind_output("y0")
    with pytest.raises(RuntimeError, match="depends on its input sizes"):
        session.run_with_iobinding(bound)


def test_a_custom_node_whose_inputs_rank_depends_on_the_data():
    model = parse(
        """g (float[N, 3] x) => (float[3] y) {
            row = Squeeze (x)
            y, indices = mmcv.cummax <dim = 0> (row)
        }""",
        11,
    )
    session = InferenceSession(model.SerializeToString())
    assert_same(session.run(None, {"x": X[:1]}), np.maximum.accumulate(X[0]))


def test_subgraphs_are_repaired_too(tmp_path):
    model = parse(
        """g (float[2, 3] x, bool flag, int64 trips)
            => (float[?, 3] grown, float[?] sums, float[2, 3] running) {
            go = Constant <value = bool {1}> ()
            grown, sums = Loop (trips, go, x) <body = b (int64 i, bool c, float[2, 3] rows)
                => (bool d, float[4, 3] next, float sum) {
                d = Identity (c)
                more = If (flag) <
                    then_branch = t () => (float[2, 3] a) { a = Affine <alpha = 2.0, beta = 0.0> (x) },
                    else_branch = e () => (float[2, 3] b) <float[3] w = {1, 2, 3}> { b = Mul (x, w) }>
                next = Concat <axis = 0> (rows, more)
                sum = ReduceSum <axes = [0, 1], keepdims = 0> (next)
            }>
            running = Scan (x) <num_scan_inputs = 1, body = s (float[3] row) => (float[3] out) {
                out = ATen <operator = "cumsum", dim = 0> (row)
            }>
        }""",
        11,
    )
    for flag, more in ((True, X * 2), (False, X * np.float32([1, 2, 3]))):
        feeds = {"x": X, "flag": np.array(flag), "trips": np.array(2)}
        sums = X.sum() + more.sum() * np.float32([1, 2])
        check_every_route(model, feeds, [np.concatenate([X, more, more]), sums, X.cumsum(1)], tmp_path)


def test_sequences_maps_strings_and_onnxruntimes_own_operators_are_carried_over(tmp_path):
    model = parse(
        """g (float[2, 3] x) => (seq(map(string, float)) scores, string[2] labels, float[2, 1] part) {
            scaled = Scale <scale = 2.0> (x)
            activated = com.microsoft.Gelu (scaled)
            scores = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b", "c"]> (activated)
            names = Constant <value = string[3] {"a", "b", "c"}> ()
            best = ArgMax <axis = 1, keepdims = 0> (activated)
            labels = Gather (names, best)
            parts = SplitToSequence <axis = 1> (x)
            last = Constant <value = int64 {-1}> ()
            column = SequenceAt (parts, last)
            part = ATen <operator = "cumsum", dim = 0> (column)
        }""",
        11,
        **{"ai.onnx.ml": 1, "com.microsoft": 1},
    )
    scores, labels, part = InferenceSession(model.SerializeToString()).run(None, {"x": X})
    assert list(labels) == [max(row, key=row.get) for row in scores] == ["abc"[i] for i in X.argmax(1)]
    assert_same(part, X[:, 2:].cumsum(0))
    with pytest.raises(opregistry.UnsupportedError, match=r"ZipMap: only onnxruntime has it"):
        loaded(model, tmp_path).to_torch()


def test_a_local_function_may_hold_a_removed_operator(tmp_path):
    model = linear(13, first="local.Double")
    model.opset_import.add(domain="local", version=1)
    header = '<domain: "local", opset_import: ["": 13]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Double (a) => (b) { b = Affine <alpha = 2.0> (a) }")
    )
    check_every_route(model, {"x": X}, 2 * X @ W, tmp_path)


def test_every_unknown_node_is_listed_at_once(tmp_path):
    model = parse(
        "g (float[2] x) => (float[2] y) { a = my.Foo (x) b = my.Foo (a) c = Bar (b) y = Relu (c) }", 11
    )
    for start in (lambda: InferenceSession(model.SerializeToString()), loaded(model, tmp_path).to_onnx):
        with pytest.raises(opregistry.UnsupportedError) as caught:
            start()
        _, first, second = str(caught.value).splitlines()
        assert "my::Foo" in first and "'a' and 1 more" in first and "mappings=" in first
        assert "Bar: no such operator is known in the default domain" in second


def test_a_home_made_name_is_mapped(tmp_path):
    model = parse(
        """g (float[2, 3] x, float[2, 3] t) => (int64[2, 3] i, float[2, 3] y) {
            a = my.Leaky <slope = 0.5, debug = 1> (x)
            b = my.Divergence (t, a)
            i, y = Running <along = 1> (b)
        }""",
        11,
    )
    mappings = {
        "my::Leaky": NodeMapping("onnx::LeakyRelu", rename={"slope": "alpha", "debug": None}),
        "Divergence": NodeMapping("paddle::kldiv_loss", inputs=[1, 0], fixed={"reduction": "none"}),
        "Running": NodeMapping("aten::cummax", rename={"along": "dim"}, outputs=[1, 0]),
    }
    spelled = [
        "my::Leaky=onnx::LeakyRelu, slope=alpha, debug=",
        "Divergence=paddle::kldiv_loss,@inputs=[1,0],reduction:=none",
        "Running=aten::cummax,along=dim,@outputs=[1, 0]",
    ]
    assert dict(map(parse_mapping, spelled)) == mappings
    x, t = np.float32([[4, -2, 0], [-2, 0, -6]]), np.ones((2, 3), np.float32)
    expected = [np.array([[0, 1, 1], [0, 0, 2]]), np.float32([[-4, 1, 1], [1, 1, 3]])]
    repairs = check_every_route(model, {"x": x, "t": t}, expected, tmp_path, mappings=mappings)
    assert repairs[0] == "my::Leaky: mapped onto onnx::LeakyRelu (1 node)."


@pytest.mark.parametrize(
    ("mappings", "message"),
    [
        ({"Misspelt": "caffe2::Relu"}, "has no node Misspelt"),
        ({"Identity": "caffe2::Rellu"}, "Did you mean"),
        ({"Identity": NodeMapping("caffe2::Relu", inputs=[3])}, "must be a list of positions"),
        ({"Identity": 3}, "must be a name or a NodeMapping"),
    ],
)
def test_a_bad_mapping(mappings, message):
    with pytest.raises(opregistry.Error, match=message):
        InferenceSession(linear(13).SerializeToString(), mappings=mappings)


def save_with_external_data(model, folder):
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


@pytest.mark.parametrize("opset", [6, 13])
def test_external_data(opset, tmp_path):
    path = save_with_external_data(linear(opset), tmp_path / "model")
    assert_same(InferenceSession(str(path)).run(None, {"x": X}), X @ W)
    model = opregistry.load(path.parent)
    assert [file.name for file in model.files] == ["model.onnx", "weights.bin"]
    assert_same(stock(model.to_onnx(), {"x": X}), X @ W)
    (path.parent / "weights.bin").write_bytes(b"short")
    with pytest.raises(opregistry.FileError, match="too short"):
        opregistry.load(path)


@pytest.mark.parametrize("opset", [6, 13])
@pytest.mark.parametrize(
    "location", ["../weights.bin", "..\\weights.bin", "{folder}/weights.bin", "link.bin"]
)
def test_external_data_stays_inside_the_folder(opset, location, tmp_path):
    path = save_with_external_data(linear(opset), tmp_path / "model")
    (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link.bin").symlink_to(tmp_path / "weights.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    for start in (InferenceSession, opregistry.load):
        with pytest.raises(opregistry.FileError, match="outside its folder"):
            start(path)


def test_names_that_are_not_utf_8():
    contents = linear(6).SerializeToString().replace(b"same", b"s\xe4me")
    assert_same(InferenceSession(contents).run(None, {"x": X}), X @ W)


def damaged(change):
    model = linear(6)
    change(model.graph)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (linear(6).SerializeToString()[:200], "damaged or cut short"),
        (b"\x08\x03", "no graph"),
        (damaged(lambda graph: graph.initializer[0].dims.append(2**40)), "damaged at the tensor 'w'"),
        (damaged(lambda graph: graph.node[0].input.__setitem__(0, "y")), "needs its own result"),
        (damaged(lambda graph: graph.node[0].input.__setitem__(0, "z")), "nothing gives 'z'"),
        (damaged(lambda graph: graph.node[0].output.__setitem__(0, "y")), "two nodes write 'y'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file(contents, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(contents)
    for start in (InferenceSession, opregistry.load):
        with pytest.raises(opregistry.FileError, match=f"model.onnx .*{message}"):
            start(tmp_path / "model.onnx")


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("opset", [6, 7, 14])
def test_an_empty_batch_does_not_end_the_process(tmp_path, op_type, gates, opset):
    text = f"""g (float[T, N, 3] x) => (float[1, N, 2] y) {{
        steps, y = {op_type} <hidden_size = 2> (x, w, r) }}"""
    model = parse(text, opset, {"w": normal(1, 2 * gates, 3), "r": normal(1, 2 * gates, 2)})
    onnx.save(model, tmp_path / "apart.onnx", save_as_external_data=True, size_threshold=0)
    model, feeds = onnx.load(tmp_path / "apart.onnx"), {"x": normal(4, 2, 3)}
    session = InferenceSession(tmp_path / "apart.onnx")
    for run in loaded(model, tmp_path).run, lambda feeds: session.run(None, feeds):
        assert run(feeds)[0].shape == (1, 2, 2)
        if opset > 6:
            assert_same(run(feeds), stock(model, feeds), 0)
        if op_type == "RNN":
            assert run({"x": normal(4, 0, 3)})[0].shape == (1, 0, 2)
            continue
        for shape in [(4, 0, 3), (0, 0, 3)] + [(0, 2, 3)] * (op_type == "GRU"):
            with pytest.raises(opregistry.Error, match=f"{op_type} takes no empty input"):
                run({"x": normal(*shape)})


def test_nor_does_one_that_a_subgraph_finds_in_the_data():
    text = """g (float[4, 2, 3] x, bool[2] kept, bool c) => (float[1, N, 2] y) {
        found = Compress <axis = 1> (x, kept)
        y = If (c) <
            then_branch = a () => (float[1, N, 2] h) { steps, h = LSTM <hidden_size = 2> (found, w, r) },
            else_branch = b () => (float[1, N, 2] same) { same = Identity (r) }> }"""
    session = InferenceSession(
        parse(text, 14, {"w": normal(1, 8, 3), "r": normal(1, 8, 2)}).SerializeToString()
    )
    with pytest.raises(opregistry.Error, match="LSTM takes no empty input"):
        session.run(None, {"x": normal(4, 2, 3), "kept": np.zeros(2, bool), "c": np.array(True)})
