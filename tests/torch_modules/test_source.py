"""The written model.py and weights.safetensors."""

import ast
import runpy
import sys
from pathlib import Path

import pytest
import torch

import opregistry
from opregistry.backends.torch import program
from opregistry.backends.torch.generator.helpers import helpers
from opregistry.backends.torch.module import PortedModule, to_module
from opregistry.backends.torch.source import file_text, write_source
from support.built_graphs import built, normal, weight
from support.command_line import command
from support.written_source import assert_ruff_clean

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"


def imported(text):
    nodes = list(ast.walk(ast.parse(text)))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


@pytest.mark.parametrize("native", [False, True])
def test_the_source_is_the_module(tmp_path, native):
    command("port", SHAPES, "--to", "torch", "-o", tmp_path, *["--native"] * native)
    text, module = (tmp_path / "model.py").read_text(), opregistry.load(SHAPES).to_torch(native=native)
    assert module.source in text
    assert imported(text) == {"torch", "safetensors", *["opregistry"] * native}
    written, x = runpy.run_path(str(tmp_path / "model.py"))["load"](), torch.rand(2, 3, 32, 32) * 255
    assert torch.equal(written(x), module(x))
    written.load_state_dict(opregistry.load(SHAPES).to_torch(native=not native).state_dict())
    assert_ruff_clean(tmp_path / "model.py")


def test_it_reads_as_layers_and_holds_only_the_helpers_that_it_uses(tmp_path):
    command("port", SHAPES, "--to", "torch", "-o", tmp_path)
    text = (tmp_path / "model.py").read_text()
    assert "self.depthwise1 = nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8, bias=False)" in text
    assert "self.fc = nn.Linear(16, 4)" in text
    assert "x = F.relu(self.pointwise1_bn(self.pointwise1(x)), inplace=True)" in text
    defined = {node.name for node in ast.parse(text).body if hasattr(node, "name")}
    of_the_norm = {"BiasedBatchNorm", "biased_batch_norm", "fusable", "traced_call"}
    assert defined == {"check_shape", *of_the_norm, "Model", "load"}


def test_every_helper_can_be_copied(tmp_path):
    everything = program.Program("class Model(nn.Module):\n    pass\n", frozenset(helpers()), {})
    (tmp_path / "model.py").write_text(text := file_text(everything))
    assert imported(text) == {"torch", "safetensors", "opregistry"}
    assert [name for name, each in helpers().items() if "opregistry" in each.source] == ["KernelConv2d"]
    assert set(helpers()) <= set(runpy.run_path(str(tmp_path / "model.py")))
    assert_ruff_clean(tmp_path / "model.py")


def test_names_from_a_file_become_plain_identifiers(tmp_path):
    inputs = ["torch", "x", "_t0", "class", 'a"""\nb', "float32"]
    weights = [
        "forward",
        "training",
        "1",
        "a.b",
        "a/b",
        "__class__",
        "größe",
        " ",
        "x'); y = ('",
        "\0",
        "None",
    ]

    def build(g, *given):
        return sum(given[1:], given[0]) + sum(
            weight(g, name, normal(2) + index) for index, name in enumerate(weights)
        )

    lowered = built(build, [normal(2)] * len(inputs), names=inputs)
    write_source(lowered, tmp_path)
    written, x = runpy.run_path(str(tmp_path / "model.py"))["load"](), list(torch.randn(len(inputs), 2))
    want = sum(x) + torch.tensor(sum(normal(2) + index for index in range(len(weights))))
    torch.testing.assert_close(written(*x), want)
    assert len(list(written.parameters())) == len(weights)
    assert (tmp_path / "model.py").read_text().isascii()
    assert torch.equal(to_module(lowered)(*x), written(*x))


def test_no_weight_can_take_the_name_of_a_module_attribute():
    public = {name for name in dir(PortedModule()) if name == name.strip("_")}
    assert public <= set(program.MODULE_ATTRIBUTES)
