"""Finding a model's files, and what is said of those that are wrong."""

import contextlib
import functools
import json
import operator
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import opregistry
from opregistry.formats.paddle.schema import ATTRIBUTE_FIELDS, DENSE_TENSOR, SCHEMA
from support import model_files

PROGRAMS = Path(__file__).parent / "programs"
X = {"x0": np.float32([[1, 2, 3]])}


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(PROGRAMS / name, tmp_path / name)


def edit_desc(file, change):
    desc = SCHEMA.parse("ProgramDesc", file.read_bytes(), file)
    change(desc)
    file.write_bytes(desc.SerializeToString())


@pytest.mark.parametrize(
    "path",
    [
        *(f"branches_2/{name}" for name in ("model", "model.pdmodel", "model.pdiparams")),
        *(f"branches_3/{name}" for name in ("model", "model.json", "model.pdiparams")),
        *(f"crnn_1/{name}" for name in ("__model__", "__params__")),
    ],
)
def test_any_of_the_files_names_the_model(path):
    assert (
        opregistry.load(PROGRAMS / path).output_names
        == opregistry.load((PROGRAMS / path).parent).output_names
    )


def test_weights_are_named_by_the_graph_and_can_be_replaced():
    arrays = opregistry.load_weights(PROGRAMS / "branches_3/model.pdiparams")
    assert {name: array.shape for name, array in arrays.items()} == {
        "linear_0.b_0": (3,),
        "linear_0.w_0": (3, 3),
    }
    model = opregistry.load(PROGRAMS / "branches_3", {name: 0 * array for name, array in arrays.items()})
    np.testing.assert_array_equal(model.run(X)[0], [[0, 0, 0], [2, 4, 6]])


def test_a_state_dict_is_read_and_serves_as_weights(tmp_path):
    file = tmp_path / "model.pdparams"
    state = {
        "fc.weight@@.0": np.float32([1, 0, 0, 0]),
        "fc.weight@@.1": np.float32([1, 0, 0, 0, 1]),
        "fc.bias": ("linear_0.b_0", np.ones(3, "float32")),
        "UnpackBigParamInfor@@": {
            "fc.weight": {"OriginShape": (3, 3), "slices": ["fc.weight@@.0", "fc.weight@@.1"]}
        },
        "StructuredToParameterName@@": {"fc.weight": "linear_0.w_0", "fc.bias": "linear_0.b_0"},
    }
    file.write_bytes(pickle.dumps(state, protocol=2))
    assert sorted(opregistry.load_weights(file)) == ["fc.bias", "fc.weight"]
    np.testing.assert_array_equal(
        opregistry.load(PROGRAMS / "branches_2", file).run(X)[0], [[4, 6, 8], [2, 4, 6]]
    )


@pytest.mark.parametrize(
    ("name", "words"), [("a.pdparams", "state dict.*jit.save"), ("a.nb", "Paddle Lite.*jit.save")]
)
def test_files_that_are_no_models_say_what_to_export(tmp_path, name, words):
    (tmp_path / name).write_bytes(b"\x80\x02}.")
    with pytest.raises(opregistry.Error, match=words):
        opregistry.load(tmp_path / name)


@pytest.mark.parametrize(
    ("model", "file", "words"),
    [
        ("branches_2", "model.pdiparams", "no model.pdiparams"),
        ("sentiment_1", "fc_0.w_0", "lack 1 .*fc_0.w_0"),
    ],
)
def test_missing_weights_are_named(copy, model, file, words):
    folder = copy(model)
    (folder / file).unlink()
    with pytest.raises(opregistry.Error, match=words):
        opregistry.load(folder)


def test_the_weights_of_another_model_are_refused():
    with pytest.raises(opregistry.Error, match="not of one model"):
        opregistry.load(PROGRAMS / "branches_2", PROGRAMS / "crnn_1/__params__")


