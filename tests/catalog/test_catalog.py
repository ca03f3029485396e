import json
import subprocess
import sys
from pathlib import Path

import pytest

import opregistry
from opregistry import catalog
from opregistry.catalog.sources import DATA, INDEX_FILES

LEGACY_TABLES = sorted(DATA.glob("*.json"))
NOTES = Path(__file__).parents[3] / "shared" / "notes"


@pytest.mark.parametrize("table", LEGACY_TABLES, ids=lambda file: file.stem)
def test_every_name_and_alias_resolves(table):
    records = json.loads(table.read_text())
    assert records
    for name, record in records.items():
        assert opregistry.lookup(f"{table.stem}::{name}").name == name
        for alias in record.get("aliases", []):
            op = opregistry.lookup(f"{table.stem}::{alias}")
            assert alias in (op.name, *op.aliases)


@pytest.mark.skipif(not NOTES.is_dir(), reason="the frameworks' operator dumps are not here")
@pytest.mark.parametrize("framework", ["caffe2", "mxnet", "paddle"])
def test_the_tables_hold_all_that_the_framework_registered(framework):
    dump = json.loads((NOTES / f"{framework}-ops.json").read_text())
    names = [name for part in ("ops", "program_desc", "pir", "phi_kernels") for name in dump.get(part, [])]
    names += [alias for op in dump.get("ops", {}).values() for alias in op.get("aliases", [])]
    assert all(catalog.matches(f"{framework}::{name}") for name in names)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Convolutoin", "mxnet::Convolution"), ("pnorm", "paddle::p_norm"), ("mxnet::RoIPool", "ROIPooling")],
)
def test_a_misspelling_suggests_near_names(typed, meant):
    with pytest.raises(opregistry.UnknownOperatorError, match=f"Did you mean .*{meant}"):
        opregistry.lookup(typed)


def test_a_name_of_several_frameworks_lists_them():
    with pytest.raises(opregistry.UnknownOperatorError, match=r"caffe2::Concat, mxnet::Concat"):
        opregistry.lookup("Concat")


def test_the_newer_paddle_dialect_comes_first():
    assert opregistry.lookup("paddle::sum").framework == "paddle"
    assert opregistry.lookup("paddle.fluid::sum").framework == "paddle.fluid"


def test_an_unknown_framework_lists_the_known_ones():
    with pytest.raises(opregistry.UnknownOperatorError, match=r"no framework 'theano'.*mxnet"):
        opregistry.lookup("theano::dot")


def test_a_lookup_imports_nothing_heavy():
    script = (
        "import sys, opregistry, opregistry.cli\n"
        "try: opregistry.cli.main(['lookup', 'Convolution'])\n"
        "finally: print({'torch', 'onnx', 'onnx_ir', 'onnxruntime', 'numpy'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "mxnet::Convolution" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_the_built_index_of_lowerings_is_fresh(tmp_path):
    command = [sys.executable, "-m", "tools.index_lowerings", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    fresh = {file.stem: file.read_bytes() for file in tmp_path.glob("*.json")}
    stale = [name for name in fresh | INDEX_FILES if fresh.get(name) != INDEX_FILES[name].read_bytes()]
    assert stale == [], "a lowering has changed, so install again"
