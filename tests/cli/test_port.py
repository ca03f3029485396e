import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

import opregistry
from opregistry.passes import simplify
from support.command_line import command
from support.tiny_models import EXAMPLE, random, sizes_of, write_classifier, write_mxnet


def test_port_checks_its_work_and_says_against_what():
    done = command("port", "net", "-o", "net.onnx")
    assert "Check passed: largest difference" in done.out
    assert "a random input (data float32[1, 3, 12, 12])" in done.out
    assert "two of opregistry's own paths. `opregistry verify` compares with the old framework" in done.out
    assert done.err == ""
    assert "on the given input" in command("port", "net", "-o", "net.onnx", "-i", "x.npy").out
    assert "Check" not in command("port", "net", "-o", "net.onnx", "--no-check").out


def test_the_check_catches_a_wrong_file(folder, monkeypatch):
    write_mxnet(folder / "twice", [("_mul_scalar", "twice", ["data"], {"scalar": 2})], {})
    monkeypatch.setitem(simplify._NEUTRAL, "Mul", 2)
    assert "Check FAILED" in command("port", "twice", "-i", "x.npy", "-o", "wrong.onnx", status=1).out


def test_the_check_sees_small_values_and_takes_a_tolerance(folder):
    def scaler(name, factor):
        return opregistry.load(
            write_mxnet(folder / name, [("_mul_scalar", "y", ["x"], {"scalar": factor})], {})
        )

    example = {"x": random(4)}
    port = scaler("small", 1e-8).save("a.onnx", example)
    assert port.check().passed
    scaler("zero", 0).save("a.onnx", example)
    assert not port.check().passed
    assert port.check(atol=1e-6).passed


@pytest.mark.parametrize("first", ["h = Identity(x)", "h = RandomUniformLike(x)"])
def test_a_file_that_onnxruntime_refuses_does_not_pass(monkeypatch, first):
    def refuse(*arguments, **options):
        raise RuntimeError("[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation")

    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {{ {first} y = Abs(h) }}'
    onnx.save(onnx.parser.parse_model(text), "a.onnx")
    monkeypatch.setattr("onnxruntime.InferenceSession", refuse)
    assert "Could not find" in command("inspect", "a.onnx", status=1).out
    assert "Check FAILED" in command("port", "a.onnx", "-o", "b.onnx", status=1).out


def test_a_port_to_torch_is_checked_too():
    assert "Check passed" in command("port", "net", "--to", "torch", "-o", "ported").out
    port = opregistry.load("net").save_torch("ported")
    text = port.files[0].read_text()
    port.files[0].write_text(text.replace("F.relu(", "F.elu("))
    assert "values differ" in port.check().text
    port.files[0].write_text(text.replace("F.relu(", "F.missing("))
    assert (port.check().passed, "AttributeError" in port.check().text) == (False, True)


@pytest.mark.parametrize("name", ["model.py", "weights.safetensors"])
def test_a_port_to_torch_keeps_what_the_user_wrote_or_changed(name):
    arguments, file = ["port", "net", "--to", "torch", "-o", "ported", "--no-check"], Path("ported", name)
    file.parent.mkdir()
    for _ in "own", "changed":
        with file.open("ab") as stream:
            stream.write(b"# mine\n")
        assert "--overwrite" in command(*arguments, status=2).err
        assert file.read_bytes().endswith(b"# mine\n")
        command(*arguments, "--overwrite")
        command(*arguments)


def test_no_input_is_replaced_however_it_was_found(folder):
    for name in "first", "second":
        Path(name).mkdir()
    model = opregistry.load("net")
    model.save("first/net.onnx")
    model.save("second/first.onnx", opset=13)
    command("port", "net", "-o", "w.onnx")
    before = {file: file.read_bytes() for file in folder.rglob("*.onnx")}
    assert "is an input" in command("port", "first", "--weights", "w.onnx", "-o", "w.onnx", status=2).err
    assert "is an input" in command("port", "first", "second", "-o", "second", status=2).err
    assert {file: file.read_bytes() for file in before} == before


def test_empty_outputs_are_no_check(folder):
    write_mxnet(folder / "masked", [("_contrib_boolean_mask", "chosen", ["data", "mask"], {})], {})
    np.savez("none.npz", data=random(4, 2), mask=np.zeros(4, np.float32))
    assert (
        "Not checked: the model finds nothing"
        in command("port", "masked", "-i", "none.npz", "-o", "a.onnx").out
    )


def test_a_check_that_finds_no_input_says_so(folder):
    layers = [("FullyConnected", "fc", ["data", "w"], {"num_hidden": 2, "no_bias": True})]
    write_mxnet(folder / "odd", layers, {"w": random(2, 1009)})
    assert "Not checked" in command("port", "odd", "--shape", "N,A,B", "-o", "odd.onnx").out


def test_shape_opset_and_outputs():
    command(
        "port", "net", "-o", "cut.onnx", "--shape", "data=N,3,20,W", "--opset", 11, "--outputs", "relu_output"
    )
    proto = onnx.load("cut.onnx")
    assert proto.opset_import[0].version == 11
    assert [node.op_type for node in proto.graph.node] == ["Conv", "Relu"]
    assert sizes_of(proto.graph.input[0]) == ["N", 3, 20, "W"]
    assert sizes_of(proto.graph.output[0]) == ["N", 4, 18, "output0_dim3"]


