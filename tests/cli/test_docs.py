"""The commands in the manual run, or parse where they name a user's own files."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from opregistry.cli import _with_repeated_options
from opregistry.cli.commands import app
from support.command_line import command

ROOT = Path(__file__).parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"
# Real models and their recordings, for those that the porting guides name.
STAND_INS = {
    "squeezenet": "caffe2/models/zoo_squeezenet",
    "pnet": "mxnet/models/real_mtcnn_det1",
    "ocr_cls": "paddle/models/ppocr_v2_cls",
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands_in(page):
    lines = "".join(blocks(page, "sh", "bash", "console", "")).replace("\\\n", " ")
    found = re.findall(r"(?:^(?:\$ )?|&& )opregistry ([^&|>\n]*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_in(page)]


@pytest.fixture(autouse=True)
def examples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name, case in STAND_INS.items() if CORPUS.is_dir() else ():
        (folder / name).symlink_to(CORPUS / case)
        (folder / f"{name}.npz").symlink_to(CORPUS / case / "io.npz")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page(page):
    for arguments in commands_in(page):
        if "--plugin" in arguments:  # it is taken out before the parser sees it
            del arguments[arguments.index("--plugin") :]
        name, *rest = _with_repeated_options(arguments)
        files = [word for word in rest[:2] if not word.startswith("-")]
        takes_model = name in ("inspect", "run", "port", "verify")
        if name in ("lookup", "list", "recorder") or (takes_model and all(Path(f).exists() for f in files)):
            assert command(*arguments).out
        else:
            assert typer.main.get_command(app).commands[name].make_context(name, rest).params


def test_the_python_of_the_porting_page():
    [code] = blocks(ROOT / "docs" / "porting-to-onnx.md", "python")
    exec(code, {})
    assert "1 of 1" in command("verify", "fixed.onnx", "examples/shapes/recording.npz").out


def test_the_api_page_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "write_api_page.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "Run python tools/write_api_page.py"


def test_the_python_of_the_image_page():
    [code] = blocks(ROOT / "docs" / "image-inputs.md", "python")
    exec(code, {})
    assert Path("drawn.png").read_bytes().startswith(b"\x89PNG")
