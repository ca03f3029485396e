"""Your own operators: compiled from their legacy source, or written as lowerings in Python.

A Python plugin takes its decorators and types from here: `caffe2`, `mxnet`, `paddle`, `Builder`, `Value`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from opregistry.plugins.compiler import build, cmake_dir
from opregistry.plugins.loading import declare, load_plugin

if TYPE_CHECKING:
    from opregistry.formats.caffe2.framework import caffe2
    from opregistry.formats.mxnet.framework import mxnet
    from opregistry.formats.paddle.framework import paddle
    from opregistry.graph import Builder, DType, Floats, Ints, Value, training

__all__ = [
    "Builder",
    "DType",
    "Floats",
    "Ints",
    "Value",
    "build",
    "caffe2",
    "cmake_dir",
    "declare",
    "load_plugin",
    "mxnet",
    "paddle",
    "training",
]


def __getattr__(name: str) -> Any:
    """What a lowering needs imports onnx, which is slow."""
    if name in ("caffe2", "mxnet", "paddle"):
        return getattr(importlib.import_module(f"opregistry.formats.{name}.framework"), name)
    if name == "training":
        return importlib.import_module("opregistry.graph.training")
    if name in __all__:
        return getattr(importlib.import_module("opregistry.graph"), name)
    raise AttributeError(f"module 'opregistry.plugins' has no attribute {name!r}")
