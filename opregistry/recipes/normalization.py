"""Normalisation that several frameworks share."""

from __future__ import annotations

from opregistry.graph import Builder, Value, checks


def instance_norm(g: Builder, x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    """Over the axes after the first two."""
    maker = x.inner.producer()
    # onnxruntime ends the process on a map of no pixels. A convolution never gives one.
    if g.target.runtime == "onnx" and (maker is None or maker.op_type not in ("Conv", "ConvTranspose")):
        x = checks.require(g, x, g.count(x, range(2, x.rank)) > 0, "a map of no pixels has no mean")
    return g.InstanceNormalization(x, scale, bias, epsilon=epsilon)
