"""What differs between Paddle's releases, and how a file shows which one wrote it."""

import dataclasses
import json

import numpy as np
import pytest

import opregistry
from differential import recordings
from differential.paddle.releases import PROBES, RECORDINGS
from differential.routes import on_arrays, on_tensors
from opregistry.cli import main
from opregistry.formats.paddle.releases import Behaviour
from support import paddle_files
from support.paddle_files import op

X = {"x": np.float32([[0.5, 1.5, 2.5]])}
LOWEST = -(2**31)


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        pytest.param(*pair, id=f"{pair[0].op}-{pair[0].attributes['era']}")
        for pair in recordings.read(RECORDINGS)
    ],
)
def test_each_side_of_a_change(call, answer):
    (on_tensors if call.wanted else on_arrays)(call, answer)


def test_every_behaviour_of_an_operator_has_a_probe():
    unprobed = {"checks_fed_sizes", "counting_nms_sets_lod", "slice_before_start_reads_stray_memory"}
    # test_resizing_bytes.py has these.
    unprobed |= {"line_resize_of_bytes_drops_fractions", "pixel_centres_in_float64"}
    assert set(PROBES) == {each.name for each in dataclasses.fields(Behaviour)} - unprobed


def test_a_slice_for_which_paddle_2_2_reads_stray_memory_is_refused():
    bounds = {"axes": [1], "starts": [2], "strides": [-1], "era": "2.2"}
    assert opregistry.lookup("paddle.fluid::strided_slice")(X["x"], ends=[-3], **bounds).tolist() == [
        [2.5, 1.5]
    ]
    with pytest.raises(opregistry.Error, match="stray memory"):
        opregistry.lookup("paddle.fluid::strided_slice")(X["x"], ends=[-4], **bounds)


def pir(folder, version, kind, *operands, declared=(1, 3), **attributes):
    """y = kind(x, *operands), where an operand is a list of integers, or the name of another input."""

    def node(kind, number, inputs=(), dtype="f32", dims=declared, **given):
        return {
            "#": f"1.{kind}",
            "A": [{"N": key, "AT": {"#": "0.a", "D": value}} for key, value in given.items()],
            "I": [{"%": each} for each in inputs],
            "O": [{"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, dims]}}],
        }

    ops = [node("data", 1, dims=[1, 3], name="x")]
    for number, each in enumerate(operands, 2):
        if isinstance(each, str):
            ops.append(node("data", number, dtype="i64", dims=[1], name=each))
        else:
            ops.append(node("full_int_array", number, value=each))
    ops += [node(kind, 9, range(1, 2 + len(operands)), **attributes), node("fetch", 10, [9], name="y", col=0)]
    document = {"base_code": {"version": version}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}}
    (folder / "model.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(("version", "expected"), [(1, [1, 2, 3]), (2, [0, 2, 2]), (4, [0, 2, 2])])
def test_the_version_of_pir_tells_the_release(tmp_path, version, expected):
    assert opregistry.load(pir(tmp_path, version, "round")).run(X)[0].tolist() == [expected]


@pytest.mark.parametrize(
    ("version", "end", "declared", "expected"),
    [
        (1, -1, 3, [2.5, 1.5, 0.5]),
        (1, -1, -1, [2.5, 1.5, 0.5]),
        (1, -1, 0, []),
        (1, LOWEST, 3, [2.5, 1.5, 0.5]),
        (1, 0, 2, [2.5, 1.5]),
        (4, -1, -1, []),
    ],
)
def test_a_backward_slice_tells_a_beta_from_3_0(tmp_path, version, end, declared, expected):
    folder = pir(tmp_path, version, "strided_slice", [2], [end], [-1], axes=[1], declared=(1, declared))
    assert opregistry.load(folder).run(X)[0].tolist() == [expected]


def test_a_fed_bound_is_refused_only_where_the_releases_differ(tmp_path):
    folder = pir(tmp_path, 1, "strided_slice", [2], "end", [-1], axes=[1])
    model, feeds = opregistry.load(folder), X | {"end": np.int64([-1])}
    assert model.run(X | {"end": np.int64([0])})[0].tolist() == [[2.5, 1.5]]
    with pytest.raises(opregistry.Error, match=r"3\.0b, 3\.0 as era= or --era"):
        model.run(feeds)
    assert [opregistry.load(folder, era=era).run(feeds)[0].size for era in ("3.0b", "3.0")] == [3, 0]


def listing(*names):
    """The header of a development build."""
    return {"op_version_map": {"pair": [{"op_name": name} for name in names]}}


def integer_sum(folder, **header):
    ops = [op("reduce_sum", X="x", Out="y", dim=[1], with_quant_attr=False)]
    return paddle_files.program_desc(folder, ops, {"x": ("int32", [1, 2])}, **header)


@pytest.mark.parametrize(
    ("header", "dtype"),
    [
        ({"version": {"version": 2_000_002}}, "int32"),
        ({"version": {"version": 2_002_002}}, "int32"),
        ({"version": {"version": 2_003_002}}, "int64"),
        (listing("arg_max", "lookup_table"), "int32"),
        (listing("arg_max", "yolo_box", "expand_as_v2"), "int64"),
        (listing("yolo_box"), "int64"),
    ],
)
def test_the_header_of_a_program_desc_tells_the_release(tmp_path, header, dtype):
    assert opregistry.load(integer_sum(tmp_path, **header)).run({"x": np.int32([[1, 2]])})[0].dtype == dtype


def test_a_development_build_needs_the_option_where_releases_differ(tmp_path):
    folder, x = integer_sum(tmp_path), np.int32([[1, 2]])
    with pytest.raises(opregistry.Error, match=r"sum_widens_int32.*2\.2, 2\.3, 2\.4 as era="):
        opregistry.load(folder).run({"x": x})
    assert opregistry.load(folder, era="2.4").run({"x": x})[0].dtype == "int64"
    with pytest.raises(opregistry.Error, match="era must be one of"):
        opregistry.load(folder, era="2.7")

    np.save(tmp_path / "x.npy", x)
    arguments = ["run", folder, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--era", "2.2"]
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))
    assert np.load(tmp_path / "y.npy").dtype == "int32"
