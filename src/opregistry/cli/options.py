"""The arguments that several commands share."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A graph file, or the folder that holds one.")]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="The weights, if they are not beside the graph.")
]
Outputs = Annotated[
    list[str] | None, Option(metavar="NAME ...", help="Cut the graph: these tensors become its outputs.")
]
Inputs = Annotated[
    list[str] | None,
    Option("-i", "--input", metavar="[NAME=]FILE ...", help="A .npy, a .npz of named inputs, or an image."),
]
Native = Annotated[
    bool | None,
    Option(
        "--native/--no-native",
        show_default=False,
        help="Use core kernels wherever they apply, or nowhere. The default is the faster choice.",
    ),
]
Device = Annotated[str, Option(metavar="NAME", help="cpu, or a PyTorch device such as cuda.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


class Form(StrEnum):
    ONNX = "onnx"
    TORCH = "torch"
    WEIGHTS = "weights"


@dataclass(frozen=True)
class Source:
    """Which model to read, and how."""

    path: Path
    weights: Path | None = None
    outputs: list[str] | None = None
