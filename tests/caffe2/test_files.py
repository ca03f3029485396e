"""Finding, parsing and refusing Caffe2's files."""

import json
import os
import pickle

import numpy as np
import pytest

import opregistry
from opregistry.errors import FileError
from opregistry.formats.caffe2.netdef import SCHEMA
from opregistry.io.pickles import read_pickle
from support.netdefs import fills, floats, load, minidb, net, op, tensor_blob, write

WEIGHTS = {"fc_w": floats(3, 4), "fc_b": floats(3)}
X = floats(2, 4)
EXPECTED = X @ WEIGHTS["fc_w"].T + WEIGHTS["fc_b"]


def dense(scope=""):
    blobs = " ".join(scope + name for name in ("data", "fc_w", "fc_b"))
    return net(op("FC", blobs, "y"), inputs=blobs, outputs="y")


def assert_computes(model):
    [name] = model.input_names
    np.testing.assert_allclose(model.run({name: X})[0], EXPECTED, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("predict", "init"),
    [
        ("predict_net.pb", "init_net.pb"),
        ("predict_net.pbtxt", "init_net.pbtxt"),
        ("model.pb", "model_init.pb"),
        ("face_predict.pb", "face_init.pb"),
        ("face_predict.model", "face_init.model"),
        ("run_net.pb", "init_net.pb"),
        ("exec_net.pb", "init_net.pb"),
        ("graph.pb", "weights.pb"),
    ],
)
def test_a_pair_is_found_from_either_file_or_the_folder(tmp_path, predict, init):
    files = [write(tmp_path / predict, dense()), write(tmp_path / init, net(*fills(**WEIGHTS)))]
    assert_computes(opregistry.load(tmp_path))
    assert [opregistry.load(file).files for file in files] == [files, files]


