"""Writes lowered graphs as ONNX, and runs them in onnxruntime."""
