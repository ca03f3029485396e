"""Arithmetic on tensors and scalars."""

from __future__ import annotations

from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Value, training


@mxnet.op("elemwise_add", onnx="Add", torch="torch.add")
def add(g: Builder, lhs: Value, rhs: Value) -> Value:
    return lhs + rhs


@mxnet.op("_minus_scalar", onnx="Sub", torch="torch.sub")
def minus_scalar(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return data - scalar


@mxnet.op("_mul_scalar", onnx="Mul", torch="torch.mul")
def mul_scalar(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return data * scalar


@mxnet.op("_maximum_scalar", onnx="Max", torch="torch.clamp")
def maximum_scalar(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return training.maximum(g, data, scalar, ties="first")


@mxnet.op("_minimum_scalar", onnx="Min", torch="torch.clamp")
def minimum_scalar(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return training.minimum(g, data, scalar, ties="first")