def test_several_models_in_a_folder_keep_their_own_weights(tmp_path):
    for name, factor in (("a", 2), ("b", 1)):
        write(tmp_path / f"{name}_predict.pb", dense())
        write(tmp_path / f"{name}_init.pb", net(*fills(**{k: v * factor for k, v in WEIGHTS.items()})))
    assert_computes(opregistry.load(tmp_path / "b_predict.pb"))
    with pytest.raises(FileError, match=r"several models: a_predict\.pb, b_predict\.pb"):
        opregistry.load(tmp_path)
    (tmp_path / "b_init.pb").unlink()
    with pytest.raises(FileError, match="has no init net"):
        opregistry.load(tmp_path / "b_predict.pb")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_and_older_releases_wrote_it(tmp_path, encoding):
    text = """# exported in 2017
    name: "old" type: "dag" device_option { device_type: 1 cuda_gpu_id: 0 }
    op { input: "data" input: "fc_w" input: "fc_b" output: "\\171" type: "FC" arg { name: "axis" i: 1 } }
    external_output: "y"
    """
    (tmp_path / "deploy.prototxt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert_computes(opregistry.load(tmp_path, WEIGHTS))


@pytest.mark.parametrize("name", ["predict_net.pb", "predict_net.pbtxt", "init_net.pb"])
def test_a_file_cut_anywhere_is_refused_or_right(tmp_path, name):
    load(tmp_path, dense(), fills(**WEIGHTS))
    file = tmp_path / name if name == "init_net.pb" else write(tmp_path / name, dense())
    contents, refusals = file.read_bytes(), 0
    for length in range(len(contents)):
        file.write_bytes(contents[:length])
        try:
            model = opregistry.load(tmp_path / name.replace("init", "predict"))
        except FileError as error:
            assert name in str(error)
            refusals += 1
        else:
            assert (model.input_names, sorted(model.weights)) == (["data"], ["fc_b", "fc_w"])
    assert refusals > len(contents) * 0.8


@pytest.mark.parametrize(
    ("maker", "message"),
    [
        (op("GivenTensorFill", "", "fc_b", shape=[3], values=[1.0]), "1 values are not .* shape"),
        (op("XavierFill", "", "fc_b", shape=[3]), "'fc_b' is drawn at random by XavierFill"),
        (op("ConstantFill", "", "fc_b", shape=[1 << 40]), "'fc_b' is too large"),
        (op("Load", "", "fc_b", db="../secret"), "'fc_b' cannot be computed: .*databases and files"),
        (op("Tile", "fc_w", "fc_b", tiles=1 << 40), "too large"),
    ],
)
def test_a_weight_that_cannot_be_had_is_named(tmp_path, maker, message):
    with pytest.raises(FileError, match=message):
        load(tmp_path, dense(), [*fills(fc_w=WEIGHTS["fc_w"]), maker])


def test_the_init_net_computes_and_may_hold_what_is_not_needed(tmp_path):
    init = [
        *fills(fc_w=WEIGHTS["fc_w"].T / 2, fc_b=WEIGHTS["fc_b"]),
        op("Transpose", "fc_w", "half"),
        op("Scale", "half", "fc_w", scale=2.0),
        op("CreateBlobsQueue", "", "queue"),
    ]
    assert_computes(load(tmp_path, dense(), init))


def test_value_info_lends_the_type_of_an_input(tmp_path):
    (tmp_path / "value_info.json").write_text(json.dumps({"data": [1, [1, 4]]}))
    [declared] = load(tmp_path, dense(), fills(**WEIGHTS)).to_onnx().graph.input
    batch, _ = declared.type.tensor_type.shape.dim
    assert not batch.HasField("dim_value")


def test_minidb_with_chunks_and_other_types(tmp_path):
    flat = WEIGHTS["fc_w"].ravel().tolist()
    chunks = [
        {
            "name": "fc_w",
            "tensor": {"dims": [3, 4], "float_data": flat[a:b], "segment": {"begin": a, "end": b}},
        }
        for a, b in ((5, 12), (0, 5))
    ]
    half = {"name": "half", "tensor": {"dims": [1], "data_type": 12, "int32_data": [0x3E00]}}
    rest = [tensor_blob("fc_b", WEIGHTS["fc_b"]), half, {"name": "mutex", "type": "std::mutex"}]
    file = minidb(tmp_path / "epoch9.mdl", *chunks, *rest)
    assert_computes(load(tmp_path, dense()))
    arrays = opregistry.load_weights(file)
    assert (arrays["half"].dtype, arrays["half"].tolist(), "mutex" in arrays) == (np.float16, [1.5], False)
    with pytest.raises(FileError, match=r"'fc_w' .* gap"):
        opregistry.load_weights(minidb(file, chunks[0]))
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(FileError, match="cut short"):
        opregistry.load_weights(file)


def test_the_predictor_exporters_minidb_is_a_whole_model(tmp_path):
    nets = [{"key": "PREDICT_NET_TYPE", "value": net(*dense().op)}]
    meta = SCHEMA.new("MetaNetDef", nets=nets, blobs=[{"key": "OUTPUTS_BLOB_TYPE", "value": ["y"]}])
    stored = [tensor_blob(*each) for each in WEIGHTS.items()]
    minidb(
        tmp_path / "model.minidb", *stored, {"name": "!!META_NET_DEF", "content": meta.SerializeToString()}
    )
    assert_computes(opregistry.load(tmp_path))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_detectron_pickle_serves_a_scoped_net(tmp_path, protocol):
    file = tmp_path / "model_final.pkl"
    file.write_bytes(pickle.dumps({"blobs": WEIGHTS | {"lr": 0.1}, "cfg": "MODEL: {}"}, protocol))
    assert_computes(load(tmp_path, dense("gpu_0/")))
    assert sorted(opregistry.load_weights(file)) == ["fc_b", "fc_w"]
    with pytest.raises(FileError, match="holds weights but no net"):
        opregistry.load(file)


def test_python_2_pickle(tmp_path):
    """Its names and contents are byte strings."""
    dtype = b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01>NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array = empty + b"(K\x01K\x02\x85" + dtype + b"\x89U\x08\x3f\x80\x00\x00\xc0\x20\x00\x00tb"
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02}U\x05blobs}U\x01w" + array + b"ss.")
    [(name, weight)] = opregistry.load_weights(tmp_path / "old.pkl").items()
    assert (name, weight.dtype, weight.tolist()) == ("w", np.float32, [1.0, -2.5])


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_never_runs_code(tmp_path):
    file = tmp_path / "model.pkl"
    for contents, what in ((MakesFolder(tmp_path / "made"), "mkdir"), (np.array([None]), "dtype 'O")):
        file.write_bytes(pickle.dumps({"blobs": {"w": contents}}))
        with pytest.raises(FileError, match=what):
            opregistry.load_weights(file)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "contents",
    [
        pickle.dumps(WEIGHTS)[:-20],
        b"\x80\x04\x8e" + b"\xff" * 7 + b"\x00",
        b"\x80\x02Nr\xff\xff\xff\x7f.",
        b"text",
    ],
    ids=["cut", "huge bytes", "huge memo", "text"],
)
def test_a_damaged_pickle_is_refused(tmp_path, contents):
    (tmp_path / "model.pkl").write_bytes(contents)
    with pytest.raises(FileError, match="damaged"):
        read_pickle(tmp_path / "model.pkl")
