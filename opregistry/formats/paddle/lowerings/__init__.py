"""Paddle's operators in standard ONNX, a module to a family."""
