import dataclasses
import json
from pathlib import Path

import pytest

import opregistry
from support.command_line import command
from support.tiny_models import write_mxnet


def facts(*arguments, status=0):
    return json.loads(command("inspect", *arguments, "--json", status=status).out)


def test_inspect_describes_the_model():
    found = facts("net")
    assert found["format"].startswith("MXNet")
    assert found["inputs"] == [{"name": "data", "dtype": "float32", "shape": ["batch", 3, "height", "width"]}]
    assert found["outputs"] == [{"name": "fc_output", "dtype": "float32", "shape": ["batch", 6]}]
    assert found["parameters"] == 4 * 3 * 9 + 6 * 400 + 6
    assert {"name": "mxnet::FullyConnected", "count": 1, "support": "lowering"} in found["operators"]
    assert (found["blockers"], found["shapes_checked"]) == ([], True)
    shown = command("inspect", "net").out
    assert all(text in shown for text in ("2,514", "float32[batch, 6]", "mxnet::Activation", "No blockers."))


def test_a_program_gets_the_same_report():
    report = opregistry.load("net").inspect()
    assert json.loads(json.dumps(dataclasses.asdict(report), default=str)) == facts("net")
    Path("net/model-0000.params").unlink()
    model = opregistry.load("net", weights_optional=True)
    assert (model.inspect().blockers, len(model.inspect().missing_weights)) == ([], 3)
    with pytest.raises(opregistry.FileError, match="conv_weight"):
        model.to_onnx()


def test_inspect_needs_no_weights():
    Path("net/model-0000.params").unlink()
    found = facts("net")
    assert [each["name"] for each in found["inputs"]] == ["data"]
    assert found["missing_weights"] == ["conv_weight", "fc_weight", "fc_bias"]
    assert "the weights are missing" in command("inspect", "net").out


def test_every_blocker_at_once(folder):
    layers = [
        ("Mine", "a", ["data"], {}),
        ("Mine", "b", ["a"], {}),
        ("Activation", "c", ["b"], {"act_type": "odd"}),
    ]
    write_mxnet(folder / "blocked", layers, {})
    unknown, attribute = facts("blocked", status=1)["blockers"]
    assert "mxnet::Mine" in unknown
    assert "'a' and 1 more" in unknown
    assert "act_type" in attribute


def test_a_shape_fills_in_what_the_files_leave_open(folder):
    write_mxnet(folder / "flat", [("Flatten", "flat", ["data"], {})], {})
    assert "give -i or --shape" in command("inspect", "flat").out
    assert facts("flat", "--shape", "2,3,4")["outputs"][0]["shape"] == [2, 12]
