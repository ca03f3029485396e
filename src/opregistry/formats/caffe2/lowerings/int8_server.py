"""The quantised operators that only the server engines had: DNNLOWP with fixed scales, and FBGEMM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import dense, normalization
from opregistry.formats.caffe2.lowerings.common import Order
from opregistry.formats.caffe2.lowerings.grids import (
    Grid,
    Quantization,
    input_grid,
    int8_op,
    kept_grid,
    linear,
    output_grid,
)
from opregistry.graph import Builder, DType, Value


def _from_zero(arguments: Mapping[str, Any]) -> Grid:
    """That engine's fused Relu is the saturation at code 0."""
    if arguments.get("Y_zero_point"):
        raise UnsupportedError("Y_zero_point must be 0")
    return output_grid(arguments)


@int8_op("Int8FCRelu", "QLinearMatMul")
def fc_relu(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Quantization]) -> Value:
    return _from_zero(q).codes(g, linear(g, lambda *each: dense.fc(g, *each), X, W, b, q))


@int8_op("Int8Mul", "Mul")
def mul(g: Builder, A: Value, B: Value, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, input_grid(q).real(g, A) * input_grid(q, 1).real(g, B))


@int8_op("Int8BatchMatMul", "QLinearMatMul", ignore=["broadcast", "constant_B"])
def batch_mat_mul(
    g: Builder, A: Value, B: Value, *, trans_a: bool = False, trans_b: bool = False, **q: Unpack[Quantization]
) -> Value:
    def product(a: Value, b: Value, offsets: None) -> Value:
        return dense.batch_mat_mul(g, a, b, trans_a=trans_a, trans_b=trans_b)

    return output_grid(q).codes(g, linear(g, product, A, B, None, q))


@int8_op("Int8Gather", "Gather")
def gather(g: Builder, DATA: Value, INDICES: Value, **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return g.Gather(DATA, INDICES)


def _declare_batch_norm(suffix: str) -> None:
    @int8_op(f"Int8SpatialBN{suffix}", "BatchNormalization")
    def spatial_bn(
        g: Builder,
        X: Value,
        scale: Value,
        bias: Value,
        mean: Value,
        var: Value,
        *,
        is_test: Literal[1] = 1,
        epsilon: float = 1e-5,
        order: Order = "NCHW",
        **q: Unpack[Quantization],
    ) -> Value:
        """Only X is quantised."""
        operands = input_grid(q).real(g, X), scale, bias, mean, var, None, None
        [y] = normalization.spatial_bn(
            g, *operands, is_test=True, epsilon=epsilon, order=order, training_net=True
        )
        return (_from_zero if suffix else output_grid)(q).codes(g, y)


_declare_batch_norm("")
_declare_batch_norm("Relu")


@caffe2.op("FbGemmPack", onnx="Cast", torch="torch.Tensor.half", ignore=["no_packing"])
def pack(g: Builder, W: Value, *, axis_w: int = 1) -> Value:
    """The weight in float16, as a plain matrix."""
    return g.cast(g.Clip(g.flatten(W, g.axis(W, axis_w)), -65504.0, 65504.0), DType.FLOAT16)


@caffe2.op("FbGemmPackTranspose", onnx="Transpose, Cast", torch="torch.Tensor.half", ignore=["no_packing"])
def pack_transposed(g: Builder, W: Value, *, axis_w: int = 1) -> Value:
    return g.transpose(pack(g, W, axis_w=axis_w), [1, 0])


@caffe2.op("FbFCPacked", onnx="Gemm", torch="torch.nn.Linear", ignore=["axis_w"])
def fc_packed(g: Builder, X: Value, W: Value, b: Value, *, axis: int = 1) -> Value:
    """FC with the weight that FbGemmPack gives."""
    return dense.fc(g, X, g.cast(W, X.dtype), b, axis=axis)
