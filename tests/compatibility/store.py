"""Stores what this version offers and writes, for later versions to be tested on.

Usage: PYTHONPATH=tests python tests/compatibility/store.py
"""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch

import opregistry
from support import interface
from support.command_line import command

HERE = Path(__file__).parent
SHAPES = HERE.parents[1] / "examples" / "shapes"


def write_files(folder):
    model, x = opregistry.load(SHAPES), np.random.default_rng(0).uniform(0, 255, (1, 3, 16, 16)).astype("f")
    np.savez(folder / "io.npz", x=x, y=model.run({"data": x})[0])
    command("port", SHAPES, "--native", "-o", folder / "native.onnx")
    command("port", SHAPES, "--native", "--to", "torch", "-o", folder)
    torch.save(model.to_torch(), folder / "module.pt")


if __name__ == "__main__":
    path = HERE / f"{opregistry.__version__}.zip"
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        write_files(Path(name))
        for file in sorted(Path(name).iterdir()):
            archive.write(file, file.name)
        archive.writestr("interface.txt", "\n".join(interface.lines()))
