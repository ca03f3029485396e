"""The arguments that several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opregistry.errors import Error
from opregistry.images.options import number

# The arguments of `Model.input_reader`.
Image = dict[str, Any]
# With the name of its input, if that was given.
InputFile = Path | tuple[str, Path]

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A graph file, or a folder or archive with one.")]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="The weights, if they are not beside the graph.")
]
Outputs = Annotated[
    list[str] | None, Option(metavar="NAME ...", help="Cut the graph: these tensors become its outputs.")
]
Mappings = Annotated[
    list[str] | None,
    Option("--map", metavar="NODE=OPERATOR", help="The operator that a home-made ONNX node stands for."),
]
Era = Annotated[
    str | None,
    Option(metavar="RELEASE", help="The Paddle that wrote the file, such as 2.3, where it does not tell."),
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


class Precision(StrEnum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"


class Recorded(StrEnum):
    CAFFE2 = "caffe2"
    MXNET = "mxnet"
    PADDLE = "paddle"


@dataclass(frozen=True)
class Source:
    """Which model to read, and how."""

    path: Path
    weights: Path | None = None
    outputs: list[str] | None = None
    mappings: list[str] | None = None
    era: str | None = None


class ChannelOrder(StrEnum):
    RGB = "rgb"
    BGR = "bgr"
    GRAY = "gray"
    RGBA = "rgba"
    BGRA = "bgra"


Size = Annotated[str | None, Option(metavar="H,W", help="Resize an image. One number makes it square.")]
Channels = Annotated[
    ChannelOrder | None, Option(help="An image's channels. The default is bgr for Caffe2, and otherwise rgb.")
]
Mean = Annotated[
    str | None, Option(metavar="M[,M,M]", help="Subtracted from pixels, which run from 0 to 255.")
]
Scale = Annotated[str | None, Option(metavar="S[,S,S]", help="Multiplies them after that, as in 1/255.")]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=N,3,H,W ...",
        help="An input's sizes: numbers are fixed, and names stay free.",
    ),
]


def image_options(size: str | None, channels: str | None, mean: str | None, scale: str | None) -> Image:
    sides = (size or "").replace("x", ",").split(",")
    if size is not None and (len(sides) > 2 or not all(side.strip().isdecimal() for side in sides)):
        raise Error(f"--size takes a height and a width, as in 224,224, not {size!r}.")
    return {
        "size": None if size is None else (int(sides[0]), int(sides[-1])),
        "channels": channels,
        "mean": _numbers("--mean", mean),
        "scale": _numbers("--scale", scale),
    }


def _numbers(option: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(number, text.split(",")))
    except ValueError:
        raise Error(f"{option} takes numbers or fractions with commas between them, not {text!r}.") from None


def parse_inputs(arguments: Sequence[str], input_names: Sequence[str]) -> list[InputFile]:
    """A name or a path may itself hold an equals sign."""
    files: list[InputFile] = []
    for argument in arguments:
        name = max((each for each in input_names if argument.startswith(f"{each}=")), key=len, default=None)
        if name is None and "=" in argument and not Path(argument).exists():
            name = argument.partition("=")[0]
        files.append(Path(argument) if name is None else (name, Path(argument[len(name) + 1 :]).expanduser()))
    return files


def parse_shapes(arguments: Sequence[str], input_names: Sequence[str]) -> dict[str, list[int | str]]:
    """A model with one input needs no name. -1 and ? are free sizes too."""
    shapes = {}
    for argument in arguments:
        name, equals, sizes = argument.rpartition("=")
        if not equals and len(input_names) != 1:
            raise Error(f"Write NAME={argument}, where NAME is one of {list(input_names)}.")
        words = [word.strip() for word in sizes.strip("[]()").split(",") if word.strip()]
        shapes[name if equals else input_names[0]] = [
            int(word) if word.isdecimal() else "?" if word == "-1" else word for word in words
        ]
    return shapes
