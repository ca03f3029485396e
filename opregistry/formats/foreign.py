"""Formats that opregistry does not read, so that a refusal can name the one that it met."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from opregistry.errors import FileError
from opregistry.io.files import reading


@dataclass(frozen=True)
class _Format:
    what: str
    advice: str
    # A file is of the format if its name ends like this, or its first bytes match.
    name: str
    start: bytes = b"(?!)"


_FORMATS = (
    _Format(
        "a model of Caffe 1, not of Caffe2",
        "OpenCV's dnn module runs these, and Caffe2's caffe_translator converts them.",
        r"\.(caffemodel|solverstate)",
        rb"(?ms)[\t\r\n -~\x80-\xff]*?^\s*layers?\s*:?\s*\{",
    ),
    _Format(
        "a Paddle Lite file, compiled for one device",
        "Name the .pdmodel or .json that Paddle Lite's opt tool was given.",
        r"\.nb",
    ),
    _Format("a TensorFlow Lite model", "tf2onnx converts it to ONNX.", r"\.tflite", rb"(?s)....TFL3"),
    _Format(
        "a TensorFlow model",
        "tf2onnx converts it to ONNX.",
        r"(^saved_model\.pb(txt)?|\.keras|\.ckpt[-\d]*\.(meta|index)|\.data-\d+-of-\d+)",
        # A GraphDef's first node: its name, its operator, and later one of its usual attributes.
        rb"(?s)\n[\x80-\xff]{0,4}.\n.[!-~]+\x12.\w+[\x1a\x22\x2a].*?dtype|\s*node\s*\{\s*name:[^\n]*\s*op:",
    ),
    _Format("an HDF5 file, as TensorFlow's Keras writes", "tf2onnx converts those to ONNX.", r"\.(h5|hdf5)"),
    _Format(
        "a TensorRT engine, compiled for one GPU",
        "Name the ONNX file that it was built from.",
        r"\.(engine|plan|trt)",
        rb"[pf]trt",
    ),
    _Format("a PyTorch file", "torch.onnx.export writes the model as ONNX.", r"\.(pt|pth)"),
)


def refuse_foreign(file: Path) -> None:
    """For a file that no reader has claimed."""
    with reading(file), file.open("rb") as stream:
        start = stream.read(4096)
    for each in _FORMATS:
        if re.search(f"(?i){each.name}$", file.name) or re.match(each.start, start):
            raise FileError(f"{file} is {each.what}, and opregistry does not read that. {each.advice}")