@pytest.mark.parametrize(
    "path", ["branches_2/model.pdmodel", "branches_3/model.json", "branches_3/model.pdiparams"]
)
def test_damage_raises_nothing_but_our_error(copy, path):
    folder = copy(path.partition("/")[0])
    file = folder.parent / path
    whole, random = file.read_bytes(), np.random.default_rng(0)
    for length in (1, 13, len(whole) // 2):
        file.write_bytes(whole[:length])
        with pytest.raises(opregistry.Error, match=file.name):
            opregistry.load(file)
    for position in random.integers(len(whole), size=60):
        file.write_bytes(whole[:position] + bytes([random.integers(256)]) + whole[position + 1 :])
        with contextlib.suppress(opregistry.Error):
            opregistry.load(file)


def test_a_name_does_not_reach_outside_the_folder(copy):
    folder = copy("sentiment_1")
    (folder / "fc_0.w_0").rename(folder.parent / "0.w_0")
    (folder / "__model__").write_bytes((folder / "__model__").read_bytes().replace(b"fc_0.w_0", b"../0.w_0"))
    with pytest.raises(opregistry.Error, match="outside"):
        opregistry.load(folder)


def test_a_block_that_runs_itself_is_refused(copy):
    def point_at_first_block(desc):
        for attribute in (each for op in desc.blocks[0].ops for each in op.attrs if each.name == "sub_block"):
            attribute.block_idx = 0

    folder = copy("branches_2")
    edit_desc(folder / "model.pdmodel", point_at_first_block)
    with pytest.raises(opregistry.Error, match="used twice"):
        opregistry.load(folder)


def test_blockers_inside_blocks_are_reported_together(copy):
    file = copy("branches_3") / "model.json"
    text = json.dumps(json.loads(file.read_text()), indent=1)
    file.write_text(text.replace('"1.concat"', '"1.mystery"').replace('"1.matmul"', '"1.all_reduce"'))
    with pytest.raises(opregistry.Error, match=r"(?s)all_reduce.*collective.*mystery"):
        opregistry.load(file).run(X)


@pytest.mark.parametrize(
    ("version", "end"), [(2_006_002, -1), (3_000_000, -1), (3_000_000, -(2**31)), (3_003_001, -(2**31))]
)
@pytest.mark.parametrize("size", [3, -1])
def test_each_version_spells_a_reversal_in_its_own_way(tmp_path, version, end, size):
    def op(kind, slot, source, result, **lists):
        ints = ATTRIBUTE_FIELDS.index("ints")
        return {
            "type": kind,
            "inputs": [{"parameter": slot, "arguments": [source]}],
            "outputs": [{"parameter": "Out", "arguments": [result]}],
            "attrs": [{"name": name, "type": ints, "ints": [value]} for name, value in lists.items()],
        }

    ops = [
        op("feed", "X", "feed", "x0"),
        op("strided_slice", "Input", "x0", "y", axes=1, starts=2**31 - 1, ends=end, strides=-1),
        op("fetch", "X", "y", "fetch"),
    ]
    kind = {"type": DENSE_TENSOR, "dense": {"tensor": {"data_type": 5, "dims": [1, size]}}}
    block = {"vars": [{"name": "x0", "type": kind}], "ops": ops}
    desc = SCHEMA.new("ProgramDesc", blocks=[block], version={"version": version})
    (tmp_path / "model.pdmodel").write_bytes(desc.SerializeToString())
    assert opregistry.load(tmp_path).run(X)[0].tolist() == [[3, 2, 1]]


class StaticTensor:
    """Pickles as Paddle pickles a tensor of a static graph."""

    def __init__(self, expression):
        self.expression = expression

    def __reduce__(self):
        return eval, (self.expression, {"data": np.float32([1, 2])})


def test_a_nested_state_dict_of_a_static_graph_is_read_without_eval(tmp_path):
    file = tmp_path / "model.pdparams"
    file.write_bytes(pickle.dumps({"model": {"w": StaticTensor("data")}, "epoch": 1}))
    np.testing.assert_equal(opregistry.load_weights(file), {"model.w": [1, 2]})
    file.write_bytes(pickle.dumps({"w": StaticTensor("data + 1")}))
    with pytest.raises(opregistry.Error, match="eval"):
        opregistry.load_weights(file)


def test_a_state_dict_may_be_in_the_safetensors_format(tmp_path):
    file, arrays = tmp_path / "model.pdparams", {"w": np.float32([[1, 2]]), "n": np.int64([3])}
    file.write_bytes(safetensors.numpy.save(arrays))
    np.testing.assert_equal(opregistry.load_weights(file), arrays)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(opregistry.Error, match="damaged"):
        opregistry.load_weights(file)


def places(item, path=()):
    yield path
    if isinstance(item, dict | list):
        for key in item if isinstance(item, dict) else range(len(item)):
            yield from places(item[key], (*path, key))


@pytest.mark.parametrize("wrong", [None, "a", -7, [[]]])
def test_any_member_of_pir_may_have_the_wrong_type(tmp_path, wrong):
    file, _ = model_files.paddle_3(tmp_path, model_files.WEIGHTS)
    text, refused = file.read_text(), 0
    for *path, last in list(places(json.loads(text)))[1:]:
        document = json.loads(text)
        functools.reduce(operator.getitem, path, document)[last] = wrong
        file.write_text(json.dumps(document))
        try:
            opregistry.load(file)
        except opregistry.Error:
            refused += 1
    assert refused > 50