def test_native_keeps_core_nodes():
    assert "3 core nodes" in command("port", EXAMPLE, "--native", "-o", "native.onnx").out
    assert sum(node.domain == "opregistry.mxnet" for node in onnx.load("native.onnx").graph.node) == 3


def test_the_suggested_outputs_cut_before_data_dependent_nodes(folder):
    layers = [
        ("Activation", "rows", ["data"], {"act_type": "tanh"}),
        ("Activation", "kept ones", ["mask"], {"act_type": "relu"}),
        ("_contrib_boolean_mask", "chosen", ["rows", "kept ones"], {}),
        ("Activation", "late", ["chosen"], {"act_type": "relu"}),
    ]
    write_mxnet(folder / "masked", layers, {})
    arguments = ["port", "masked", "--shape", "data=4,2", "mask=4", "-o", "masked.onnx"]
    told = command(*arguments).out
    assert "Data-dependent nodes" in told
    cut = shlex.split(told.partition("To cut before them: ")[2].splitlines()[0])
    assert cut == ["--outputs", "rows_output", "kept ones_output"]
    assert "Data-dependent" not in command(*arguments, *cut).out


def test_every_blocker_is_told_and_nothing_is_written(folder):
    write_mxnet(folder / "blocked", [("Mine", "a", ["data"], {}), ("clip", "b", ["a"], {"hue": 1})], {})
    error = command("port", "blocked", "-o", "blocked.onnx", status=1).err
    assert "mxnet::Mine" in error
    assert "attribute hue" in error
    assert not Path("blocked.onnx").exists()


def test_several_models_go_on_past_a_failure(folder):
    write_classifier(folder / "other" / "net")
    done = command("port", "net", "missing", "other/net/model-symbol.json", "-o", "out", status=2)
    assert sorted(file.name for file in Path("out").iterdir()) == ["net.onnx", "net_2.onnx"]
    table = [line.split()[:2] for line in done.out.splitlines()[-4:]]
    assert [row[1] for row in table] == ["result", "ported:", "FAILED", "ported:"]


def test_torch_source_loads_and_runs():
    command("port", "net", "--to", "torch", "-o", "ported")
    module, x = runpy.run_path("ported/model.py")["load"](), np.load("x.npy")
    [expected] = opregistry.load("net").run({"data": x})
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), expected, rtol=1e-4, atol=1e-4)


def test_torch_source_and_weights_change_together(monkeypatch):
    def fill_the_disk(tensors, file, metadata):
        Path(file).write_text("part")
        raise safetensors.SafetensorError("No space left on device")

    old = {"model.py": "old code", "weights.safetensors": "old weights"}
    Path("ported").mkdir()
    for name, text in old.items():
        Path("ported", name).write_text(text)
    monkeypatch.setattr("safetensors.torch.save_file", fill_the_disk)
    assert (
        "No space left"
        in command("port", "net", "--to", "torch", "-o", "ported", "--overwrite", status=2).err
    )
    assert {file.name: file.read_text() for file in Path("ported").iterdir()} == old


def test_a_new_file_has_the_usual_permissions_and_an_old_one_keeps_its_own():
    Path("usual").touch()
    command("port", "net", "--to", "weights", "-o", "w.safetensors")
    assert Path("w.safetensors").stat().st_mode == Path("usual").stat().st_mode
    Path("w.safetensors").chmod(0o640)
    command("port", "net", "--to", "weights", "-o", "w.safetensors")
    assert Path("w.safetensors").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("out", "read"), [("w.npz", np.load), ("w.safetensors", safetensors.numpy.load_file)]
)
def test_weights_with_and_without_a_graph(out, read):
    for source in ("net", "net/model-0000.params"):
        command("port", source, "--to", "weights", "-o", out)
        np.testing.assert_array_equal(read(out)["fc_weight"], random(6, 400))
        Path("net/model-symbol.json").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["-o", "link.onnx"], "is an input"),
        (["-o", "x.npy", "-i", "x.npy"], "is an input"),
        (["-o", "a.onnx", "--opset", "7"], "from 11"),
        (["-o", "a.onnx", "--shape", "data=1,3"], "takes 4 axes"),
        (["-o", "a.onnx", "--shape", "data=1,3,20,20"], "'fc'"),
        (["-o", "a.onnx", "--shape", "data=1,3,2.5,20"], "'2.5'"),
        (["-o", "a.py", "--to", "torch"], "names a folder"),
        (["-o", "a.txt", "--to", "weights"], ".npz or .safetensors"),
        (["net", "-o", "a.onnx"], "names a folder"),
    ],
)
def test_bad_usage_writes_nothing(folder, arguments, told):
    Path("link.onnx").symlink_to("net/model-symbol.json")
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    assert told in command("port", "net", *arguments, status=2).err
    assert {file: file.read_bytes() for file in folder.rglob("*.*")} == before
