"""Operators with no C++ at all. They port to plain ONNX and to PyTorch like the built-in ones."""

from opregistry.plugins import Builder, Value, caffe2, mxnet


@caffe2.op("Bend")
def bend(g: Builder, x: Value, *, slope: float = 1.0) -> Value:
    """A smooth leaky ReLU."""
    return (g.Sqrt(x * x + 1) - 1) / 2 + slope * x


# Stands in for MXNet's Custom nodes with op_type="scaled_tanh".
@mxnet.op("Custom.scaled_tanh")
def scaled_tanh(g: Builder, data: Value, *, scale: float = 1.0) -> Value:
    return g.Tanh(data) * scale
